"""Real processes over gloo on loopback, compared with one process that has the same global batch."""

import csv
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from tests.support.kinds import IMAGES
from tests.support.many_ranks import EVALUATED, INSTALLED, Scores
from tests.support.sampled_ranks import check_all
from tests.support.trainers import quiet_trainer

ACCURACY = len(range(0, EVALUATED, 3)) / EVALUATED
SCRIPT = ["-m", "tests.support.many_ranks"]


@pytest.fixture
def folder(photos, tmp_path):
    shutil.copytree(photos / "train", tmp_path / "data" / "train")
    (cats := tmp_path / "data" / "val" / "cat").mkdir(parents=True)
    for number in range(EVALUATED):
        Image.new("RGB", (8, 8), number).save(cats / f"{number:03d}.jpg")
    return tmp_path


def run(folder, world_size, *commands):
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1"}
    root = Path(__file__).parents[3]
    processes = [subprocess.Popen([sys.executable, *map(str, each)], cwd=root, env=environment) for each in commands]
    try:
        assert [process.wait(timeout=500) for process in processes] == [0] * len(commands)
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(world_size)]


def one_process(kind, folder, checkpoint=None):
    model, trainer = Scores(kind), quiet_trainer(max_epochs=2, check_val_every_n_epoch=2)
    data = kind.build(folder / "data", evaluated=EVALUATED, batch_size=6, eval_batch_size=41)
    trainer.fit(model, datamodule=data, ckpt_path=checkpoint)
    assert trainer.callback_metrics["logged_epoch"].item() == pytest.approx(ACCURACY)
    return [sorted(ids) for ids, _ in model.seen["train"]]


def check_training_and_validation(kind, folder, ranks):
    results = [rank["-".join(kind)] for rank in ranks]
    steps = [
        sorted(index for ids, _ in step for index in ids)
        for step in zip(*(each["train"] for each in results), strict=True)
    ]
    alone = one_process(kind, folder)
    # Each epoch has four steps, of which the last two may be evened out.
    assert steps[:2] + steps[4:6] == alone[:2] + alone[4:6]
    assert len({index for step in steps[:4] for index in step}) == sum(map(len, steps[:4])) == 22
    evaluated = [index for each in results for ids, _ in each["val"] for index in ids]
    assert sorted(evaluated) == sorted(list(range(EVALUATED)) * (len(evaluated) // EVALUATED))
    for each in results:
        assert (each["metric"], each["logged_epoch"]) == pytest.approx((ACCURACY, ACCURACY), abs=1e-6)
    return results, alone


def check_everything(folder, ranks):
    for kind in INSTALLED:
        results, alone = check_training_and_validation(kind, folder, ranks)
        assert [each["resumed"] for each in results] == [each["train"][5:] for each in results]
        assert one_process(kind, folder, folder / "-".join(kind) / "step=5.ckpt") == alone[5:]
        rows = list(csv.reader((folder / f"{'-'.join(kind)}.csv").read_text().splitlines()))[1:]
        classes = ["cat", "dog", "owl"] if kind.has_files else "012"
        assert [row[1] for row in rows[:EVALUATED]] == [classes[index % 3] for index in range(EVALUATED)]
        assert len(rows) == EVALUATED + (22 if kind.name == "graph" else 0)  # A graph predicts all its nodes.

    check_all([rank["sampled"] for rank in ranks])
    for rank in ranks:
        assert (len(rank["few"]["train"]), rank["few"]["logged_epoch"]) == (1, 1.0)
        seeds, sizes, missing = rank["refusals"]
        assert "seed is 0 on rank 0 and 1 on rank 1" in seeds
        assert "train dataset is 8 samples" in sizes
        assert "nowhere does not exist" in missing
    assert any("torchmetrics counts them" in warning for warning in ranks[0]["few"]["warnings"])
    assert len((folder / "few.csv").read_text().splitlines()) == 2


def test_ddp_on_three_ranks(folder):
    check_everything(folder, run(folder, 3, [*SCRIPT, folder, "ddp", 3, 1, "cpu"]))


def test_two_torchrun_agents_as_two_nodes(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    agent = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    ranks = run(folder, 2, *([*agent, f"--node-rank={node}", *SCRIPT, folder, "ddp", 1, 2, "cpu"] for node in (0, 1)))
    assert [rank["local_rank"] for rank in ranks] == [0, 0]
    check_everything(folder, ranks)


def test_ddp_spawn(folder):
    check_training_and_validation(IMAGES, folder, run(folder, 2, [*SCRIPT, folder, "ddp_spawn", 2, 1, "cpu"]))


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_ranks_over_nccl(folder):
    ranks = run(folder, 2, [*SCRIPT, folder, "ddp_spawn", 2, 1, "cuda"])
    check_training_and_validation(IMAGES, folder, ranks)
