"""Running a producer in a plain `torch.utils.data.DataLoader`, for the reference backends."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from lightning_fastload.core.errors import ConfigError, FastloadError, WorkerError
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import MAIN_LANE
from lightning_fastload.runtime.job import Job, Producer, Results, produce
from lightning_fastload.runtime.nested import map_movable
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.runtime.workers.pickling import SMALLEST_SHARED_BYTES

_SHARED_MEMORY = "/dev/shm"


class _Batches(Dataset[Any]):
    """Indexed by planned batches."""

    def __init__(self, producer: Producer, batches_in_memory: int) -> None:
        self._producer = producer
        self._batches_in_memory = batches_in_memory
        self._free_bytes = shutil.disk_usage(_SHARED_MEMORY).free if os.path.isdir(_SHARED_MEMORY) else float("inf")

    def __getitem__(self, planned: PlannedBatch) -> Any:
        worker, job = get_worker_info(), Job()
        try:
            result = produce(self._producer, planned, job)
            if worker is not None:
                self._check_shared_memory(result)
        except FastloadError as error:
            return error  # DataLoader would re-raise it with another message, or as another type.
        return planned, result, job.span(MAIN_LANE if worker is None else f"worker {worker.id}")

    def _check_shared_memory(self, result: Any) -> None:
        sizes: list[int] = []
        map_movable(result, lambda item: _note_size(item, sizes))
        needed = sum(sizes) * self._batches_in_memory
        if needed > self._free_bytes:
            raise ConfigError(
                f"Backend 'pytorch' needs {needed:,} bytes in {_SHARED_MEMORY}, which has {self._free_bytes:,} free. "
                "Enlarge it (docker run --shm-size), lower num_workers, or use backend 'cpu', which needs none."
            )


class _Sampler:
    batches: Iterator[PlannedBatch] = iter(())

    def __iter__(self) -> Iterator[PlannedBatch]:
        return self.batches


class TorchPrefetcher:
    """The counterpart of `Prefetcher` on torch's own workers."""

    def __init__(self, producer: Producer, settings: Settings) -> None:
        workers = settings.workers
        per_worker = -(-settings.prefetch_batches // workers) if workers else None
        self._sampler = _Sampler()
        self._iterator: Any = None
        self._loader: Any = DataLoader(
            _Batches(producer, workers * (per_worker or 0) + 2),
            batch_size=None,
            sampler=self._sampler,
            collate_fn=_unchanged,
            num_workers=workers,
            prefetch_factor=per_worker,
            persistent_workers=workers > 0,
            pin_memory=settings.pin_memory,
            worker_init_fn=partial(_stay_on, settings.worker_cpus) if settings.worker_cpus else None,
            timeout=(settings.worker_timeout or 0) if workers else 0,
            generator=torch.Generator(),  # Otherwise each pass would draw from the generator that the model uses.
        )

    def run(self, batches: Iterator[PlannedBatch]) -> Results:
        self._sampler.batches = batches
        self._iterator = iter(self._loader)
        while (item := self._next()) is not None:
            if isinstance(item, FastloadError):
                raise item
            planned, result, span = item
            yield planned, map_movable(result, _own_if_small), span

    def worker_pids(self) -> list[int]:
        return [process.pid for process in getattr(self._iterator, "_workers", ())]

    def close(self) -> None:
        # DataLoader otherwise stops its workers only when collected, which a stored traceback can put off for good.
        if hasattr(self._iterator, "_shutdown_workers"):
            self._iterator._shutdown_workers()
        self._iterator = self._loader = None

    def _next(self) -> Any:
        try:
            return next(self._iterator, None)
        except RuntimeError as error:
            raise WorkerError(f"{error}. Backend 'cpu' replaces lost workers and names the sample at fault.") from error


def _stay_on(cpus: list[tuple[int, ...]], worker: int) -> None:
    os.sched_setaffinity(0, cpus[worker])


def _unchanged(item: Any) -> Any:
    return item


def _note_size(item: Any, sizes: list[int]) -> Any:
    sizes.append(item.nbytes if isinstance(item, torch.Tensor) else 0)
    return item


def _own_if_small(tensor: Any) -> Any:
    """Each tensor from a worker holds a file descriptor, so keeping many labels would exhaust them."""
    small = isinstance(tensor, torch.Tensor) and tensor.nbytes < SMALLEST_SHARED_BYTES
    return tensor.clone() if small and tensor.is_cpu and tensor.is_shared() else tensor
