"""What the `cpu` backend's workers do: from a planned batch to clips in the batch's buffer."""

from collections.abc import Iterator

import numpy as np

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.backends.cpu_renderer import Renderer
from lightning_fastload.image.decoding.crop import upright
from lightning_fastload.image.erase_mix import erase, mix_arrays, noise_table
from lightning_fastload.runtime.job import Job
from lightning_fastload.video.decoding.colour import Converter
from lightning_fastload.video.decoding.frames import decode_frames
from lightning_fastload.video.read import ClipReader, ClipReading, Excerpt
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.kernels.numba import ops as ops_compiled
from lightning_fastload.vision.kernels.numba.resize import Pixels, resize
from lightning_fastload.vision.kernels.numba.store import copy_pixels, store_interleaved, store_planar


class ClipRenderer(Renderer):
    """Produces a batch's pixels, indexed as (N, T, H, W, 3), and its `ClipReading`."""

    task: VideoTask

    def describe(self, sample_id: int) -> str:
        return self.task.describe(sample_id)

    @property
    def sample_bytes(self) -> int:
        return super().sample_bytes * self.task.clips.frames

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[np.ndarray, ClipReading]:
        recipe, reader = self.task.recipe, ClipReader(self.task, planned, job)
        length, (height, width), draws = self.task.clips.frames, recipe.shape, reader.reading.draws
        # Laid out like an image of all its frames, one below the other, a clip is stored in one call.
        shape = (3, length * height, width) if self._planar else (length * height, width, 3)
        batch = job.empty((len(planned), *shape), np.float32 if self._normalises else np.uint8)
        store = store_planar if self._planar else store_interleaved
        converter = Converter()

        def render(first_row: int, excerpt: Excerpt) -> None:
            clips = np.empty((len(excerpt.frames), length, height, width, 3), np.uint8)
            steps = [] if draws.ops is None else draws.ops.of_sample(first_row)
            for index, cropped in _cropped_frames(excerpt, converter):
                job.lap("decode")
                pixels, mirrored = upright(cropped, excerpt.crop, recipe)
                if steps:
                    pixels, mirrored = copy_pixels(pixels, mirrored), False
                for step in steps:
                    pixels = ops_compiled.apply_op(pixels, *step, recipe.mean_colour)
                clips[excerpt.frames == index] = pixels
                job.lap("augment")
            job.lap("decode")
            clips.flags.writeable = False  # The type of array that images have, so one compiled version.
            for row, clip in enumerate(clips, first_row):
                store(clip.reshape(-1, width, 3), mirrored, self._scale, self._shift, batch[row])
            job.lap("augment")

        reader.read(render)
        tall = np.moveaxis(batch, 1, 3) if self._planar else batch
        clips = tall[: len(reader.reading)].reshape(-1, length, height, width, 3)
        if self._normalises:
            for time in range(length if draws.erasures else 0):
                erase(np.moveaxis(clips[:, time], 3, 1), draws.erasures, recipe.re_mode, noise_table(recipe.shape))
            if draws.mix is not None:
                mix_arrays(np.moveaxis(clips, 4, 1), draws.mix)
            job.lap("augment")
        return clips, reader.reading


def _cropped_frames(excerpt: Excerpt, converter: Converter) -> Iterator[tuple[int, Pixels]]:
    """Each frame that a clip needs, with its number: cropped and resized, but not yet flipped or turned."""
    track, timeline, frames, crop = excerpt
    for index, frame in decode_frames(track, timeline, np.unique(frames).tolist()):
        pixels = converter.to_rgb(frame, timeline.traits.stored_size, crop.window)
        yield index, resize(pixels, crop.region, crop.size, crop.bicubic)
