"""One split of a user's Dataset, and how a batch is made from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import StackDataset, Subset, TensorDataset, default_collate, default_convert

from lightning_fastload.core.keys import derive_key
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.runtime.collate import collate_into, is_dense, rows_into
from lightning_fastload.runtime.job import NO_SAMPLE, Job
from lightning_fastload.runtime.user_code.seeding import GlobalSeeds, Seed
from lightning_fastload.runtime.user_code.worker_info import WorkerIdentity


@dataclass(eq=False)
class DatasetTask:
    dataset: Any
    collate_fn: Callable[[Any], Any] | None
    worker_init_fn: Callable[[int], object] | None = None
    """Runs once in each worker, before its first batch. As in a DataLoader, it does not run without workers."""
    batched: bool = True
    """False is a DataLoader's `batch_size=None`: each planned batch has one sample, which is not stacked."""
    indexed_by_batch: bool = False
    """With `batched=False`: the Dataset is indexed once, with the list of a planned batch's indices."""
    seeds: GlobalSeeds = field(init=False)
    _identity: WorkerIdentity | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.seeds = GlobalSeeds(self.user_objects)

    @property
    def user_objects(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "collate_fn": self.collate_fn, "worker_init_fn": self.worker_init_fn}

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]

    def produce(self, planned: PlannedBatch, job: Job) -> Any:
        if job.worker is not None:
            self._enter_worker(*job.worker, planned.key)
        if self._is_default_collation() and (table := _tensor_rows(self.dataset, planned.ids)):
            batch = [rows_into(job, tensor, table[1]) for tensor in table[0]]
            job.lap("read")
            job.lap("collate")
            return batch
        work = partial(self._make_batch, planned, job)
        return self.seeds.run(work, len(planned), int(planned.keys[0]), borrow=job.worker is None)

    def describe(self, sample_id: int) -> str:
        return f"sample {sample_id}"

    def _make_batch(self, planned: PlannedBatch, job: Job, seed: Seed | None) -> Any:
        samples = self._read(planned, job, seed)
        job.lap("read")
        job.working_on(NO_SAMPLE)
        if seed is not None:
            seed(planned.key)
        batch = self._collate(samples, job)
        job.lap("collate")
        return batch

    def _read(self, planned: PlannedBatch, job: Job, seed: Seed | None) -> Any:
        dataset, ids = self.dataset, planned.ids.tolist()
        if self.indexed_by_batch or (self.batched and self._fetches_batches):
            if seed is not None:
                seed(int(planned.keys[0]))
            return [dataset[ids]] if self.indexed_by_batch else dataset.__getitems__(ids)
        samples, working_on = [], job.working_on
        for index, key in zip(ids, planned.keys.tolist(), strict=True):
            working_on(index)
            if seed is not None:
                seed(key)
            samples.append(dataset[index])
        return samples

    @cached_property
    def _fetches_batches(self) -> bool:
        return _fetches_batches(self.dataset)

    def _collate(self, samples: Any, job: Job) -> Any:
        if not self.batched:
            (sample,) = samples
            return (self.collate_fn or default_convert)(sample)
        return collate_into(job, samples) if self._is_default_collation() else self.collate_fn(samples)  # type: ignore[misc]

    def _is_default_collation(self) -> bool:
        return self.batched and (self.collate_fn is None or self.collate_fn is default_collate)

    def _enter_worker(self, index: int, workers: int, key: int) -> None:
        if self._identity is not None:
            self._identity.assume()  # The splits take turns in one worker.
            return
        self.seeds.find_generators()  # While they are still the same in every worker.
        identity = WorkerIdentity(index, workers, derive_key(key, "worker", index), self.dataset)
        identity.assume()
        if self.worker_init_fn is not None:
            identity.seed_global_generators()
            self.worker_init_fn(index)
        self._identity = identity


def _tensor_rows(dataset: Any, ids: np.ndarray) -> tuple[Sequence[torch.Tensor], torch.Tensor] | None:
    """The tensors and the rows of them, if the Dataset is torch's own over tensors, or a part of that."""
    subsets = []
    while type(dataset) is Subset:
        subsets.append(dataset.indices)
        dataset = dataset.dataset
    if type(dataset) is not TensorDataset or not all(map(is_dense, dataset.tensors)):
        return None
    for indices in subsets:
        if isinstance(indices, np.ndarray) or is_dense(indices):
            ids = np.asarray(indices)[ids]
        else:
            ids = np.array([indices[index] for index in ids.tolist()])
    in_range = ids.ndim == 1 and ids.dtype.kind in "iu" and 0 <= ids.min() <= ids.max() < len(dataset)
    return (dataset.tensors, torch.from_numpy(ids.astype(np.int64))) if in_range else None


def _fetches_batches(dataset: Any) -> bool:
    """torch's wrappers always have `__getitems__`. Where they only loop, each sample can have its own seed."""
    method = getattr(type(dataset), "__getitems__", None)
    if method is Subset.__getitems__:
        return _fetches_batches(dataset.dataset)
    if method is StackDataset.__getitems__:
        parts = dataset.datasets
        return any(map(_fetches_batches, parts.values() if isinstance(parts, dict) else parts))
    return callable(getattr(dataset, "__getitems__", None))
