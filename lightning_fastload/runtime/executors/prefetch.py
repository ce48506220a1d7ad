"""Running a producer over a stream of planned batches, ahead of the consumer."""

import os
from collections import deque
from collections.abc import Iterator
from typing import Any

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import MAIN_LANE, Span
from lightning_fastload.runtime.executors.torch_workers import TorchPrefetcher
from lightning_fastload.runtime.job import Job, Producer, Results, produce
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.runtime.workers import protocol
from lightning_fastload.runtime.workers.pool import Ticket

HAS_WORKER_POOL = os.name == "posix"
"""The pool needs inherited descriptors and `poll`. Elsewhere torch's own workers run the same producers."""


class Prefetcher:
    """Runs `producer` in the DataModule's worker processes, or in this process when there are none.

    Args:
        sample_bytes: An estimate of a sample's size in a batch, which bounds memory until a real batch has been seen.
    """

    def __init__(self, producer: Producer, settings: Settings, sample_bytes: int = 0) -> None:
        self._producer = producer
        self._settings = settings
        self._sample_bytes = sample_bytes
        self._batch_bytes = 0
        self._portable = None
        if settings.workers and not HAS_WORKER_POOL:
            self._portable = TorchPrefetcher(producer, settings)
            settings.on_close.append(self._portable.close)
        self._assignment = settings.pool().assign(producer) if settings.workers and HAS_WORKER_POOL else None

    def run(self, batches: Iterator[PlannedBatch]) -> Results:
        if self._portable is not None:
            return self._portable.run(batches)
        return self._in_workers(batches) if self._settings.workers else self._in_process(batches)

    def _in_process(self, batches: Iterator[PlannedBatch]) -> Results:
        for planned in batches:
            job = Job()
            yield planned, produce(self._producer, planned, job), job.span(MAIN_LANE)

    def _in_workers(self, batches: Iterator[PlannedBatch]) -> Results:
        pool = self._settings.pool()
        pool.settle()
        tickets: deque[Ticket] = deque()

        def top_up() -> None:
            while self._assignment and len(tickets) < self._depth() and (planned := next(batches, None)):
                self._batch_bytes = max(self._batch_bytes, self._sample_bytes * len(planned))
                tickets.append(pool.submit(self._assignment, planned))

        def take() -> tuple[PlannedBatch, Any, Span]:
            result, span, nbytes = pool.result(tickets[0])
            planned = tickets.popleft().planned
            self._batch_bytes = max(self._batch_bytes, nbytes)
            top_up()
            return planned, result, span

        try:
            top_up()
            while tickets:
                yield take()  # Not through a variable, which would hold the batch's buffer while we are suspended.
        finally:
            for ticket in tickets:
                pool.cancel(ticket)

    def _depth(self) -> int:
        settings = self._settings
        # Beside the slots in flight there are about half as many that are free or with the consumer.
        affordable = settings.buffer_bytes * 2 // 3 // self._batch_bytes if self._batch_bytes else settings.workers
        return max(1, min(settings.prefetch_batches, affordable, settings.workers * protocol.MOST_JOBS_PER_WORKER))
