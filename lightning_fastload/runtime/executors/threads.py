"""Running a producer in this process: in threads, for work that releases the GIL, or on the calling thread."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures import TimeoutError as StillRunning
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.core.spans import MAIN_LANE
from lightning_fastload.runtime.executors.base import Executor, Outcome
from lightning_fastload.runtime.host.topology import pin_worker
from lightning_fastload.runtime.job import NO_SAMPLE, Allocate, Job, Producer, produce
from lightning_fastload.runtime.nested import payload_bytes
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.runtime.workers.watchdog import TICK_S, Watchdog


def in_threads(
    settings: Settings, name: str, threads: int, allocate: Allocate = np.empty, capacity: int | None = None
) -> Executor:
    """Threads of the stage's own, or the calling thread if `threads` is 0.

    Args:
        name: Of the threads, and of their lanes in reports.
        allocate: Gives the arrays of `Job.empty`.
        capacity: The most jobs ahead, if that is less than `prefetch_batches`.
    """
    return _Threads(settings, name, threads, allocate, capacity) if threads else Inline(settings, allocate)


class Inline(Executor):
    """Runs each job on the calling thread, when its result is asked for."""

    capacity = 0

    def __init__(self, settings: Settings, allocate: Allocate = np.empty) -> None:
        super().__init__(settings)
        self._allocate = allocate

    def submit(self, planned: PlannedBatch) -> PlannedBatch:
        return planned

    def result(self, ticket: PlannedBatch) -> Outcome:
        job = Job(self._allocate)
        return produce(self._producer, ticket, job), job.span(MAIN_LANE), job.used

    def cancel(self, ticket: PlannedBatch) -> None:
        pass


@dataclass(eq=False)
class _Progress:
    planned: PlannedBatch
    job: Job | None = None
    """Once a thread has begun it."""


_Ticket = tuple[Future[Outcome], _Progress]


class _Threads(Executor):
    def __init__(self, settings: Settings, name: str, threads: int, allocate: Allocate, capacity: int | None) -> None:
        super().__init__(settings)
        self._capacity = capacity
        self._allocate = allocate
        self._stalled = False
        numbers, cpus = count(), settings.worker_cpus

        def introduce() -> None:
            number = next(numbers)
            threading.current_thread().name = name if threads == 1 else f"{name} {number}"
            pin_worker(cpus, number, threads)
            if settings.device.type == "cuda":
                torch.cuda.set_device(settings.device)  # A new thread's is GPU 0, where any call would open a context.

        self._pool = ThreadPoolExecutor(threads, initializer=introduce)

    @property
    def capacity(self) -> int:
        return self._capacity or self.settings.prefetch_batches

    def submit(self, planned: PlannedBatch) -> _Ticket:
        progress = _Progress(planned)
        return self._pool.submit(_run, self._producer, progress, self._allocate), progress

    def result(self, ticket: _Ticket) -> Outcome:
        (future, progress), watchdog = ticket, Watchdog(self.settings.worker_timeout)
        while True:
            try:
                return future.result(TICK_S)
            except StillRunning:
                job = progress.job
                if watchdog.has_stalled(0 if job is None else job.heartbeat):
                    self._stalled = True
                    sample_id = NO_SAMPLE if job is None else job.sample_id
                    raise watchdog.error(self._producer, progress.planned, sample_id) from None

    def cancel(self, ticket: _Ticket) -> None:
        ticket[0].cancel()

    def close(self) -> None:
        self._pool.shutdown(wait=not self._stalled, cancel_futures=True)


def _run(producer: Producer, progress: _Progress, allocate: Allocate) -> Outcome:
    job = progress.job = Job(allocate)
    value = produce(producer, progress.planned, job)
    return value, job.span(threading.current_thread().name), job.used or payload_bytes(value)
