"""What the `cpu` backend's workers do: from a planned batch to clips in the batch's buffers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.image.decoding.crop import decode_windows
from lightning_fastload.runtime.job import Job
from lightning_fastload.video.decoding.colour import Converter
from lightning_fastload.video.decoding.frames import decode_frames
from lightning_fastload.video.decoding.stills import Stills
from lightning_fastload.video.read import Excerpt, Film, read_clips
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.backends.canvas import layout_of
from lightning_fastload.vision.geometry import Geometry, window_around
from lightning_fastload.vision.kernels.numba.resize import Pixels, Region
from lightning_fastload.vision.kernels.numba.steps import edited, framed
from lightning_fastload.vision.rows import BatchInfo, Rows


class ClipRenderer:
    def __init__(self, task: VideoTask, complete: bool) -> None:
        self._task, self.user_objects = task, task.user_objects
        self.layouts = [layout_of(steps, complete, (task.clips.frames,)) for steps in task.views]

    def describe(self, sample_id: int) -> str:
        return self._task.describe(sample_id)

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[list[Any], BatchInfo]:
        rows, converter = Rows(self._task, planned, job), Converter()
        canvases = [layout.canvas(rows, view) for view, layout in enumerate(self.layouts)]
        crops = self._task.crops

        def render(first_row: int, excerpt: Excerpt) -> None:
            footage, frames, shown, cues, geometries = excerpt
            row_of = {crop: row for row, (_, crop) in enumerate(shown, first_row)}
            edits = [canvases[at // crops].edits(row_of.get(at % crops, first_row), cue) for at, cue in enumerate(cues)]
            clips: dict[int, np.ndarray] = {}
            for index, windows in _windows(footage, np.unique(frames).tolist(), geometries, converter):
                for at, (steps, geometry) in enumerate(zip(self._task.framings, geometries, strict=True)):
                    pixels = framed(*windows[at], geometry, steps.first.padding)
                    job.lap("decode")
                    pixels = edited(pixels, edits[at])
                    if at not in clips:
                        clips[at] = np.empty((*frames.shape, *pixels.shape), np.uint8)
                    clips[at][frames == index] = pixels
                    job.lap("augment")
            job.lap("decode")
            for view, canvas in enumerate(canvases):
                for row, (clip, crop) in enumerate(shown, first_row):
                    canvas.store(row, clips[view * crops + crop][clip])
            job.lap("augment")

        read_clips(self._task, rows, render)
        pixels = [canvas.finish() for canvas in canvases]
        job.lap("augment")
        return pixels, rows.info


def _windows(
    footage: Film | Stills, frames: list[int], geometries: list[Geometry], converter: Converter
) -> Iterator[tuple[int, list[tuple[Pixels, Region]]]]:
    """For each frame, the pixels that each geometry reads, and its region in them."""
    if isinstance(footage, Stills):
        yield from ((index, decode_windows(footage.images[index], geometries)) for index in frames)
        return
    x, y, *_ = window = window_around(geometries)
    parts = [np.s_[top - y : bottom - y, left - x : right - x] for (left, top, right, bottom), *_ in geometries]
    for index, frame in decode_frames(*footage, frames):
        decoded = converter.to_rgb(frame, footage.traits.stored_size, window)
        yield index, [(decoded[part], geometry.region) for part, geometry in zip(parts, geometries, strict=True)]
