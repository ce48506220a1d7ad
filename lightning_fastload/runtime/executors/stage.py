"""The one way to run a producer over a stream of planned batches, ahead of whoever takes the results."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.runtime.executors.base import Executor
from lightning_fastload.runtime.job import Producer


class Result(NamedTuple):
    planned: PlannedBatch
    value: Any
    spans: list[Span]
    """One for each stage that the batch has passed."""


Results = Generator[Result, None, None]


@dataclass(frozen=True, slots=True, kw_only=True)
class Continued(PlannedBatch):
    """What a stage that follows another is asked for."""

    earlier: Any
    """What the stage before it made of the batch."""
    spans: Sequence[Span]


class Stage:
    """Keeps as many batches in the making as `prefetch_batches` and the memory budget allow.

    Args:
        executor: Where the producer runs. The stage owns it.
        sample_bytes: An estimate of a sample's size in a batch, which bounds memory until a real batch has been seen.
    """

    def __init__(self, producer: Producer, executor: Executor, sample_bytes: int = 0) -> None:
        self._executor = executor
        self._sample_bytes = sample_bytes
        self._batch_bytes = 0
        executor.start(producer)

    def run(self, batches: Iterator[PlannedBatch]) -> Results:
        """The results in order. An error is raised at its own batch, after the results before it."""
        executor = self._executor
        executor.settle()
        pending: deque[tuple[PlannedBatch, Any]] = deque()
        failures: list[FastloadError] = []

        def top_up(at_least: int = 0) -> None:
            while len(pending) < max(at_least, self._depth()) and not failures:
                try:
                    planned = next(batches, None)
                except FastloadError as error:
                    failures.append(error)
                    break
                if planned is None:
                    break
                self._batch_bytes = max(self._batch_bytes, self._sample_bytes * len(planned))
                pending.append((planned, executor.submit(planned)))

        def take() -> Result:
            value, span, nbytes = executor.result(pending[0][1])
            planned, _ = pending.popleft()
            self._batch_bytes = max(self._batch_bytes, nbytes)
            top_up()
            return Result(planned, value, [*planned.spans, span] if isinstance(planned, Continued) else [span])

        try:
            while True:
                if not pending:
                    top_up(at_least=1)
                if not pending:
                    break
                yield take()  # Not through a variable, which would hold the batch's buffer while we are suspended.
            if failures:
                raise failures.pop()
        finally:
            for _, ticket in pending:
                executor.cancel(ticket)

    def follow(self, earlier: Results) -> Results:
        """Run on the results of another stage, which the producer finds in `Continued` batches."""
        with closing(earlier):
            yield from self.run(map(_continued, earlier))

    def worker_pids(self) -> Sequence[int]:
        return self._executor.worker_pids()

    def close(self) -> None:
        self._executor.close()

    def _depth(self) -> int:
        executor, settings = self._executor, self._executor.settings
        # Beside the batches in the making, about half as many buffers are free or with the consumer.
        affordable = settings.buffer_bytes * 2 // 3 // self._batch_bytes if self._batch_bytes else executor.first_wave
        return min(executor.capacity, settings.prefetch_batches, max(1, affordable))


def _continued(result: Result) -> Continued:
    planned, value, spans = result
    fields = planned.epoch, planned.step, planned.ids, planned.keys, planned.key, planned.filler
    return Continued(*fields, earlier=value, spans=spans)
