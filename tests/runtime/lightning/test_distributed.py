"""Real processes over gloo on loopback, compared with one process that has the same global batch."""

import csv
import json
import shutil
import socket
from contextlib import ExitStack

import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy
from PIL import Image

from tests.support import many_ranks
from tests.support.kinds import IMAGES
from tests.support.many_ranks import EVALUATED, Scores, kinds_for
from tests.support.programs import preload, program
from tests.support.sampled_ranks import check_all
from tests.support.trainers import quiet_trainer

ACCURACY = len(range(0, EVALUATED, 3)) / EVALUATED


@pytest.fixture
def folder(photos, tmp_path):
    shutil.copytree(photos / "train", tmp_path / "data" / "train")
    (cats := tmp_path / "data" / "val" / "cat").mkdir(parents=True)
    for number in range(EVALUATED):
        Image.new("RGB", (8, 8), number).save(cats / f"{number:03d}.jpg")
    return tmp_path


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        monkeypatch.setenv("MASTER_PORT", str(port := probe.getsockname()[1]))
    return port


def finish(*programs):
    with ExitStack() as stack:
        for process, _ in [stack.enter_context(each) for each in programs]:
            process.join(500)
            assert process.exitcode == 0


def reports(folder, world_size):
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


def check_everything(folder, ranks, nodes):
    for kind in kinds_for(nodes):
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


def test_ddp_on_three_ranks(folder, port):
    finish(*(program(many_ranks.__name__, folder, 3, 1, LOCAL_RANK=rank) for rank in range(3)))
    check_everything(folder, reports(folder, 3), nodes=1)


def test_two_torchrun_agents_as_two_nodes(folder, port):
    agent = "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    script = "--start-method=fork", "--run-path", many_ranks.__file__, folder, 1, 2
    finish(*(program(*agent, f"--node-rank={node}", *script) for node in (0, 1)))
    assert [rank["local_rank"] for rank in reports(folder, 2)] == [0, 0]
    check_everything(folder, reports(folder, 2), nodes=2)


TWO_GPUS = [pytest.mark.gpu, pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")]


@pytest.mark.parametrize(
    ("accelerator", "method"), [("cpu", "forkserver"), pytest.param("cuda", "spawn", marks=TWO_GPUS)]
)
def test_ranks_that_get_a_pickle_of_the_datamodule_as_with_ddp_spawn(folder, port, accelerator, method):
    preload()
    data = IMAGES.build(folder / "data", batch_size=3, eval_batch_size=41, num_workers=1)
    trainer = quiet_trainer(strategy=DDPStrategy(start_method=method), devices=2, accelerator=accelerator, max_epochs=2)
    trainer.fit(Scores(IMAGES, folder), datamodule=data)
    check_training_and_validation(IMAGES, folder, reports(folder, 2))
