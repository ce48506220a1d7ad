from contextlib import closing

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, get_worker_info

from lightning_fastload.core.planning.batchers import FixedSize
from lightning_fastload.core.planning.orders import Sequential
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.core.registry import load_backend
from lightning_fastload.dataset.task import DatasetTask
from lightning_fastload.runtime.settings import Settings

pytestmark = pytest.mark.usefixtures("shared_workers")


def run(task, backend="cpu", workers=0, batch_size=1):
    settings = Settings.for_host(workers)
    with closing(settings), closing(load_backend("dataset", backend)(task, settings)) as running:
        running.start()
        batches = Plan(Sequential(len(task)), FixedSize(batch_size)).batches(0)
        return [produced.payload for produced in running.run(batches)]


@pytest.mark.parametrize("collate_fn", [None, lambda sample: sample["x"].sum()])
def test_samples_that_are_not_batched_are_converted_as_in_a_dataloader(collate_fn):
    samples = [{"x": np.arange(length), "label": length} for length in (2, 3)]
    expected = list(DataLoader(samples, batch_size=None, collate_fn=collate_fn))
    torch.testing.assert_close(run(DatasetTask(samples, collate_fn, batched=False)), expected)


def test_a_dataset_can_be_indexed_with_whole_batches():
    table = np.arange(10).reshape(5, 2)
    expected = list(DataLoader(table, batch_size=None, sampler=BatchSampler(range(5), 2, drop_last=False)))
    torch.testing.assert_close(
        run(DatasetTask(table, None, batched=False, indexed_by_batch=True), batch_size=2), expected
    )


class Initialised:
    calls = ()

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return self.calls


def note_call(worker):
    info = get_worker_info()
    info.dataset.calls += ((worker, info.id, info.num_workers),)


@pytest.mark.parametrize(("backend", "workers"), [("cpu", 0), ("cpu", 2), ("pytorch", 2)])
def test_worker_init_fn_runs_once_in_each_worker(backend, workers):
    task = DatasetTask(Initialised(), tuple, worker_init_fn=note_call, batched=False)
    assert set(run(task, backend, workers)) == ({((0, 0, 2),), ((1, 1, 2),)} if workers else {()})
