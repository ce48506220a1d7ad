"""`num_workers="auto"`: the policy on described machines, and a real pool that grows and shrinks."""

import logging
import os

import numpy as np
import psutil
import pytest

from lightning_fastload import DatasetDataModule, LoaderMonitor
from lightning_fastload.core.spans import Span
from lightning_fastload.runtime.host import limits
from lightning_fastload.runtime.host.growth import Allowance, Growth
from lightning_fastload.runtime.host.load import Host, HostTimes
from tests.monitor.delays import Remote


class Described(Host):
    """Workers take `batch_s` for a batch, of which they compute for `cpu_s`. Only `lanes` advance at once."""

    def __init__(self, batch_s=0.2, cpu_s=0.002, step_s=0.001, lanes=1000, busy_cores=0.0, throttled=0.0, room=1000):
        self.batch_s, self.cpu_s, self.step_s, self.lanes, self.room = batch_s, cpu_s, step_s, lanes, room
        self.busy_cores, self.throttled, self._cores, self._local_ranks = busy_cores, throttled, 4, 1
        self.now = self.idle_s = 0.0

    def times(self):
        return HostTimes(self.now, self.idle_s, 0, 0, self.now, self.throttled * self.now, self.throttled * self.now)

    def room_for_more(self, pids):
        return self.room - self.workers

    def numbers_of_workers(self, pause_every=10**9, cached_from=10**9):
        growth, self.workers = Growth(Allowance(64, self), list), 4
        history = [self.workers]
        for batch in range(1, 1500):
            if batch == cached_from:
                self.batch_s, self.lanes = self.cpu_s, 4
            latency_s = self.batch_s * max(self.workers / self.lanes, 1)
            turn_s = max(latency_s / self.workers, self.step_s, self.cpu_s / 4)
            asked = self.now + self.step_s + 30 * (batch % pause_every == 0)
            received = asked + turn_s - self.step_s
            self.idle_s += max((4 - self.busy_cores) * (received - self.now) - self.cpu_s, 0)
            self.now = received
            queued_s = (latency_s - self.cpu_s) * (batch >= cached_from)
            span = Span("worker", received - latency_s, received, {}, self.cpu_s, queued_s)
            if (workers := growth.after_batch(self.workers, 8, span, asked, received)) != self.workers:
                history.append(workers)
                self.workers = workers
        return history


@pytest.mark.parametrize(
    ("machine", "history"),
    [
        ({}, [4, 16, 64]),
        ({"step_s": 0.02}, [4, 12]),
        ({"step_s": 0.05}, [4]),
        ({"cpu_s": 0.15}, [4]),
        ({"cpu_s": 0.06}, [4, 11]),
        ({"busy_cores": 3.9}, [4]),
        ({"throttled": 0.3}, [4]),
        ({"room": 10}, [4, 10]),
        ({"lanes": 4}, [4, 16, 4]),
        ({"lanes": 6}, [4, 16]),
        ({"lanes": 16}, [4, 16, 64, 16]),
    ],
    ids=str,
)
def test_workers_are_added_while_they_wait_fit_and_help(machine, history, caplog):
    with caplog.at_level(logging.INFO, "lightning.pytorch.fastload"):
        assert Described(**machine).numbers_of_workers() == history
    changes = [record.getMessage() for record in caplog.records]
    assert len(changes) == len(history) - 1
    assert all(f"from {a} to {b}" in text for a, b, text in zip(history, history[1:], changes, strict=False))


def test_pauses_for_validation_do_not_hide_the_starvation():
    assert Described().numbers_of_workers(pause_every=7) == [4, 16, 64]


def test_added_workers_leave_once_the_samples_no_longer_wait(caplog):
    with caplog.at_level(logging.INFO, "lightning.pytorch.fastload"):
        assert Described().numbers_of_workers(cached_from=600) == [4, 16, 64, 4]
    assert "back from 64 to 4: the workers are no longer blocked" in caplog.records[-1].getMessage()


def test_free_memory_is_the_least_under_any_limit(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/pod/job")
    files = {"pod/memory.max": "9000", "pod/memory.current": "8000", "pod/job/memory.max": "max"}
    for name, text in (files | {"pod/memory.stat": "anon 7000\ninactive_file 600\nactive_file 400"}).items():
        (path := tmp_path / "sys/fs/cgroup" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert limits.free_memory(tmp_path) == 2000
    assert Host(1, tmp_path).room_for_more([os.getpid()]) == 0 < Host(1).room_for_more([os.getpid()])


@pytest.fixture
def one_idle_core(monkeypatch):
    """Whatever other tests do meanwhile."""
    monkeypatch.setattr(limits, "usable_cores", lambda local_ranks=1: 1)
    monkeypatch.setattr(Host, "spare_cores", lambda *_: 1.0)


def run(dataset, epochs, monitor=None, **options):
    data = DatasetDataModule(dataset, np.stack, batch_size=1, seed=0, **options)
    loader = data.train_dataloader()
    batches = [batch.tolist() for _ in range(epochs) for batch in (monitor.watch(loader) if monitor else loader)]
    processes = list(map(psutil.Process, loader.telemetry.worker_pids()))
    template, prefetch = processes and processes[0].parent(), data._settings.prefetch_batches
    alive = template and len(template.children())
    data.teardown()
    assert not any(each.is_running() for each in processes)
    return batches, len(processes), alive, prefetch


def test_a_real_pool_grows_and_gives_the_same_batches(one_idle_core):
    monitor = LoaderMonitor(verbose=False)
    batches, workers, alive, prefetch = run(Remote(60, 0.1), 2, monitor)
    assert (workers, alive, prefetch) == (16, 16, 32)
    assert batches == run(Remote(60, 0.0), 2, num_workers=0)[0]
    assert (monitor.verdicts[0].code, monitor.verdicts[0].findings[0].cause) == ("workers_saturated", "storage")


def test_given_numbers_stay(one_idle_core):
    assert run(Remote(14, 0.06), 1, num_workers=1)[1:] == (1, 1, 2)
    assert run(Remote(24, 0.06), 1, prefetch_batches=3)[1:] == (3, 3, 3)


def test_workers_that_only_queue_for_a_lock_are_retired(one_idle_core, tmp_path):
    batches, *rest = run(Remote(60, 0.07, lock=tmp_path / "lock"), 1)
    assert rest == [1, 1, 2]
    assert batches == run(Remote(60, 0.0), 1, num_workers=0)[0]
