"""What the workers do for a backend that decodes elsewhere: cut out each clip's packets, and pack them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.runtime.job import Job
from lightning_fastload.video.decoding.cut import Cut, cut_clip
from lightning_fastload.video.decoding.stills import Stills
from lightning_fastload.video.read import Excerpt, read_clips
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.backends.packed import Packed
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.rows import Rows

SOURCES = "sources"
"""A column of the batch: where each row lies among the crops of the decoded clips."""


class PackedClips(NamedTuple):
    cuts: Packed
    """One small video file per clip, or else a picture per frame, and their geometries."""
    videos: list[int]
    """Each file's."""
    frames: NDArray[np.int32]
    """Each clip's frames, numbered within its cut."""
    colour_matrices: list[int]


class _Piece(NamedTuple):
    """A file for the decoder."""

    cut: Cut
    geometries: list[Geometry]
    colour_matrix: int
    decoded_bytes: int


class ClipPacker:
    """`rejected` has the reason for each video that the backend's decoder has failed on."""

    def __init__(self, task: VideoTask, rejected: Mapping[int, str] | None = None) -> None:
        self._task = task
        self._rejected = rejected

    def describe(self, sample_id: int) -> str:
        return self._task.describe(sample_id)

    def produce(self, planned: PlannedBatch, job: Job) -> PackedClips:
        rows, crops = Rows(self._task, planned, job), self._task.crops
        # By the first row, which a substitute takes over from a video that turns out bad.
        excerpts: dict[int, tuple[list[_Piece], int, list[tuple[int, int]]]] = {}

        def render(row: int, excerpt: Excerpt) -> None:
            footage, clips, shown, _, geometries = excerpt
            if isinstance(footage, Stills):
                cuts = [Cut(_as_file(footage.images[frame]), []) for frame in clips.ravel().tolist()]
            else:
                cuts = [cut_clip(*footage, frames) for frames in clips]
            matrix = footage.traits.colour_matrix
            size = 3 * math.prod(footage.traits.stored_size) * clips.size // len(cuts)
            excerpts[row] = [_Piece(cut, geometries, matrix, size) for cut in cuts], len(clips), shown

        read_clips(self._task, rows, render, self._rejected)
        excerpts.pop(len(rows.info), None)
        pieces, videos, sources, decoded = list[_Piece](), list[int](), list[int](), 0
        for row, (own, clips, shown) in excerpts.items():
            pieces += own
            videos += [rows.info.ids[row]] * len(own)
            sources += [(decoded + clip) * crops + crop for clip, crop in shown]
            decoded += clips
        if crops > 1:
            rows.info.columns[SOURCES] = sources
        cuts, geometries, colour_matrices, sizes = zip(*pieces, strict=True)
        packed = Packed.of([cut.data for cut in cuts], geometries, list(sizes), rows.info, job)
        return PackedClips(packed, videos, np.array([cut.frames for cut in cuts], np.int32), list(colour_matrices))


def _as_file(image: EncodedImage) -> bytes:
    """Only ordinary JPEGs give the same pixels in every decoder."""
    if image.jpeg is not None:
        return image.data
    return b"P6\n%d %d\n255\n" % image.stored_size + image.stored_array().tobytes()
