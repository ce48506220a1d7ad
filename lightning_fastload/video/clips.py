"""Which frames of a video make a clip."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.video.decoding.clock import Clock

Frames = NDArray[np.int64]


@dataclass(frozen=True)
class Clips:
    """The methods take a video's length in frames, and return one row of frame numbers per clip.

    With `fps` they need the video's clock too.
    """

    frames: int
    stride: int
    eval_clips: int
    sampling: str = "stride"
    fps: float | None = None

    def random(self, length: int, keys: Keys, clock: Clock | None = None) -> Frames:
        if self.sampling == "segments":
            edges = np.arange(self.frames + 1) * length // self.frames
            return edges[:-1] + (uniforms(keys, "segments", self.frames) * np.diff(edges)).astype(np.int64)
        shares = uniforms(keys, "clip", 1)[:, 0]
        if self.fps is None or clock is None:
            return self._beginning_at((shares * (self._last_start(length) + 1)).astype(np.int64), length)
        last = clock.last_start((self.frames - 1) / self.fps)
        return self._in_time(np.minimum(clock.shown_between(shares, last + 1), last), clock, self.fps)

    def spaced(self, length: int, places: NDArray[np.int64], clock: Clock | None = None) -> Frames:
        """Those of the `eval_clips` clips that `places` names. They reach from end to end; a single one is central."""
        count, gaps = self.eval_clips, self.eval_clips - 1
        if self.sampling == "segments":
            # Each part is divided among the clips, which take the middle of their shares.
            halves = 2 * (count * np.arange(self.frames) + places[:, None]) + 1
            return halves * length // (2 * count * self.frames)
        if self.fps is None or clock is None:
            room = self._last_start(length)
            starts = (2 * places * room + gaps) // (2 * gaps) if gaps else np.full(len(places), room // 2)
            return self._beginning_at(starts, length)
        shares = places / gaps if gaps else np.full(len(places), 0.5)
        last = clock.last_start((self.frames - 1) / self.fps)
        return self._in_time(clock.shown_between(shares, last), clock, self.fps)

    def _last_start(self, length: int) -> int:
        return max(0, length - 1 - (self.frames - 1) * self.stride)

    def _beginning_at(self, starts: Frames, length: int) -> Frames:
        return np.minimum(starts[:, None] + min(self.stride, length) * np.arange(self.frames), length - 1)

    def _in_time(self, starts: Frames, clock: Clock, fps: float) -> Frames:
        return clock.shown_at(clock.times[starts, None] + np.arange(self.frames) / fps)
