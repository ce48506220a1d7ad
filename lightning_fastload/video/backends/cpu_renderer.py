"""What the `cpu` backend's workers do: from a planned batch to clips in the batch's buffers."""

from typing import Any

import numpy as np

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.runtime.job import Job
from lightning_fastload.video.decoding.colour import Converter
from lightning_fastload.video.decoding.frames import decode_frames
from lightning_fastload.video.read import Excerpt, read_clips
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.backends.canvas import layout_of
from lightning_fastload.vision.geometry import window_around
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

        def render(first_row: int, excerpt: Excerpt) -> None:
            track, timeline, frames, cues, geometries = excerpt
            edits = [canvas.edits(first_row, cue) for canvas, cue in zip(canvases, cues, strict=True)]
            x, y, *_ = window = window_around(geometries)
            clips: dict[int, np.ndarray] = {}
            for index, frame in decode_frames(track, timeline, np.unique(frames).tolist()):
                decoded = converter.to_rgb(frame, timeline.traits.stored_size, window)
                for view, (steps, geometry) in enumerate(zip(self._task.views, geometries, strict=True)):
                    left, top, right, bottom = geometry.window
                    own = decoded[top - y : bottom - y, left - x : right - x]
                    pixels = framed(own, geometry.region, geometry, steps.first.padding)
                    job.lap("decode")
                    pixels = edited(pixels, edits[view])
                    if view not in clips:
                        clips[view] = np.empty((*frames.shape, *pixels.shape), np.uint8)
                    clips[view][frames == index] = pixels
                    job.lap("augment")
            job.lap("decode")
            for view, canvas in enumerate(canvases):
                for row, clip in enumerate(clips[view], first_row):
                    canvas.store(row, clip)
            job.lap("augment")

        read_clips(self._task, rows, render)
        pixels = [canvas.finish() for canvas in canvases]
        job.lap("augment")
        return pixels, rows.info
