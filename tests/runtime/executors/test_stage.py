"""Every executor keeps one order, one budget and one timeout."""

import gc
import os
import time
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from lightning_fastload import FastloadError
from lightning_fastload.core.planning.batchers import FixedSize
from lightning_fastload.core.planning.orders import Sequential
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.runtime.executors.stage import Stage
from lightning_fastload.runtime.executors.threads import Inline, in_threads
from lightning_fastload.runtime.executors.torch_workers import in_torch_workers
from lightning_fastload.runtime.settings import Settings

pytestmark = pytest.mark.usefixtures("shared_workers")

AHEAD = {
    "processes": in_processes,
    "torch": in_torch_workers,
    "threads": lambda settings: in_threads(settings, "thread", settings.workers),
}
EXECUTORS = AHEAD | {"inline": Inline}
SAMPLE_BYTES = 1 << 17


@dataclass
class Filled:
    """A row of each sample's id. `delays` has the seconds that a sample takes."""

    delays: dict
    faulty: int = -1
    fatal: int = -1

    def produce(self, planned, job):
        rows = job.empty((len(planned), SAMPLE_BYTES), np.uint8)
        for row, sample_id in zip(rows, planned.ids.tolist(), strict=True):
            job.working_on(sample_id)
            time.sleep(self.delays.get(sample_id, 0))
            if sample_id == self.faulty:
                raise ZeroDivisionError
            if sample_id == self.fatal:
                os._exit(1)
            row[:] = sample_id
        job.lap("read")
        return torch.from_numpy(rows)

    def describe(self, sample_id):
        return f"row {sample_id}"


class Doubled(Filled):
    def produce(self, planned, job):
        job.lap("decode")
        return 2 * planned.earlier


def batches(samples=24, batch_size=2):
    return Plan(Sequential(samples), FixedSize(batch_size)).batches(0)


@pytest.fixture
def start():
    made = []

    def start(executor, producer, **options):
        settings = replace(Settings.for_host(1), **{"prefetch_batches": 6} | options)
        made.extend([settings, Stage(producer, EXECUTORS[executor](settings))])
        return made[-1]

    yield start
    for each in reversed(made):
        each.close()


@pytest.mark.parametrize("executor", EXECUTORS)
def test_results_come_in_order_and_an_error_at_its_own_batch_also_through_a_second_stage(start, executor):
    first, second, seen = start(executor, Filled({0: 0.1}, faulty=9), workers=2), start("threads", Doubled({})), []
    with closing(first.run(batches())) as abandoned:
        next(abandoned)
    with pytest.raises(FastloadError, match="ZeroDivisionError while loading row 9"):
        seen.extend(second.follow(first.run(batches())))
    assert [level for result in seen for level in result.value[:, 0].tolist()] == list(range(0, 16, 2))
    assert [[list(span.phases) for span in result.spans] for result in seen] == [[["read"], ["decode"]]] * 4


@pytest.mark.parametrize("executor", AHEAD)
def test_batches_ahead_stay_within_the_budget(start, executor):
    def most_ahead(stage):
        asked = []
        results = stage.run(asked.append(planned) or planned for planned in batches())
        return max(len(asked) - taken for taken, _ in enumerate(results, 1))

    assert most_ahead(start(executor, Filled({}), buffer_bytes=9 * SAMPLE_BYTES)) == 2
    assert most_ahead(start(executor, Filled({}))) == 6


@pytest.mark.parametrize("executor", AHEAD)
def test_the_timeout_is_for_a_sample_and_names_it(start, executor):
    stage = start(executor, Filled(dict.fromkeys(range(6), 0.3) | {8: 4}), worker_timeout=1.25)
    results = stage.run(batches(12, 6))
    assert next(results).value[:, 0].tolist() == list(range(6))
    with pytest.raises(FastloadError, match=r"no progress for 1\.25 s while loading row 8 in batch 1"):
        next(results)


def test_torchs_workers_start_anew_after_one_was_lost(start):
    stage = start("torch", Filled({7: 0.6}, fatal=7))
    with pytest.raises(FastloadError, match=r"(?s)DataLoader worker.*'cpu' replaces"):
        next(stage.run(batches(8, 8)))
    assert len(list(stage.run(batches(6)))) == 3


class FatalInAFork:
    def __init__(self):
        self.cycle, self.pid = self, os.getpid()

    def __del__(self):
        if os.getpid() != self.pid:
            os._exit(1)


class Collecting(Filled):
    def produce(self, planned, job):
        gc.collect()
        return gc.isenabled()


def test_torchs_workers_leave_the_parents_garbage_alone(start):
    stage, garbage = start("torch", Collecting({})), FatalInAFork()
    gc.collect()  # It is now in the oldest generation, where it stays until the fork.
    del garbage
    assert [result.value for result in stage.run(batches(2))] == [True]
    assert gc.isenabled()
