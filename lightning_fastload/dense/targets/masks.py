"""Moving a mask as its picture was moved, with the very pixels that torchvision's nearest neighbours are."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.jit import kernel
from lightning_fastload.vision.geometry import Size
from lightning_fastload.vision.steps.framing import within
from lightning_fastload.vision.steps.legs import Leg, Matrix


class _Gather(NamedTuple):
    """Any run of cuts, scalings and flips. A place of -n is padding with the fill n - 1."""

    axes: list[NDArray[np.int64]]
    fills: list[int]

    @classmethod
    def whole(cls, size: Size) -> "_Gather":
        return cls([np.arange(side) for side in size], [])

    def follow(self, leg: Leg, fill: int) -> None:
        self.fills.append(fill)
        for axis, (sources, side) in enumerate(zip(self.axes, leg.size, strict=True)):
            places, mode = np.arange(side), getattr(leg.step, "padding", None)
            if leg.kind == "scale":
                # In single precision, as torch's legacy "nearest" is.
                places = (places.astype(np.float32) * (np.float32(len(sources)) / np.float32(side))).astype(np.int64)
                self.axes[axis] = sources.take(places, mode="clip")
            elif leg.kind == "flip":
                self.axes[axis] = sources[:: int(leg.matrix[axis, axis])].copy()
            else:
                places -= int(leg.matrix[axis, 2])
                places = within(places, len(sources), mode) if isinstance(mode, str) else places
                inside = (places >= 0) & (places < len(sources))
                self.axes[axis] = np.where(inside, sources.take(places, mode="clip"), -len(self.fills))

    def into(self, mask: np.ndarray, target: np.ndarray | None = None) -> np.ndarray:
        columns, rows = self.axes
        target = np.empty((len(rows), len(columns)), np.int32) if target is None else target
        _gather(mask, columns, rows, np.array(self.fills, np.int64), target)
        return target


class MaskMover:
    """For all masks of one sample.

    Args:
        padding: What a mask gets where a step pads or uncovers it, unless the step names its own.
    """

    def __init__(self, size: Size, legs: Iterable[Leg], padding: int, own_fills: bool = True) -> None:
        self.size, self._last = size, _Gather.whole(size)
        self._warps: list[tuple[_Gather, np.ndarray, int]] = []
        for leg in legs:
            self.size = leg.size
            fill = leg.step.mask_fill if own_fills and leg.step.mask_fill is not None else padding
            if leg.kind == "warp":
                self._warps.append((self._last, np.linalg.pinv(leg.matrix), fill))
                self._last = _Gather.whole(leg.size)
            elif leg.kind != "none":
                self._last.follow(leg, fill)

    def into(self, mask: np.ndarray, target: np.ndarray) -> np.ndarray:
        for before, backwards, fill in self._warps:
            mask = _warped(before.into(mask), backwards, fill)
        return self._last.into(mask, target)


@kernel
def _gather(mask: np.ndarray, columns: np.ndarray, rows: np.ndarray, fills: np.ndarray, target: np.ndarray) -> None:
    """Where two steps have padded, the later one shows."""
    places, padded = np.maximum(columns, 0).astype(np.uint32), np.flatnonzero(columns < 0)
    for y in range(len(rows)):
        row, line = rows[y], target[y]
        if y and row == rows[y - 1]:
            above = target[y - 1]
            for x in range(len(line)):
                line[x] = above[x]
        elif row < 0:
            for x in range(len(line)):
                line[x] = fills[-1 - min(row, columns[x])]
        else:
            source = mask[row]
            for x in range(len(line)):
                line[x] = source[places[x]]
            for column in padded:
                line[column] = fills[-1 - columns[column]]


@kernel(error_model="numpy")
def _warped(mask: np.ndarray, backwards: Matrix, fill: int) -> np.ndarray:
    (height, width), target, (a, b, c) = mask.shape, np.empty_like(mask), backwards.T.copy()
    for y in range(height):
        start = b * (y + 0.5) + c
        for x in range(width):
            scale = 1 / (a[2] * (x + 0.5) + start[2])
            across, down = (a[0] * (x + 0.5) + start[0]) * scale, (a[1] * (x + 0.5) + start[1]) * scale
            target[y, x] = mask[int(down), int(across)] if 0 <= across < width and 0 <= down < height else fill
    return target
