"""What the workers do for a backend that decodes elsewhere: cut out each clip's packets, and pack them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.runtime.job import Job
from lightning_fastload.video.decoding.cut import Cut, cut_clip
from lightning_fastload.video.read import Excerpt, read_clips
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.backends.packed import Packed
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.rows import Rows


class PackedClips(NamedTuple):
    cuts: Packed
    """One small video file per clip, and its geometries."""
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
        rows = Rows(self._task, planned, job)
        cuts: list[Cut] = []
        geometries: list[list[Geometry]] = []
        colour_matrices: list[int] = []
        sizes: list[int] = []

        def render(row: int, excerpt: Excerpt) -> None:
            track, timeline, clips, _, views = excerpt
            cuts.extend([cut_clip(track, timeline, frames) for frames in clips])
            geometries.extend([views] * len(clips))
            sizes.extend([3 * clips.shape[1] * math.prod(timeline.traits.stored_size)] * len(clips))
            colour_matrices.extend([timeline.traits.colour_matrix] * len(clips))

        read_clips(self._task, rows, render, self._rejected)
        packed = Packed.of([cut.data for cut in cuts], geometries, sizes, rows.info, job)
        return PackedClips(packed, np.array([cut.frames for cut in cuts], np.int32), colour_matrices)
