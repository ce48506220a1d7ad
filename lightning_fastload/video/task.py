"""What a video backend is asked to load."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.sources.videos import ListedVideos
from lightning_fastload.video.clips import Clips
from lightning_fastload.video.crops import three_crops
from lightning_fastload.video.decoding.clock import Clock
from lightning_fastload.video.decoding.timeline import Timelines, Traits
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask


class Probed(NamedTuple):
    """What probing a split gave. A *video* is one of the split's rows, and several may be segments of one file."""

    timelines: Timelines
    """By file, as are `clocks` and `pins`."""
    clocks: Timelines | None
    """None unless times are needed."""
    pins: NDArray[np.int64]
    """Of the files as they were probed."""
    at: float
    """When that began."""
    file_of: NDArray[np.int64]
    readable: NDArray[np.int64]
    unreadable: dict[int, str]
    """The reason, by video."""
    listed: ListedVideos | None = None

    def record(self, video: int) -> bytes:
        return self.timelines.record(self.file_of[video])

    def traits(self, video: int) -> Traits:
        return Traits.unpack(self.record(video))

    def stretch(self, video: int) -> tuple[int, int, Clock | None]:
        """The first of the frames that a video's clips come from, their number and their clock."""
        if self.clocks is None:
            return 0, self.traits(video).frames, None
        first, clock = 0, Clock.unpack(self.clocks.record(self.file_of[video]))
        if self.listed is not None and self.listed.times is not None:
            first, clock = clock.segment(*self.listed.times[video])
        return first, clock.frames, clock

    def error(self, video: int, path: str, reason: str) -> BadFileError:
        """It names the video's row too. A skip is counted by its path, so each segment has one of its own."""
        if self.listed is None:
            return BadFileError(path, reason)
        return BadFileError(self.listed.name(video), reason + self.listed.place(video))


@dataclass(frozen=True, eq=False, kw_only=True)
class VideoTask(VisionTask):
    """In training a sample is a video. In evaluation it is one crop of one clip of a readable video."""

    noun = "video"

    clips: Clips
    probed: Probed
    crops: int = 1

    def __len__(self) -> int:
        return len(self.split) if self.training else len(self.probed.readable) * self.clips.eval_clips * self.crops

    @cached_property
    def framings(self) -> tuple[Steps, ...]:
        """All that is made of one decoded clip: each crop of the first view, then each of the second, and so on."""
        return self.views if self.crops == 1 else tuple(each for steps in self.views for each in three_crops(steps))

    @property
    def frames(self) -> int:
        return self.clips.frames

    def videos_of(self, samples: NDArray[np.int64]) -> NDArray[np.int64]:
        return samples if self.training else self.probed.readable[samples // (self.clips.eval_clips * self.crops)]

    def describe(self, sample_id: int) -> str:
        return self.split.files.path(int(self.videos_of(np.array([sample_id]))[0]))
