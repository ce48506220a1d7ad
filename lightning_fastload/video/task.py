"""What a video backend is asked to load."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.video.clips import Clips
from lightning_fastload.video.decoding.timeline import Timelines
from lightning_fastload.vision.task import VisionTask


class Probed(NamedTuple):
    """What probing a split gave."""

    timelines: Timelines
    readable: NDArray[np.int64]
    unreadable: dict[int, str]
    """The reason, by video."""
    pins: NDArray[np.int64]
    """Of the files as they were probed."""


@dataclass(frozen=True, eq=False, kw_only=True)
class VideoTask(VisionTask):
    """In training a sample is a video. In evaluation it is one clip of a readable video."""

    noun = "video"

    clips: Clips
    probed: Probed

    def __len__(self) -> int:
        return len(self.split) if self.training else len(self.probed.readable) * self.clips.eval_clips

    @property
    def frames(self) -> int:
        return self.clips.frames

    def videos_of(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        return samples if self.training else self.probed.readable[samples // self.clips.eval_clips]

    def describe(self, sample_id: int) -> str:
        return self.split.files.path(int(self.videos_of(np.array([sample_id]))[0]))
