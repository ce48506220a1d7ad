"""One split's running backend, kept ahead of the training loop."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, wait
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any, NamedTuple

from lightning_fastload.core.errors import WorkerError
from lightning_fastload.core.planning.plan import Plan, PlannedBatch
from lightning_fastload.core.spans import BatchTrace, CopySpan, Span, Telemetry
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.runtime.batch import Batch
from lightning_fastload.runtime.device.events import Mark
from lightning_fastload.runtime.device.transfer import transfer_for
from lightning_fastload.runtime.skips import SkipLedger


class Position(NamedTuple):
    """A step of a plan, within a pass that is expected to end after `limit` steps at the latest."""

    plan: Plan
    epoch: int
    step: int
    limit: float


class Delivery(NamedTuple):
    """What is known about the batch that was handed over last."""

    planned: PlannedBatch
    weight: int
    """How many samples it counts for in epoch averages."""


class _Sent(NamedTuple):
    produced: Produced
    planned: PlannedBatch
    copy: CopySpan | None
    ready: Mark | None


class Feed:
    """Serves any position, and is fast when positions come in order.

    Args:
        recurring: Whether passes follow each other, so that the end of one should prefetch the start of the next.
    """

    def __init__(self, name: str, backend: Backend[Any], skips: SkipLedger, recurring: bool) -> None:
        self.skips = skips
        self.telemetry = Telemetry(name, backend.workers, worker_pids=backend.worker_pids)
        self._backend = backend
        self._recurring = recurring
        self._transfer = transfer_for(backend.settings)
        self._expected: Position | None = None
        self._stream: Generator[Produced, None, None] | None = None
        self._ordered: deque[PlannedBatch] = deque()
        self._sent: deque[Future[_Sent]] = deque()
        self.has_served = False

    def start(self) -> None:
        with self._transfer.scope():
            self._backend.start()

    def restart(self, task: Any) -> None:
        """Go on with a new backend for another task. The telemetry stays, since a monitor may be listening."""
        self._abandon()
        self._backend.close()
        self._backend = type(self._backend)(task, self._backend.settings)
        self.telemetry.worker_pids, self.has_served = self._backend.worker_pids, False
        self.start()

    def take(self, position: Position, stop: float) -> tuple[Any, Delivery]:
        """The batch at `position`, ready for use on the caller's stream. Its pass ends before the step `stop`."""
        requested, (plan, epoch, step, limit) = perf_counter(), position
        expected, self._expected = self._expected, None  # After an exception the stream starts afresh.
        with self._transfer.scope():
            if position != expected:
                self._abandon()
                self._stream = self._backend.run(self._plan_from(position))
            if lookahead := self._transfer.lookahead:
                while len(self._sent) < min(1 + lookahead, stop - step):
                    self._sent.append(self._transfer.submit(partial(self._send, *self._next_produced())))
            else:
                sent = self._send(*self._next_produced())
        produced, planned, copy, ready = self._sent.popleft().result() if lookahead else sent
        self._transfer.hand_over(produced.payload, ready)
        self.has_served = True
        if step + 1 < stop:
            self._expected = Position(plan, epoch, step + 1, limit)
        elif self._runs_on(plan):
            self._expected = Position(plan, plan.canonical_epoch(epoch + 1), 0, limit)
        self.skips.record(produced.skipped)
        weight = 0 if planned.filler else produced.samples
        for listener in self.telemetry.listeners:
            listener(BatchTrace(weight, requested, produced.spans, copy))
        return produced.payload, Delivery(planned, weight)

    def close(self) -> None:
        self._abandon()
        self._transfer.close()
        self._backend.close()
        self.skips.report()

    def _runs_on(self, plan: Plan) -> bool:
        return self._recurring and not plan.is_live

    def _plan_from(self, position: Position) -> Iterator[PlannedBatch]:
        plan, first_epoch, start, limit = position
        ordered = self._ordered
        for epoch in count(first_epoch) if self._runs_on(plan) else [first_epoch]:
            for planned in plan.batches(epoch, start if epoch == first_epoch else 0, limit):
                ordered.append(planned)
                yield planned

    def _next_produced(self) -> tuple[Produced, PlannedBatch]:
        produced = next(self._stream, None) if self._stream else None
        if produced is None:
            raise WorkerError(f"Backend {self.telemetry.backend!r} stopped before the end of the plan.")
        return produced, self._ordered.popleft()

    def _send(self, produced: Produced, planned: PlannedBatch) -> _Sent:
        start = perf_counter()
        payload, copy = self._transfer.copy(produced.payload)
        if copy is not None:
            produced.spans.append(self._span_since(start, "copy"))
        start = perf_counter()
        produced.payload = self._backend.finish(payload, planned)
        if produced.finishing is not None:
            produced.spans.append(self._span_since(start, produced.finishing))
        if isinstance(produced.payload, Batch):
            produced.payload.filler = planned.filler
        return _Sent(produced, planned, copy, self._transfer.seal())

    def _abandon(self) -> None:
        stream, self._stream, self._expected = self._stream, None, None
        wait(self._sent)
        if stream is not None:
            stream.close()
        self._ordered = deque()
        self._sent.clear()

    def _span_since(self, start: float, phase: str) -> Span:
        end = perf_counter()
        return Span(self._transfer.lane, start, end, {phase: end - start})
