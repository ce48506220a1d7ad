"""Running a producer in the worker processes that all splits of a DataModule share."""

import os

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.runtime.executors.base import Executor, Outcome
from lightning_fastload.runtime.executors.threads import Inline
from lightning_fastload.runtime.executors.torch_workers import in_torch_workers
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.runtime.workers import protocol
from lightning_fastload.runtime.workers.pool import Ticket

HAS_WORKER_POOL = os.name == "posix"
"""The pool needs inherited descriptors and `poll`. Elsewhere torch's own workers run the same producers."""


def in_processes(settings: Settings) -> Executor:
    """Our worker processes, or the calling thread if there are no workers."""
    if not HAS_WORKER_POOL:
        return in_torch_workers(settings)
    return _Processes(settings) if settings.workers else Inline(settings)


class _Processes(Executor):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.first_wave = settings.workers
        self.capacity = settings.workers * protocol.MOST_JOBS_PER_WORKER
        self._pool = settings.pool()

    def start(self, producer: Producer) -> None:
        self._assignment = self._pool.assign(producer)

    def submit(self, planned: PlannedBatch) -> Ticket:
        return self._pool.submit(self._assignment, planned)

    def result(self, ticket: Ticket) -> Outcome:
        return self._pool.result(ticket)

    def cancel(self, ticket: Ticket) -> None:
        self._pool.cancel(ticket)

    def settle(self) -> None:
        self._pool.settle()

    def worker_pids(self) -> list[int]:
        return self._pool.pids()
