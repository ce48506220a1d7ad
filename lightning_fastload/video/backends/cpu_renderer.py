"""What the `cpu` backend's workers do: from a planned batch to clips in the batch's buffer."""

import numpy as np

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.runtime.job import Job
from lightning_fastload.video.decoding.colour import Converter
from lightning_fastload.video.decoding.frames import decode_frames
from lightning_fastload.video.read import Excerpt, read_clips
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.kernels.numba.canvas import Canvas, Layout
from lightning_fastload.vision.kernels.numba.resize import resize
from lightning_fastload.vision.rows import BatchInfo, Rows


class ClipRenderer:
    def __init__(self, task: VideoTask, complete: bool) -> None:
        self._task = task
        self.layout = Layout(task.steps, complete, (task.clips.frames,))

    def describe(self, sample_id: int) -> str:
        return self._task.describe(sample_id)

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[np.ndarray, BatchInfo]:
        rows, converter = Rows(self._task, planned, job), Converter()
        canvas = Canvas(self.layout, rows.info.draws, len(planned), job)

        def render(first_row: int, excerpt: Excerpt) -> None:
            (track, timeline, frames, geometry), edits = excerpt, canvas.edits(first_row)
            clips = np.empty((len(frames), *self.layout.shape, 3), np.uint8)
            for index, frame in decode_frames(track, timeline, np.unique(frames).tolist()):
                window = converter.to_rgb(frame, timeline.traits.stored_size, geometry.window)
                pixels = resize(window, geometry.region, geometry.size, geometry.bicubic)
                job.lap("decode")
                clips[frames == index], mirrored = canvas.edited(pixels, geometry, edits)
                job.lap("augment")
            job.lap("decode")
            for row, clip in enumerate(clips, first_row):
                canvas.store(row, clip, mirrored)
            job.lap("augment")

        read_clips(self._task, rows, render)
        pixels, rows.info.done = canvas.finish(len(rows.info))
        job.lap("augment")
        return pixels, rows.info
