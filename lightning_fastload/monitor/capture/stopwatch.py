"""Taking the times of one turn of a loop."""

from collections.abc import Iterable
from time import perf_counter, thread_time
from typing import Any

import torch

from lightning_fastload.core.spans import CopySpan
from lightning_fastload.monitor.capture.cuda_clock import CudaClock, Marks
from lightning_fastload.monitor.measure.timeline import Moments

# A host time, and on CUDA the mark that was queued with it.
_Stamp = tuple[float, Any]


class Reading:
    """The points of one turn that the loop has passed so far. Those that it skips take no time."""

    asked: _Stamp | None = None
    received: _Stamp | None = None
    transferred: _Stamp | None = None
    start: _Stamp | None = None
    computed: _Stamp | None = None
    end: _Stamp | None = None
    pauses: tuple[tuple[_Stamp, _Stamp], ...] = ()
    copies: tuple[CopySpan, ...] = ()
    """Those that the loop itself made, after the wait."""
    wait_cpu_s = 0.0

    def host(self) -> Moments:
        asked, received, transferred, start, computed, end = self._stamps()
        pauses = [(first[0], last[0]) for first, last in self.pauses] if self.pauses else ()
        return Moments(asked[0], received[0], transferred[0], start[0], computed[0], end[0], pauses)

    def marks(self, loaders_copies: Iterable[CopySpan]) -> Marks:
        return Marks(
            [mark for _, mark in self._stamps()],
            [(first[1], last[1]) for first, last in self.pauses],
            [(copy, False) for copy in loaders_copies] + [(copy, True) for copy in self.copies],
        )

    def _stamps(self) -> tuple[_Stamp, ...]:
        end = self.end
        assert end is not None
        start = self.start or end
        transferred = self.transferred or self.received or start
        received = self.received or transferred
        return self.asked or received, received, transferred, start, self.computed or end, end


class Stopwatch:
    """Is told of each point of a turn as the loop passes it."""

    def __init__(self, device: torch.device) -> None:
        self.clock = CudaClock(device) if device.type == "cuda" else None
        self.reading = Reading()
        self._asking: _Stamp = (0.0, None)
        self._cpu_before = 0.0

    def ask(self) -> None:
        self._cpu_before = thread_time()
        self._asking = perf_counter(), self.clock and self.clock.mark()

    def receive(self) -> None:
        reading, now = self.reading, (perf_counter(), self.clock and self.clock.mark())
        reading.wait_cpu_s += min(thread_time() - self._cpu_before, now[0] - self._asking[0])
        if reading.start is not None:
            reading.pauses += ((self._asking, now),)
        else:
            # Lightning reads one batch ahead in a loader without a length, so a first step follows two waits.
            reading.asked, reading.received = reading.asked or self._asking, now

    def transferred(self) -> None:
        self.reading.transferred = perf_counter(), self.clock and self.clock.mark()

    def start(self) -> None:
        self.reading.start = perf_counter(), self.clock and self.clock.mark()

    def computed(self) -> None:
        self.reading.computed = perf_counter(), self.clock and self.clock.mark()

    def end(self) -> None:
        if self.reading.end is None:
            self.reading.end = perf_counter(), self.clock and self.clock.mark()
