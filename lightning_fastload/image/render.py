"""What the `cpu` backend's workers do: from a planned batch to pixels in the batch's buffer."""

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image import ops_compiled
from lightning_fastload.image.crops import Crop
from lightning_fastload.image.decode import Pixels, decode_crop
from lightning_fastload.image.encoded import EncodedImage
from lightning_fastload.image.erase_mix import erase, mix_arrays, noise_table
from lightning_fastload.image.read import ImageProducer, Reading
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.jit import kernel
from lightning_fastload.runtime.job import Job


class Renderer(ImageProducer):
    """Produces a batch's pixels, indexed as (N, H, W, 3), and its `Reading`.

    Args:
        complete: Also normalise, erase and mix, in the recipe's memory layout. Otherwise the pixels stay uint8, which
            is a quarter of the bytes to copy to a device.
    """

    def __init__(self, task: ImageTask, complete: bool) -> None:
        super().__init__(task)
        recipe = task.recipe
        self._normalises = complete and recipe.dtype != "uint8"
        self._planar = complete and not recipe.channels_last
        std, mean = np.array(recipe.std), np.array(recipe.mean)
        scale, shift = (1 / (255 * std), -mean / std) if self._normalises else (np.ones(3), np.zeros(3))
        self._scale, self._shift = scale.astype(np.float32), shift.astype(np.float32)

    @property
    def sample_bytes(self) -> int:
        height, width = self.task.recipe.shape
        return height * width * (12 if self._normalises else 3)

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[np.ndarray, Reading]:
        recipe, reading = self.task.recipe, Reading(self.task, planned)
        shape = (3, *recipe.shape) if self._planar else (*recipe.shape, 3)
        batch = job.empty((len(planned), *shape), np.float32 if self._normalises else np.uint8)
        store = _store_planar if self._planar else _store_interleaved
        ops = reading.draws.ops

        def render(row: int, image: EncodedImage, crop: Crop) -> None:
            crop = crop.as_stored(image.orientation, image.stored_size)
            pixels, mirrored = self._upright(decode_crop(image, crop), crop)
            job.lap("decode")
            if ops is not None and (steps := ops.of_sample(row)):
                pixels, mirrored = _copy(pixels, mirrored), False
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

    def _upright(self, pixels: Pixels, crop: Crop) -> tuple[Pixels, bool]:
        """Contiguous pixels of the output's size, and whether they still need the common horizontal flip."""
        recipe = self.task.recipe
        if not (crop.flip_y or crop.transpose) and pixels.shape[:2] == recipe.shape:
            return pixels, crop.flip_x
        pixels = pixels[:: -1 if crop.flip_y else 1, :: -1 if crop.flip_x else 1]
        if crop.transpose:
            pixels = pixels.swapaxes(0, 1)
        canvas = np.empty((*recipe.shape, 3), np.uint8)
        if pixels.shape != canvas.shape:
            canvas[:] = recipe.padding_colour
        x, y = crop.offset
        canvas[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
        return canvas, False


@kernel(inline="always")
def _mirror(row: Pixels, target: Pixels) -> None:
    last = len(row) - 3
    for x in range(len(row) // 3):
        for channel in range(3):
            target[3 * x + channel] = row[np.uint64(last - 3 * x + channel)]


@kernel
def _copy(pixels: Pixels, mirrored: bool) -> Pixels:
    copy = pixels.copy()
    if mirrored:
        for y in range(len(pixels)):
            _mirror(pixels[y].reshape(-1), copy[y].reshape(-1))
    return copy


@kernel(fastmath={"contract"})
def _store_planar(
    pixels: Pixels, mirrored: bool, scale: NDArray[np.float32], shift: NDArray[np.float32], target: np.ndarray
) -> None:
    height, width, _ = pixels.shape
    rows = pixels.reshape(height, -1)
    (red_scale, green_scale, blue_scale), (red_shift, green_shift, blue_shift) = scale, shift
    for y in range(height):
        row, red, green, blue = rows[y], target[0, y], target[1, y], target[2, y]
        # Two loops, because each must have a fixed direction to be vectorised.
        if mirrored:
            for x in range(width):
                at = np.uint64(width - 1 - x)
                red[at] = np.float32(row[3 * x]) * red_scale + red_shift
                green[at] = np.float32(row[3 * x + 1]) * green_scale + green_shift
                blue[at] = np.float32(row[3 * x + 2]) * blue_scale + blue_shift
        else:
            for x in range(width):
                red[x] = np.float32(row[3 * x]) * red_scale + red_shift
                green[x] = np.float32(row[3 * x + 1]) * green_scale + green_shift
                blue[x] = np.float32(row[3 * x + 2]) * blue_scale + blue_shift


@kernel(fastmath={"contract"})
def _store_interleaved(
    pixels: Pixels, mirrored: bool, scale: NDArray[np.float32], shift: NDArray[np.float32], target: np.ndarray
) -> None:
    height, width, _ = pixels.shape
    rows, targets = pixels.reshape(height, -1), target.reshape(height, -1)
    scales, shifts = scale[np.arange(3 * width) % 3], shift[np.arange(3 * width) % 3]
    row = np.empty(3 * width, np.uint8)
    for y in range(height):
        source, line = rows[y], targets[y]
        if mirrored:
            _mirror(source, row)
        else:
            for x in range(3 * width):
                row[x] = source[x]
        for x in range(3 * width):
            line[x] = np.float32(row[x]) * scales[x] + shifts[x]
