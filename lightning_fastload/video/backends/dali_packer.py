"""What the workers do for a backend that decodes elsewhere: cut out each clip's packets, and pack them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.backends.packer import Packed
from lightning_fastload.runtime.job import Job
from lightning_fastload.video.decoding.cut import Cut, cut_clip
from lightning_fastload.video.read import ClipReader, Excerpt
from lightning_fastload.video.task import VideoTask


class PackedClips(NamedTuple):
    cuts: Packed
    """One small video file per clip, and its crop."""
    frames: NDArray[np.int32]
    """Each clip's frames, numbered within its cut."""
    colour_matrices: list[int]


class ClipPacker:
    """`rejected` has the reason for each video that the backend's decoder has failed on."""

    def __init__(self, task: VideoTask, rejected: Mapping[int, str] | None = None) -> None:
        self._task = task
        self._rejected = rejected

    def describe(self, sample_id: int) -> str:
        return self._task.describe(sample_id)

    def produce(self, planned: PlannedBatch, job: Job) -> PackedClips:
        reader = ClipReader(self._task, planned, job, self._rejected)
        cuts: list[Cut] = []
        crops: list[tuple[float, ...]] = []
        colour_matrices: list[int] = []

        def render(row: int, excerpt: Excerpt) -> None:
            track, timeline, clips, crop = excerpt
            cuts.extend([cut_clip(track, timeline, frames) for frames in clips])
            crops.extend([(*crop.window, *crop.region, *crop.size, *crop[3:7], *crop.offset)] * len(clips))
            colour_matrices.extend([timeline.traits.colour_matrix] * len(clips))

        reader.read(render)
        ends = np.cumsum([len(cut.data) for cut in cuts]).tolist()
        packed = Packed(job.empty((ends[-1],), np.uint8), ends, np.array(crops, np.float32), reader.reading)
        for target, cut in zip(packed.files(), cuts, strict=True):
            target[:] = np.frombuffer(cut.data, np.uint8)
        job.lap("read")
        return PackedClips(packed, np.array([cut.frames for cut in cuts], np.int32), colour_matrices)
