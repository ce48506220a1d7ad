"""Taking the times of one turn of a loop."""

from collections.abc import Iterable
from time import perf_counter, thread_time
from typing import Any

import torch

from lightning_fastload.core.spans import CopySpan, Span
from lightning_fastload.monitor.capture.cuda_clock import CudaClock, StepMarks
from lightning_fastload.monitor.capture.load_timer import LoadTimer
from lightning_fastload.monitor.measure.timeline import Moments

# A host time, and on CUDA the mark that was queued with it. A plain tuple made in place, which is cheapest.
_Stamp = tuple[float, Any]


class TurnStamps:
    """The points of one turn that the loop has passed so far. Those that it skips take no time."""

    asked: _Stamp | None = None
    received: _Stamp | None = None
    transferred: _Stamp | None = None
    start: _Stamp | None = None
    computed: _Stamp | None = None
    end: _Stamp | None = None
    pauses: tuple[tuple[_Stamp, _Stamp], ...] = ()
    """Waits for a batch that the step itself asked for."""
    copies: tuple[CopySpan, ...] = ()
    """Those that the loop itself made, after the wait."""
    wait_cpu_s = 0.0
    loads: tuple[Span, ...] = ()
    """The waits, where the loop's own thread loads within them."""

    def host(self) -> Moments:
        (asked, _), (received, _), (transferred, _), (start, _), (computed, _), (end, _) = self._stamps()
        pauses = [(began, ended) for (began, _), (ended, _) in self.pauses] if self.pauses else ()
        return Moments(asked, received, transferred, start, computed, end, pauses)

    def marks(self, loaders_copies: Iterable[CopySpan]) -> StepMarks:
        return StepMarks(
            [mark for _, mark in self._stamps()],
            [(began, ended) for (_, began), (_, ended) in self.pauses],
            [(copy, False) for copy in loaders_copies] + [(copy, True) for copy in self.copies],
        )

    def _stamps(self) -> tuple[_Stamp, ...]:
        """In the order of `Moments`. A point that was skipped takes a neighbour's stamp."""
        end = self.end
        assert end is not None
        start = self.start or end
        transferred = self.transferred or self.received or start
        received = self.received or transferred
        return self.asked or received, received, transferred, start, self.computed or end, end


class Stopwatch:
    """Is told of each point of a turn as the loop passes it.

    Args:
        times_loads: Whether a loader that tells nothing of itself may work within the waits.
    """

    def __init__(self, device: torch.device, times_loads: bool = False) -> None:
        self._loads = LoadTimer() if times_loads else None
        self.clock = CudaClock(device) if device.type == "cuda" else None
        self.turn = TurnStamps()
        self._asking: _Stamp = (0.0, None)
        self._cpu_before = 0.0

    def ask(self) -> None:
        if self._loads is not None:
            self._loads.begin()
        self._cpu_before = thread_time()
        self._asking = perf_counter(), self.clock and self.clock.mark()

    def receive(self) -> None:
        turn, now = self.turn, (perf_counter(), self.clock and self.clock.mark())
        (asked_at, _), (received_at, _) = self._asking, now
        cpu_s = min(thread_time() - self._cpu_before, received_at - asked_at)
        turn.wait_cpu_s += cpu_s
        if self._loads is not None:
            turn.loads += (self._loads.span(asked_at, received_at, cpu_s),)
        if turn.start is not None:
            turn.pauses += ((self._asking, now),)
        else:
            # Lightning reads one batch ahead in a loader without a length, so a first step follows two waits.
            turn.asked, turn.received = turn.asked or self._asking, now

    def transferred(self) -> None:
        self.turn.transferred = perf_counter(), self.clock and self.clock.mark()

    def start(self) -> None:
        self.turn.start = perf_counter(), self.clock and self.clock.mark()

    def computed(self) -> None:
        self.turn.computed = perf_counter(), self.clock and self.clock.mark()

    def end(self) -> None:
        if self.turn.end is None:
            self.turn.end = perf_counter(), self.clock and self.clock.mark()
