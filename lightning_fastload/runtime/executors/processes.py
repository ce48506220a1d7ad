"""Running a producer in the worker processes that all splits of a DataModule share."""

import os
from time import perf_counter

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.runtime.executors.base import Executor, Outcome
from lightning_fastload.runtime.executors.threads import Inline
from lightning_fastload.runtime.executors.torch_workers import in_torch_workers
from lightning_fastload.runtime.host.growth import Growth
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.runtime.workers.crew import Ticket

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
        self.spare_buffers = settings.workers  # Each worker then keeps to buffers that it has mapped.
        self._pool = settings.pool()
        self._growth = Growth(settings.growth, self._pool.pids) if settings.growth else None

    def start(self, producer: Producer) -> None:
        self._assignment = self._pool.assign(producer)
        self.shares_state = self._assignment.parcel.shares_state

    def submit(self, planned: PlannedBatch) -> Ticket:
        return self._pool.submit(self._assignment, planned)

    def result(self, ticket: Ticket) -> Outcome:
        asked, outcome = perf_counter(), self._pool.result(ticket)
        if self._growth is not None:
            workers = self.settings.workers
            wanted = self._growth.after_batch(workers, len(ticket.planned), outcome[1], asked, perf_counter())
            if wanted != workers:
                self.settings.add_workers(wanted - workers)
            self.spare_buffers = wanted
        return outcome

    def cancel(self, ticket: Ticket) -> None:
        self._pool.cancel(ticket)

    def settle(self) -> None:
        self._pool.settle()

    def keep_at_most(self, buffers: int) -> None:
        self._pool.keep_at_most(self._assignment, buffers)

    def worker_pids(self) -> list[int]:
        return self._pool.pids()

    def close(self) -> None:
        self._pool.release(self._assignment)
