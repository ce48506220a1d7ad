"""One view of a batch while the tuned CPU path fills it, with images or with clips."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_fastload.vision.backends.ragged_canvas import RaggedLayout
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.kernels.numba.resize import Pixels, Region, resize_into
from lightning_fastload.vision.kernels.numba.steps import (
    BATCH_KERNELS,
    FRAME_KERNELS,
    Edit,
    edits_of,
    head_edits,
    padded_into,
)
from lightning_fastload.vision.kernels.numba.store import store_interleaved, store_planar
from lightning_fastload.vision.rows import Rows
from lightning_fastload.vision.steps.conversions import Normalise
from lightning_fastload.vision.steps.sequence import Cue, Steps

if TYPE_CHECKING:
    from lightning_fastload.vision.backends.foreign_canvas import ForeignLayout

_UNCHANGED = np.array([[1, 1, 1], [0, 0, 0]], np.float32)


def layout_of(steps: Steps, complete: bool, frames: tuple[int, ...] = ()) -> "Layout | RaggedLayout | ForeignLayout":
    if steps.foreign is None:
        return RaggedLayout(steps, complete) if steps.ragged else Layout(steps, complete, frames)
    from lightning_fastload.vision.backends.foreign_canvas import ForeignLayout  # It imports torch.

    return ForeignLayout(steps)


class Layout:
    """Which of a view's steps run where, and how their result lies in the buffer.

    Args:
        complete: Do as many steps as there are kernels for, in the final memory layout. Otherwise the pixels stay
            uint8, which is a quarter of the bytes to copy to a device.
        frames: `(T,)` for clips.
    """

    def __init__(self, steps: Steps, complete: bool, frames: tuple[int, ...] = ()) -> None:
        assert steps.shape is not None
        self.steps = steps
        self.per_frame = steps.run_from(steps.head, FRAME_KERNELS)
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
    def done(self) -> int:
        return self.per_batch.stop

    @property
    def sample_bytes(self) -> int:
        return 3 * math.prod(self.shape) * self.dtype.itemsize

    def canvas(self, rows: Rows, view: int) -> "Canvas":
        return Canvas(self, rows, view)


class Canvas:
    """Takes each sample's pixels, and runs the steps of a `Layout` on them."""

    def __init__(self, layout: Layout, rows: Rows, view: int) -> None:
        self._layout, self._info, self._view = layout, rows.info, view
        per_frame = slice(layout.per_frame.start, layout.per_frame.stop)
        self._per_frame = layout.steps.steps[per_frame], rows.info.draws[view][per_frame]
        # Laid out like an image of all its frames, one below the other, a clip is stored in one call.
        count, tall = len(rows.planned), (math.prod(layout.shape[:-1]), layout.shape[-1])
        self._batch = rows.job.empty((count, 3, *tall) if layout.planar else (count, *tall, 3), layout.dtype)

    def edits(self, row: int, cue: Cue) -> list[Edit]:
        """What each frame of a sample needs after its first geometry."""
        edits = head_edits(self._layout.steps, cue)
        return edits + edits_of(*self._per_frame, row) if self._layout.per_frame else edits

    def resized_into(self, row: int, pixels: Pixels, region: Region, geometry: Geometry) -> bool:
        """Resize and store an image without edits in one pass, if its geometry allows."""
        layout, target = self._layout, self._batch[row]
        if not geometry.fills_canvas:
            padding, normalisation = layout.steps.first.padding, (layout.scale, layout.shift)
            return layout.planar and padded_into(pixels, region, geometry, padding, normalisation, target)
        target = target if layout.planar else target.reshape(1, len(target), -1)
        resize_into(pixels, region, geometry.bicubic, target, geometry.flips[0], layout.per_column)
        return True

    def store(self, row: int, pixels: Pixels) -> None:
        """Takes a contiguous image or clip."""
        layout, tall = self._layout, pixels.reshape(-1, *pixels.shape[-2:])
        assert pixels.shape[:-1] == layout.shape
        tall.flags.writeable = False  # One type of array, so one compiled version.
        if layout.planar:
            store_planar(tall, layout.scale, layout.shift, self._batch[row])
        else:
            store_interleaved(tall, *layout.per_column, self._batch[row])

    def finish(self) -> np.ndarray:
        layout, rows = self._layout, len(self._info)
        batch, draws = self._batch[:rows], self._info.draws[self._view]
        pixels = (np.moveaxis(batch, 1, -1) if layout.planar else batch).reshape(rows, *layout.shape, 3)
        for at in layout.per_batch:
            pixels = BATCH_KERNELS[type(step := layout.steps.steps[at])](pixels, step, draws[at])
        self._info.advance(self._view, layout.done)
        return pixels
