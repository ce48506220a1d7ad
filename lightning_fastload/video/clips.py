"""Which frames of a video make a clip."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys, uniforms


@dataclass(frozen=True)
class Clips:
    """The methods take a video's length in frames, and return one row of frame numbers per clip."""

    frames: int
    stride: int
    eval_clips: int

    def random(self, length: int, keys: Keys) -> NDArray[np.int64]:
        starts = uniforms(keys, "clip", 1)[:, 0] * (self._last_start(length) + 1)
        return self._beginning_at(starts.astype(np.int64), length)

    def spaced(self, length: int, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """Those of the `eval_clips` clips that `places` names. They reach from end to end; a single one is central."""
        room, gaps = self._last_start(length), self.eval_clips - 1
        starts = (2 * places * room + gaps) // (2 * gaps) if gaps else np.full(len(places), room // 2)
        return self._beginning_at(starts, length)

    def _last_start(self, length: int) -> int:
        return max(0, length - 1 - (self.frames - 1) * self.stride)

    def _beginning_at(self, starts: NDArray[np.int64], length: int) -> NDArray[np.int64]:
        return np.minimum(starts[:, None] + min(self.stride, length) * np.arange(self.frames), length - 1)
