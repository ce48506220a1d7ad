"""What the `cpu` backend's workers do: from a planned batch to pixels in the batch's buffer."""

import numpy as np

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.decoding.crop import decode_crop, decode_window, upright
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.erase_mix import erase, mix_arrays, noise_table
from lightning_fastload.image.read import ImageProducer, Reading
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.geometry import Crop
from lightning_fastload.vision.kernels.numba import ops as ops_compiled
from lightning_fastload.vision.kernels.numba.resize import resize_into
from lightning_fastload.vision.kernels.numba.store import copy_pixels, store_interleaved, store_planar


class Renderer(ImageProducer):
    """Produces a batch's pixels, indexed as (N, H, W, 3), and its `Reading`.

    Args:
        complete: Also normalise, erase and mix, in the recipe's memory layout. Otherwise the pixels stay uint8, which
            is a quarter of the bytes to copy to a device.
    """

    caches_crops = True

    def __init__(self, task: ImageTask, complete: bool) -> None:
        super().__init__(task)
        recipe = task.recipe
        self._normalises = complete and recipe.dtype != "uint8"
        self._planar = complete and not recipe.channels_last
        std, mean = np.array(recipe.std), np.array(recipe.mean)
        scale, shift = (1 / (255 * std), -mean / std) if self._normalises else (np.ones(3), np.zeros(3))
        self._scale, self._shift = scale.astype(np.float32), shift.astype(np.float32)
        spread = np.repeat if self._planar else np.tile
        self._per_column = spread(self._scale, recipe.shape[1]), spread(self._shift, recipe.shape[1])

    @property
    def sample_bytes(self) -> int:
        height, width = self.task.recipe.shape
        return height * width * (12 if self._normalises else 3)

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[np.ndarray, Reading]:
        recipe, reading = self.task.recipe, Reading(self.task, planned)
        shape = (3, *recipe.shape) if self._planar else (*recipe.shape, 3)
        batch = job.empty((len(planned), *shape), np.float32 if self._normalises else np.uint8)
        store = store_planar if self._planar else store_interleaved
        ops, size = reading.draws.ops, recipe.shape[::-1]

        def render(row: int, image: EncodedImage, crop: Crop) -> None:
            crop = crop.as_stored(image.orientation, image.stored_size)
            steps = [] if ops is None else ops.of_sample(row)
            if not (steps or crop.flip_y or crop.transpose or self.images.are_cropped) and crop.size == size:
                target = batch[row] if self._planar else batch[row].reshape(1, size[1], -1)
                resize_into(*decode_window(image, crop), crop.bicubic, target, crop.flip_x, self._per_column)
                job.lap("decode")
                return
            pixels, mirrored = upright(decode_crop(image, crop), crop, recipe)
            job.lap("decode")
            if steps:
                pixels, mirrored = copy_pixels(pixels, mirrored), False
                for step in steps:
                    pixels = ops_compiled.apply_op(pixels, *step, recipe.mean_colour)
            pixels.flags.writeable = False  # One type of array, so one compiled version.
            store(pixels, mirrored, self._scale, self._shift, batch[row])
            job.lap("augment")

        self.read(planned, job, reading, render)
        images = batch[: len(reading)].transpose(0, 2, 3, 1) if self._planar else batch[: len(reading)]
        if self._normalises:
            if reading.draws.erasures:
                erase(images.transpose(0, 3, 1, 2), reading.draws.erasures, recipe.re_mode, noise_table(recipe.shape))
            if reading.draws.mix is not None:
                mix_arrays(images.transpose(0, 3, 1, 2), reading.draws.mix)
            job.lap("augment")
        return images, reading
