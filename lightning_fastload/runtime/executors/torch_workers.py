"""Running a producer in the workers of a plain `torch.utils.data.DataLoader`, for the reference backends."""

import gc
import os
import shutil
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from lightning_fastload.core.errors import ConfigError, FastloadError, WorkerError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.runtime.executors.base import Executor, Outcome
from lightning_fastload.runtime.executors.threads import Inline
from lightning_fastload.runtime.host.topology import pin_worker
from lightning_fastload.runtime.job import NO_SAMPLE, Job, Producer, produce, user_objects_of
from lightning_fastload.runtime.nested import map_movable, payload_bytes
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.runtime.workers.memory.slots import BATCHES_IN_HAND
from lightning_fastload.runtime.workers.packing.pickling import SMALLEST_SHARED_BYTES
from lightning_fastload.runtime.workers.protocol import HEARTBEAT, MOST_JOBS_PER_WORKER, SAMPLE_ID
from lightning_fastload.runtime.workers.watchdog import TICK_S, Watchdog

_SHARED_MEMORY = "/dev/shm"


def in_torch_workers(settings: Settings) -> Executor:
    """A DataLoader's worker processes, or the calling thread if there are no workers."""
    return _TorchWorkers(settings) if settings.workers else Inline(settings)


class _WatchedJob(Job):
    def __init__(self, status: np.ndarray) -> None:
        super().__init__()
        self._status = status
        self.working_on(NO_SAMPLE)

    def working_on(self, sample_id: int) -> None:
        self.sample_id = self._status[SAMPLE_ID] = sample_id
        self._status[HEARTBEAT] += 1


class _Batches(Dataset[Any]):
    """Indexed by planned batches. `status` has a row for each worker, in shared memory."""

    def __init__(self, producer: Producer, status: torch.Tensor, settings: Settings) -> None:
        self._producer = producer
        self._status = status
        self._batches_in_memory = settings.prefetch_batches + BATCHES_IN_HAND
        self._budget = settings.buffer_bytes
        self._free_bytes = shutil.disk_usage(_SHARED_MEMORY).free if os.path.isdir(_SHARED_MEMORY) else float("inf")

    def __getitem__(self, planned: PlannedBatch) -> Outcome | FastloadError:
        worker: Any = get_worker_info()
        job = _WatchedJob(self._status.numpy()[worker.id])
        job.worker = worker.id, worker.num_workers
        try:
            value = produce(self._producer, planned, job)
        except FastloadError as error:
            return error  # DataLoader would re-raise it with another message, or as another type.
        sizes: list[int] = []
        map_movable(value, lambda item: _note_size(item, sizes))
        affordable = max(BATCHES_IN_HAND, self._budget // max(1, sum(sizes)))
        if (needed := sum(sizes) * min(self._batches_in_memory, affordable)) > self._free_bytes:
            return ConfigError(
                f"Backend 'pytorch' needs {needed:,} bytes in {_SHARED_MEMORY}, which has {self._free_bytes:,} free. "
                "Enlarge it (docker run --shm-size), lower num_workers, or use backend 'cpu', which needs none."
            )
        return value, job.span(f"worker {worker.id}"), payload_bytes(value)


class _Submitted(deque[PlannedBatch]):
    """The DataLoader's sampler. It runs dry between submissions, and then goes on."""

    def __iter__(self) -> "_Submitted":  # type: ignore[override]
        return self

    def __next__(self) -> PlannedBatch:
        if not self:
            raise StopIteration
        return self.popleft()


@dataclass(eq=False)
class _Ticket:
    planned: PlannedBatch
    worker: int
    outcome: Outcome | FastloadError | None = None
    cancelled: bool = False


class _TorchWorkers(Executor):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._iterator: Any = None
        self._unanswered: deque[_Ticket] = deque()

    def start(self, producer: Producer) -> None:
        super().start(producer)
        self.shares_state = bool(user_objects_of(producer))  # A fork inherits all shared memory, unseen by us.

    def submit(self, planned: PlannedBatch) -> _Ticket:
        if self._iterator is None:
            self._start_workers()
        self._submitted.append(planned)
        self._iterator._try_put_index()  # A DataLoader would prefetch a fixed number, whatever their size.
        self._unanswered.append(_Ticket(planned, next(self._turns)))
        return self._unanswered[-1]

    def result(self, ticket: _Ticket) -> Outcome:
        while ticket.outcome is None:
            self._answer_oldest()
        if isinstance(ticket.outcome, FastloadError):
            raise ticket.outcome
        value, span, nbytes = ticket.outcome
        return map_movable(value, _own_if_small), span, nbytes

    def cancel(self, ticket: _Ticket) -> None:
        ticket.cancelled = True

    def settle(self) -> None:
        while any(ticket.cancelled for ticket in self._unanswered):
            self._answer_oldest()

    def worker_pids(self) -> list[int]:
        return [process.pid for process in getattr(self._iterator, "_workers", ())]

    def close(self) -> None:
        # DataLoader otherwise stops its workers only when collected, which a stored traceback can put off for good.
        if self._iterator is not None:
            self._iterator._shutdown_workers()
        self._iterator = None
        self._unanswered.clear()

    def _start_workers(self) -> None:
        settings, workers = self.settings, self.settings.workers
        self._status = torch.zeros(workers, 2, dtype=torch.int64, device="cpu").share_memory_()
        collects = gc.isenabled()
        self._submitted, self._turns = _Submitted(), cycle(range(workers))
        loader = DataLoader(
            _Batches(self._producer, self._status, settings),
            batch_size=None,
            sampler=self._submitted,
            collate_fn=_unchanged,
            num_workers=workers,
            prefetch_factor=2 * MOST_JOBS_PER_WORKER,
            persistent_workers=True,
            pin_memory=settings.pin_memory,
            worker_init_fn=partial(_begin_worker, settings.worker_cpus, workers, collects),
            timeout=TICK_S,
            generator=torch.Generator(),  # Otherwise it would draw from the generator that the model uses.
        )
        gc.disable()
        try:
            self._iterator = iter(loader)
        finally:
            if collects:
                gc.enable()

    def _answer_oldest(self) -> None:
        ticket, watchdog = self._unanswered[0], Watchdog(self.settings.worker_timeout)
        status = self._status.numpy()[ticket.worker]
        while ticket.outcome is None:
            try:
                ticket.outcome = next(self._iterator)
            except RuntimeError as error:
                if "DataLoader timed out" not in str(error):
                    hint = "Backend 'cpu' replaces lost workers and names the sample at fault."
                    return self._give_up(WorkerError(f"{error}. {hint}"))
                if watchdog.has_stalled(int(status[HEARTBEAT])):
                    return self._give_up(watchdog.error(self._producer, ticket.planned, int(status[SAMPLE_ID])))
        self._unanswered.popleft()
        return None

    def _give_up(self, error: WorkerError) -> None:
        """A DataLoader cannot replace one worker, so the next job starts them all anew."""
        for ticket in self._unanswered:
            ticket.outcome = error
        self.close()


def _begin_worker(cpus: Sequence[tuple[int, ...]], workers: int, collects: bool, number: int) -> None:
    """The parent's garbage is never collected here: a finaliser may wait for a thread that the fork lacks."""
    gc.freeze()
    if collects:
        gc.enable()
    pin_worker(cpus, number, workers)


def _unchanged(item: Any) -> Any:
    return item


def _note_size(item: Any, sizes: list[int]) -> Any:
    sizes.append(item.nbytes if isinstance(item, torch.Tensor) else 0)
    return item


def _own_if_small(tensor: Any) -> Any:
    """Each tensor from a worker holds a file descriptor, so keeping many labels would exhaust them."""
    small = isinstance(tensor, torch.Tensor) and tensor.nbytes < SMALLEST_SHARED_BYTES
    return tensor.clone() if small and tensor.is_cpu and tensor.is_shared() else tensor
