"""A batch's buffer while the tuned CPU path fills it, with images or with clips."""

import math
from typing import Any

import numpy as np

from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.kernels.numba.resize import Pixels, Region, resize_into
from lightning_fastload.vision.kernels.numba.steps import BATCH_KERNELS, FRAME_KERNELS, Edit
from lightning_fastload.vision.kernels.numba.store import copy_pixels, store_interleaved, store_planar
from lightning_fastload.vision.steps.base import Steps
from lightning_fastload.vision.steps.conversions import Normalise

_UNCHANGED = np.array([[1, 1, 1], [0, 0, 0]], np.float32)


class Layout:
    """Which steps run where, and how their result lies in the buffer.

    Args:
        complete: Do as many steps as there are kernels for, in the final memory layout. Otherwise the pixels stay
            uint8, which is a quarter of the bytes to copy to a device.
        frames: `(T,)` for clips.
    """

    def __init__(self, steps: Steps, complete: bool, frames: tuple[int, ...] = ()) -> None:
        self.steps = steps
        self.per_frame = steps.run_from(len(steps.geometric), FRAME_KERNELS)
        following: Any = steps.steps[self.per_frame.stop]
        normalises = complete and isinstance(following, Normalise)
        self.per_batch = steps.run_from(self.per_frame.stop + normalises, BATCH_KERNELS if complete else ())
        self.shape = (*frames, *steps.shape)
        self.dtype = np.dtype(np.float32 if normalises else np.uint8)
        self.planar = complete and not steps.channels_last
        both: np.ndarray = following.scale_and_shift() if normalises else _UNCHANGED
        self.scale, self.shift = both[0], both[1]
        spread = np.repeat if self.planar else np.tile
        self.per_column = spread(self.scale, steps.shape[1]), spread(self.shift, steps.shape[1])

    @property
    def sample_bytes(self) -> int:
        return 3 * math.prod(self.shape) * self.dtype.itemsize


class Canvas:
    """Takes each sample's pixels, resized but not yet flipped or turned, and runs the steps of a `Layout` on them."""

    def __init__(self, layout: Layout, draws: list[Any], rows: int, job: Job) -> None:
        self._layout, self._steps, self._draws = layout, layout.steps.steps, draws
        # Laid out like an image of all its frames, one below the other, a clip is stored in one call.
        tall = math.prod(layout.shape[:-1]), layout.shape[-1]
        self._batch = job.empty((rows, 3, *tall) if layout.planar else (rows, *tall, 3), layout.dtype)

    def edits(self, row: int) -> list[Edit]:
        """What each frame of a sample needs."""
        steps, draws = self._steps, self._draws
        return [
            edit for at in self._layout.per_frame for edit in FRAME_KERNELS[type(steps[at])](steps[at], draws[at], row)
        ]

    def is_filled_by(self, geometry: Geometry) -> bool:
        """Whether resizing and a horizontal flip are all that a geometry needs."""
        return not (geometry.flips[1] or geometry.transpose) and geometry.size[::-1] == self._layout.steps.shape

    def resize_into(self, row: int, pixels: Pixels, region: Region, geometry: Geometry) -> None:
        """Resize and store in one pass, for an image without edits whose geometry fills the canvas."""
        layout, target = self._layout, self._batch[row]
        target = target if layout.planar else target.reshape(1, len(target), -1)
        resize_into(pixels, region, geometry.bicubic, target, geometry.flips[0], layout.per_column)

    def edited(self, pixels: Pixels, geometry: Geometry, edits: list[Edit]) -> tuple[Pixels, bool]:
        """One frame, and whether `store` still has to mirror it, which costs nothing there."""
        mirrored = geometry.flips[0]
        if not self.is_filled_by(geometry):
            pixels, mirrored = placed(pixels, geometry, self._layout.steps), False
        if edits:
            pixels, mirrored = copy_pixels(pixels, mirrored), False
        for edit in edits:
            pixels = edit(pixels)
        return pixels, mirrored

    def store(self, row: int, pixels: Pixels, mirrored: bool) -> None:
        """Takes a contiguous image or clip."""
        layout, tall = self._layout, pixels.reshape(-1, *pixels.shape[-2:])
        tall.flags.writeable = False  # One type of array, so one compiled version.
        (store_planar if layout.planar else store_interleaved)(
            tall, mirrored, layout.scale, layout.shift, self._batch[row]
        )

    def finish(self, rows: int) -> tuple[np.ndarray, int]:
        """The first `rows` samples, and how many steps they have had."""
        layout, batch = self._layout, self._batch[:rows]
        pixels = (np.moveaxis(batch, 1, -1) if layout.planar else batch).reshape(rows, *layout.shape, 3)
        for at in layout.per_batch:
            pixels = BATCH_KERNELS[type(self._steps[at])](pixels, self._steps[at], self._draws[at])
        return pixels, layout.per_batch.stop


def turned(pixels: Pixels, geometry: Geometry) -> Pixels:
    flip_x, flip_y = geometry.flips
    pixels = pixels[:: -1 if flip_y else 1, :: -1 if flip_x else 1]
    return pixels.swapaxes(0, 1) if geometry.transpose else pixels


def placed(pixels: Pixels, geometry: Geometry, steps: Steps) -> Pixels:
    """What a geometry does after resizing."""
    pixels, frame, (x, y) = turned(pixels, geometry), np.empty((*steps.shape, 3), np.uint8), geometry.offset
    if pixels.shape != frame.shape and steps.padding is not None:
        frame[:] = steps.padding
    frame[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
    return frame
