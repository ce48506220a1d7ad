"""One view of a batch whose samples each keep a size of their own."""

from typing import Any

import numpy as np

from lightning_fastload.vision.geometry import Geometry, Size
from lightning_fastload.vision.kernels.numba.resize import Pixels, Region, resize_into
from lightning_fastload.vision.kernels.numba.steps import Edit, head_edits
from lightning_fastload.vision.kernels.numba.store import store_planar
from lightning_fastload.vision.rows import Rows
from lightning_fastload.vision.steps.conversions import Normalise
from lightning_fastload.vision.steps.sequence import Cue, Steps


class RaggedLayout:
    """Stands in for a `Layout`."""

    sample_bytes = 0

    def __init__(self, steps: Steps, complete: bool) -> None:
        following: Any = steps.steps[steps.head]
        self.steps, self.normalises = steps, complete and isinstance(following, Normalise)
        factors: tuple[Any, Any] = following.scale_and_shift() if self.normalises else (None, None)
        self.scale, self.shift = factors
        self.done = steps.head + self.normalises

    def canvas(self, rows: Rows, view: int) -> "RaggedCanvas":
        return RaggedCanvas(self, rows, view)


class RaggedCanvas:
    """Stands in for a `Canvas`. It gives a list, with each sample as a batch of one."""

    def __init__(self, layout: RaggedLayout, rows: Rows, view: int) -> None:
        self._layout, self._rows, self._view = layout, rows, view
        self._samples: dict[int, np.ndarray] = {}

    def edits(self, row: int, cue: Cue) -> list[Edit]:
        return head_edits(self._layout.steps, cue)

    def resized_into(self, row: int, pixels: Pixels, region: Region, geometry: Geometry) -> bool:
        layout, width = self._layout, geometry.canvas[0]
        if not (geometry.fills_canvas and layout.normalises):
            return False
        per_column = np.repeat(layout.scale, width), np.repeat(layout.shift, width)
        resize_into(pixels, region, geometry.bicubic, self._planes(row, geometry.canvas), geometry.flips[0], per_column)
        return True

    def store(self, row: int, pixels: Pixels) -> None:
        layout = self._layout
        if layout.normalises:
            pixels.flags.writeable = False  # One type of array, so one compiled version.
            store_planar(pixels, layout.scale, layout.shift, self._planes(row, pixels.shape[1::-1]))
        else:
            self._samples[row] = self._rows.job.empty(pixels.shape, np.uint8)
            self._samples[row][:] = pixels

    def finish(self) -> list[np.ndarray]:
        self._rows.info.advance(self._view, self._layout.done)
        return [self._samples[row][None] for row in range(len(self._rows.info))]

    def _planes(self, row: int, size: Size) -> np.ndarray:
        planes = self._rows.job.empty((3, size[1], size[0]), np.float32)
        self._samples[row] = np.moveaxis(planes, 0, -1)
        return planes
