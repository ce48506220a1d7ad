"""When a video's frames are on display."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_TICKS_PER_S = 1_000_000
# Matroska and FLV round timestamps to milliseconds.
_MOST_SLACK_S = 1e-3
_MOST_REORDERED = 32
_LONGEST_STEP_S = 1e6


class Clock(NamedTuple):
    times: NDArray[np.float64]
    """The second at which each frame appears, and then that at which the last one ends. A video begins at 0."""

    @classmethod
    def of(cls, shown: Sequence[int | None], decoded: Sequence[int | None], tick_s: float, rate: float) -> "Clock":
        """From the two timestamps of each frame's packet, in the order of display.

        Where they are missing or jump back, as in joined files, a frame lasts as long as most do, or 1 / `rate`.
        """
        stamps = np.array(decoded if None in shown and None not in decoded else shown, np.float64) * tick_s
        order = stamps.argsort(kind="stable")
        if np.abs(order - np.arange(len(order))).max() <= _MOST_REORDERED and (np.diff(stamps[order]) > 0).all():
            stamps = stamps[order]  # AVI stamps its packets in the order of storage.
        steps = np.append(np.diff(stamps), np.nan)
        usable = (steps > 0) & (steps < _LONGEST_STEP_S)
        steps[~usable] = np.median(steps[usable]) if usable.any() else 1 / rate
        return cls(np.append(0, steps.cumsum()))

    @classmethod
    def unpack(cls, record: bytes) -> "Clock":
        return cls(np.frombuffer(zlib.decompress(record), "<i8").cumsum() / _TICKS_PER_S)

    def pack(self) -> bytes:
        return zlib.compress(np.diff(np.rint(self.times * _TICKS_PER_S), prepend=0).astype("<i8").tobytes())

    @property
    def frames(self) -> int:
        return len(self.times) - 1

    @property
    def end(self) -> float:
        return float(self.times[-1])

    @property
    def slack(self) -> float:
        """A frame that is stamped this much after a moment is taken to be on time."""
        return min(_MOST_SLACK_S, (self.end - self.times[0]) / self.frames / 4)

    def shown_at(self, moments: Any) -> NDArray[np.int64]:
        """The last frame stays on display."""
        return np.maximum(self.times[:-1].searchsorted(moments + self.slack, "right") - 1, 0)

    def shown_between(self, shares: NDArray[np.float64], frame: int) -> NDArray[np.int64]:
        """At shares of the time from the first frame's appearance to another's."""
        return self.shown_at(self.times[0] + shares * (self.times[frame] - self.times[0]))

    def last_start(self, seconds: float) -> int:
        """The last frame after whose appearance the video lasts longer than this, or else the first."""
        return max(0, int(self.times[:-1].searchsorted(self.end - seconds - self.slack)) - 1)

    def segment(self, start: float, end: float) -> tuple[int, "Clock"]:
        """The first of the frames that are on display from `start` until before `end`, and their clock."""
        first = int(self.shown_at(start))
        stop = max(first + 1, int(self.times[:-1].searchsorted(end - self.slack)))
        times = self.times[first : stop + 1].copy()
        times[0] = max(times[0], start)
        times[-1] = max(times[0], min(times[-1], end))
        return first, Clock(times)

    def fault_of(self, start: float, end: float) -> str | None:
        """Why there is no such segment."""
        if start < 0:
            return "the segment begins before the video does"
        if end <= start:
            return "the segment is empty"
        if start + self.slack >= self.end:
            return f"the segment lies past the video's end at {self.end:.6g} s. Times are in seconds"
        return None
