import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from lightning_fastload import DatasetDataModule, FastloadError, FastloadWarning, ImageDataModule, ImageRecipe
from lightning_fastload.runtime.executors import processes
from lightning_fastload.runtime.workers.memory.slots import MOST_LEASES
from lightning_fastload.testing import live_children
from tests.support.datasets import Faulty, Noisy, UsesThreads
from tests.support.kinds import IMAGES
from tests.support.programs import program

ROOT = Path(__file__).parents[3]


@contextlib.contextmanager
def loader_of(dataset, **options):
    data = DatasetDataModule(dataset, **({"batch_size": 4, "num_workers": 1, "shuffle": False} | options))
    try:
        yield data.train_dataloader()
    finally:
        data.teardown()


@pytest.mark.usefixtures("shared_workers")
def test_a_worker_that_dies_in_mid_batch_is_replaced_and_the_batch_redone(tmp_path):
    with loader_of(Noisy(20), num_workers=0) as loader:
        expected = list(loader)
    with loader_of(Faulty(20, "die", once=tmp_path / "died")) as loader:
        with pytest.warns(FastloadWarning, match="killed.*sample 9 in batch 2.*replaced"):
            batches = list(loader)
        torch.testing.assert_close(batches, expected, rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("dali-cpu", marks=pytest.mark.dali)])
def test_workers_killed_from_outside_change_no_pixel(photos, backend):
    calm, shaken = (IMAGES.build(photos, backend=backend, num_workers=count, batch_size=2) for count in (0, 2))
    loader, seen = shaken.train_dataloader(), []
    batches = iter(loader)
    seen.append(IMAGES.note(next(batches)))
    for pid in loader.telemetry.worker_pids():
        os.kill(pid, signal.SIGKILL)
    with pytest.warns(FastloadWarning, match="replaced"):
        seen.extend(map(IMAGES.note, batches))
    shaken.teardown()
    assert seen == [IMAGES.note(batch) for batch in calm.train_dataloader()]
    calm.teardown()


@pytest.mark.filterwarnings("ignore::lightning_fastload.FastloadWarning")
def test_a_batch_that_keeps_killing_workers_raises_and_names_its_samples():
    message = r"sample 9 in batch 2 \(sample 8, sample 9, sample 10, sample 11\).*3 workers in a row"
    with loader_of(Faulty(20, "die")) as loader, pytest.raises(FastloadError, match=message):
        list(loader)


def test_a_system_without_the_worker_pool_gets_the_same_batches_from_torchs_workers(photos, monkeypatch):
    monkeypatch.setattr(processes, "HAS_WORKER_POOL", False)
    before, data = live_children(), IMAGES.build(photos, num_workers=2)
    seen = [IMAGES.note(batch) for batch in data.train_dataloader()]
    assert len(live_children() - before) == 2
    data.teardown()
    assert live_children() <= before
    assert seen == [IMAGES.note(batch) for batch in IMAGES.build(photos).train_dataloader()]


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
def test_a_stuck_worker_raises_and_names_what_it_was_reading(photos, backend):
    stuck_size = Image.open(photos / "val" / "owl" / "005.jpg").size

    def transform(image):
        time.sleep(60 * (image.size == stuck_size))
        return np.zeros(1)

    data = ImageDataModule(
        photos, backend=backend, num_workers=1, batch_size=4, eval_transform=transform, worker_timeout=3
    )
    loader = data.val_dataloader()
    with pytest.raises(FastloadError, match=r"no progress for 3 s while loading \S*owl/005\.jpg"):
        list(loader)
    data.teardown()


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
@pytest.mark.usefixtures("shared_workers")
def test_keeping_the_targets_of_600_batches_needs_no_descriptors(backend):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        with loader_of(range(600), batch_size=1, backend=backend) as loader:
            kept = list(loader)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert torch.cat(kept).tolist() == list(range(600))


def test_kept_batches_do_not_grow_the_shared_buffers(photos):
    data = ImageDataModule(photos, batch_size=2, num_workers=1, recipe=ImageRecipe(96))
    loader = data.train_dataloader()
    kept = [batch.images[1:].numpy() for _ in range(5) for batch in loader]
    mappings = [line for line in Path("/proc/self/maps").read_text().splitlines() if "memfd:fastload" in line]
    data.teardown()
    assert len(kept) == 55
    assert len(mappings) <= MOST_LEASES + 12


def test_workers_start_after_the_parent_has_used_thread_pools():
    import cv2

    cv2.GaussianBlur(np.ones((900, 900), np.float32), (9, 9), 0)
    torch.ones(900, 900, device="cuda" if torch.cuda.is_available() else "cpu").matrix_power(2)
    with loader_of(UsesThreads(4)) as loader:
        ((means, threads),) = loader
    assert means.tolist() == pytest.approx([600] * 4)
    assert threads.tolist() == [1] * 4


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_nothing_outlives_the_trainer(photos, ending):
    with program("tests.support.endless_training", photos) as (trainer, output):
        assert output.readline() == "training\n"
        family = psutil.Process(trainer.pid).children(recursive=True)
        maps = "".join(Path(f"/proc/{process.pid}/maps").read_text() for process in family)
        segments = {line.split()[5] for line in maps.splitlines() if "/dev/shm/" in line}
        # Ctrl-C reaches the whole process group.
        (os.killpg if ending == "SIGINT" else os.kill)(trainer.pid, getattr(signal, ending))
        trainer.join(60)
        assert trainer.exitcode is not None
    deadline = time.monotonic() + 10
    while not all(map(is_gone, family)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(family) >= 3
    assert all(map(is_gone, family))
    assert [segment for segment in segments if os.path.exists(segment)] == []


def test_with_little_shared_memory_and_the_spawn_method(photos):
    small = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=4m tmpfs /dev/shm && exec "$@"',
        "sh",
    ]
    if not shutil.which("unshare") or subprocess.run([*small, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a private /dev/shm")
    command = [*small, sys.executable, "-m", "tests.support.cramped_loading", photos]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert lines[:2] == ["cpu at 320: 22 samples", "pytorch at 32: 22 samples"]
    assert "needs 13,516,800 bytes in /dev/shm" in lines[2]
    assert "--shm-size" in lines[2]
