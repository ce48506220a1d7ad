"""Taking the times of one turn of a loop."""

from time import perf_counter, thread_time
from typing import Any

import torch

from lightning_fastload.core.spans import CopySpan
from lightning_fastload.monitor.cuda import CudaClock, Marks
from lightning_fastload.monitor.timeline import Moments

# A host time, and on CUDA the mark that was queued with it.
_Stamp = tuple[float, Any]


class Stopwatch:
    """Is told of each point of a turn as the loop passes it. Points that a loop skips take no time."""

    def __init__(self, device: torch.device) -> None:
        self.clock = CudaClock(device) if device.type == "cuda" else None
        self._asking: _Stamp = (0.0, None)
        self._cpu_before = 0.0
        self.reset()

    def reset(self) -> None:
        self.wait_cpu_s = 0.0
        self.copies: list[tuple[CopySpan, bool]] = []
        self._asked: _Stamp | None = None
        self._received: _Stamp | None = None
        self._transferred: _Stamp | None = None
        self._start: _Stamp | None = None
        self._computed: _Stamp | None = None
        self._end: _Stamp | None = None
        self._pauses: list[tuple[_Stamp, _Stamp]] = []

    @property
    def ended(self) -> bool:
        return self._end is not None

    @property
    def has_batch(self) -> bool:
        return self._received is not None

    @property
    def awaits_transfer(self) -> bool:
        return self._received is not None and self._transferred is None and self._start is None

    def ask(self) -> None:
        self._asking = self.stamp()
        self._cpu_before = thread_time()

    def receive(self) -> None:
        self.wait_cpu_s += thread_time() - self._cpu_before
        if self._start is not None:
            self._pauses.append((self._asking, self.stamp()))
        else:
            # Lightning reads one batch ahead in a loader without a length, so a first step follows two waits.
            self._asked, self._received = self._asked or self._asking, self.stamp()

    def transferred(self) -> None:
        self._transferred = self.stamp()

    def start(self) -> None:
        self._start = self.stamp()

    def computed(self) -> None:
        self._computed = self.stamp()

    def end(self) -> None:
        self._end = self._end or self.stamp()

    def stamp(self) -> _Stamp:
        return perf_counter(), self.clock and self.clock.mark()

    def read(self) -> tuple[Moments, Marks | None]:
        end = self._end or self.stamp()
        start = self._start or end
        transferred = self._transferred or self._received or start
        received = self._received or transferred
        asked, computed = self._asked or received, self._computed or end
        pauses = [(first[0], last[0]) for first, last in self._pauses] if self._pauses else ()
        host = Moments(asked[0], received[0], transferred[0], start[0], computed[0], end[0], pauses)
        if self.clock is None:
            return host, None
        marks = [mark for _, mark in (asked, received, transferred, start, computed, end)]
        return host, Marks(marks, [(first[1], last[1]) for first, last in self._pauses], self.copies)
