"""The one way to run a producer over a stream of planned batches, ahead of whoever takes the results."""

import threading
import warnings
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from lightning_fastload.core.errors import FastloadError, FastloadWarning
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.runtime.executors.base import Executor
from lightning_fastload.runtime.executors.budget import Claim
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.nested import payload_bytes
from lightning_fastload.runtime.workers.memory.slots import BATCHES_IN_HAND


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


@dataclass(eq=False)
class _Run:
    """One stream of batches through a stage."""

    batches: Iterator[PlannedBatch]
    pending: deque[tuple[PlannedBatch, Any]] = field(default_factory=deque)
    """With their tickets."""
    waiting: deque[PlannedBatch] = field(default_factory=deque)
    """Those that come next, and were taken from `batches` or back from the executor."""
    failures: list[FastloadError] = field(default_factory=list)
    last_step: int = -1
    """Of the batch that was taken last."""

    def begins_a_pass(self, planned: PlannedBatch) -> bool:
        return planned.step <= (self.pending[-1][0].step if self.pending else self.last_step)

    def peek(self) -> PlannedBatch | None:
        if not self.waiting and not self.failures:
            try:
                self.waiting.extend(islice(self.batches, 1))
            except FastloadError as error:
                self.failures.append(error)
        return self.waiting[0] if self.waiting else None


class Stage(Claim):
    """Keeps as many batches in the making as `prefetch_batches` and the memory budget allow.

    Args:
        executor: Where the producer runs. The stage owns it.
        sample_bytes: An estimate of a sample's size in a batch. Without one, the first batch is made alone.
    """

    def __init__(self, producer: Producer, executor: Executor, sample_bytes: int = 0) -> None:
        self._executor = executor
        self._sample_bytes = sample_bytes
        self._runs: list[_Run] = []
        self._buffers = 0
        self._noted_bytes = 0
        self._warned = False
        self._in_use = threading.Lock()
        executor.start(producer)
        super().__init__()

    def run(self, batches: Iterator[PlannedBatch]) -> Results:
        """The results in order. An error is raised at its own batch, after the results before it."""
        with self._in_use:
            self._executor.settle()
        self._runs.append(run := _Run(iter(batches)))
        try:
            while run.pending or run.peek() is not None:
                yield self._take(run)  # Not through a variable, which would hold the buffer while we are suspended.
            if run.failures:
                raise run.failures.pop()
        finally:
            self._runs.remove(run)
            while run.pending:
                self._executor.cancel(run.pending.pop()[1])

    def follow(self, earlier: Results) -> Results:
        """Run on the results of another stage, which the producer finds in `Continued` batches."""
        with closing(earlier):
            yield from self.run(map(_continued, earlier))

    def worker_pids(self) -> Sequence[int]:
        return self._executor.worker_pids()

    def close(self) -> None:
        self.withdraw()
        self._executor.close()

    def wanted_buffers(self) -> int:
        return max(1, len(self._runs)) * self._wanted_ahead() + BATCHES_IN_HAND + self._executor.spare_buffers

    def shrink(self, buffers: int) -> None:
        if buffers < self._buffers and self._in_use.acquire(blocking=False):  # One that is in use sees to it itself.
            try:
                self._keep_to(buffers)
            finally:
                self._in_use.release()

    def _take(self, run: _Run) -> Result:
        with self._in_use:
            if not run.pending:
                self.batch_bytes = max(self.batch_bytes, self._sample_bytes * len(run.waiting[0]))
                self._keep_to_budget()
                self._submit(run)
                self._top_up(run)
            value, span, nbytes = self._executor.result(run.pending[0][1])
            planned, _ = run.pending.popleft()
            run.last_step = planned.step
            if isinstance(planned, Continued):
                nbytes += payload_bytes(planned.earlier)
            if nbytes >= self._noted_bytes:
                self._note_size(nbytes)
            self._keep_to_budget()
            self._top_up(run)
        return Result(planned, value, [*planned.spans, span] if isinstance(planned, Continued) else [span])

    def _submit(self, run: _Run) -> None:
        run.pending.append((run.waiting[0], self._executor.submit(run.waiting[0])))
        run.waiting.popleft()

    def _top_up(self, run: _Run) -> None:
        ahead = self._ahead() if self._buffers else 0
        while len(run.pending) < ahead and (planned := run.peek()) is not None:
            # Between two passes the training process may change what it shares with the workers.
            if self._executor.shares_state and run.begins_a_pass(planned):
                break
            self._submit(run)

    def _keep_to_budget(self) -> None:
        if self._executor.capacity:
            buffers = self.allowed_buffers(self._executor.settings.buffer_bytes)
            if buffers != self._buffers:
                self._keep_to(buffers)

    def _keep_to(self, buffers: int) -> None:
        shrinks, self._buffers = buffers < self._buffers, buffers
        if shrinks:
            ahead, cancelled = self._ahead(), False
            for run in list(self._runs):
                while len(run.pending) > ahead:
                    # In this order, so that the stream's own thread always finds the batch in one of the two.
                    run.waiting.appendleft(run.pending[-1][0])
                    self._executor.cancel(run.pending.pop()[1])
                    cancelled = True
            if cancelled:
                self._executor.settle()
        self._executor.keep_at_most(buffers)

    def _wanted_ahead(self) -> int:
        return min(self._executor.capacity, self._executor.settings.prefetch_batches)

    def _ahead(self) -> int:
        affordable = (self._buffers - BATCHES_IN_HAND) // max(1, len(self._runs)) if self.batch_bytes else 0
        return max(0, min(self._wanted_ahead(), affordable))

    def _note_size(self, nbytes: int) -> None:
        self.batch_bytes, budget = max(self.batch_bytes, nbytes, 1), self._executor.settings.buffer_bytes
        self._noted_bytes = nbytes + 1
        self.state_need()
        if BATCHES_IN_HAND * self.batch_bytes > budget and not self._warned:
            self._warned = True
            warnings.warn(
                f"A batch takes {self.batch_bytes / 2**20:,.1f} MiB and a loop holds {BATCHES_IN_HAND} at a time, "
                f"which is over this rank's budget of {budget / 2**20:,.1f} MiB for batches. None is prepared ahead, "
                "so every step waits for its own. Lower batch_size, or give the job more memory.",
                FastloadWarning,
                stacklevel=2,
            )


def _continued(result: Result) -> Continued:
    planned, value, spans = result
    fields = planned.epoch, planned.step, planned.ids, planned.keys, planned.key, planned.filler
    return Continued(*fields, earlier=value, spans=spans)
