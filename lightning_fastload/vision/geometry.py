"""Cuts, scalings and flips, folded into one geometry per sample, which says what to decode and where it goes.

Pairs are (x, y), or (width, height).
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]
Pairs = NDArray[np.int64]
"""One pair per sample."""

_WIDEST_FILTER_RADIUS = 2

# Per EXIF orientation, what makes the stored image upright: flip x, flip y, then transpose.
ORIENTATIONS = {
    1: (False, False, False),
    2: (True, False, False),
    3: (True, True, False),
    4: (False, True, False),
    5: (False, False, True),
    6: (False, True, True),
    7: (True, True, True),
    8: (True, False, True),
}


class Cut(NamedTuple):
    """Keep a rectangle. What lies beyond the image is padding."""

    corner: Pairs
    size: Pairs


class Scale(NamedTuple):
    size: Pairs
    bicubic: NDArray[np.bool_]


class Flip(NamedTuple):
    flipped: NDArray[np.bool_]
    """A pair per sample."""


Move = Cut | Scale | Flip
"""What a geometric step does to each sample of a batch."""


class Geometry(NamedTuple):
    """Cut out `window`, resize its `region` to `size`, flip, transpose, and place that at `offset` on `canvas`."""

    window: tuple[int, int, int, int]
    """Left, top, right and bottom of all pixels that the resize may read."""
    region: tuple[float, float, float, float]
    """The same edges, relative to the window, of what fills the result."""
    size: Size
    canvas: Size
    bicubic: bool = False
    flips: tuple[bool, bool] = (False, False)
    transpose: bool = False
    offset: tuple[int, int] = (0, 0)

    @classmethod
    def whole(cls, size: Size) -> "Geometry":
        """Leaves an image of this size as it is."""
        return cls((0, 0, *size), (0, 0, *size), size, size)

    @property
    def fills_canvas(self) -> bool:
        """Whether resizing and a horizontal flip are all that it needs."""
        return self.size == self.canvas and self.offset == (0, 0) and not (self.flips[1] or self.transpose)

    def as_stored(self, orientation: int, stored_size: Size) -> "Geometry":
        """This geometry of the upright image, as one of the stored image. Only the small result then needs turning."""
        if orientation == 1:
            return self
        mirror_x, mirror_y, transpose = ORIENTATIONS[orientation]
        axes = [(self.window[axis::2], self.region[axis::2], self.size[axis], self.flips[axis]) for axis in (0, 1)]
        if transpose:
            axes.reverse()
        stored = []
        for ((low, high), (start, end), side, flip), mirror, extent in zip(
            axes, (mirror_x, mirror_y), stored_size, strict=True
        ):
            if mirror:
                low, high, start, end = extent - high, extent - low, high - low - end, high - low - start
            stored.append((low, high, start, end, side, flip != mirror))
        (left, right, x0, x1, width, flip_x), (top, bottom, y0, y1, height, flip_y) = stored
        window, region = (left, top, right, bottom), (x0, y0, x1, y1)
        flips = flip_x, flip_y
        return Geometry(window, region, (width, height), self.canvas, self.bicubic, flips, transpose, self.offset)


_COLUMNS = np.dtype(
    [
        ("window", np.int32, 4),
        ("region", np.float32, 4),
        ("size", np.int32, 2),
        ("canvas", np.int32, 2),
        ("bicubic", np.bool_),
        ("flips", np.bool_, 2),
        ("transpose", np.bool_),
        ("offset", np.int32, 2),
    ],
    align=True,
)


def as_table(geometries: Sequence[Geometry]) -> np.ndarray:
    """A row per geometry and a named column per field, for kernels that take a whole batch."""
    return np.array(geometries, _COLUMNS)


def window_around(geometries: Sequence[Geometry]) -> tuple[int, int, int, int]:
    """The smallest that holds all their windows."""
    lefts, tops, rights, bottoms = zip(*(geometry.window for geometry in geometries), strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def fold(sizes: Pairs, moves: Iterable[Move]) -> list[Geometry]:
    """What the moves come to for images of the given sizes: at most one resize, of only the pixels that show."""
    folded = _Folded(sizes)
    for move in moves:
        if isinstance(move, Cut):
            folded.cut(*move)
        elif isinstance(move, Scale):
            folded.scale(*move)
        else:
            folded.flip(*move)
    return folded.geometries()


class _Folded:
    """The moves so far.

    A filter may read the `extent` pixels from `corner` on. Of those, `start` to `end` show, at `size` and `offset`
    on a canvas.
    """

    def __init__(self, sizes: Pairs) -> None:
        self.corner = self.offset = np.zeros_like(sizes)
        self.extent = self.size = self.canvas = sizes
        self.start, self.end = np.zeros(sizes.shape), sizes.astype(float)
        self.shrink: NDArray[np.float64] | None = None
        self.bicubic, self.flipped = np.zeros(len(sizes), bool), np.zeros(sizes.shape, bool)

    def cut(self, corner: Pairs, size: Pairs) -> None:
        first, last = (np.minimum(np.maximum(edge - self.offset, 0), self.size) for edge in (corner, corner + size))
        first, last = np.where(self.flipped, (self.size - last, self.size - first), (first, last))
        self.size, self.offset, self.canvas = last - first, np.maximum(self.offset - corner, 0), size
        if self.shrink is None:  # A later resize must not see what was cut off.
            self.corner, self.extent, self.end = self.corner + first, self.size, self.size.astype(float)
        else:
            self.end = np.minimum(self.end, self.start + last * self.shrink)
            self.start = self.start + first * self.shrink

    def scale(self, size: Pairs, bicubic: NDArray[np.bool_]) -> None:
        if (self.size != self.canvas).any():
            raise ValueError("A resize after padding does not fold into one geometry.")
        self.shrink, self.size, self.canvas, self.bicubic = (self.end - self.start) / size, size, size, bicubic

    def flip(self, flipped: NDArray[np.bool_]) -> None:
        self.flipped = self.flipped ^ flipped
        self.offset = np.where(flipped, self.canvas - self.size - self.offset, self.offset)

    def geometries(self) -> list[Geometry]:
        reach = 0 if self.shrink is None else _WIDEST_FILTER_RADIUS * np.maximum(1.0, self.shrink)
        low = np.maximum(0, np.floor(self.start - reach)).astype(np.int64)
        high = np.minimum(self.extent, np.ceil(self.end + reach)).astype(np.int64)
        windows = np.hstack([self.corner + low, self.corner + high])
        regions = np.hstack([self.start - low, self.end - low])
        sizes, offsets = self.size.copy(), self.offset.copy()
        # Where only padding shows, one pixel is put beside the canvas, so that no kernel meets an empty image.
        blank = (sizes == 0).any(axis=1)
        windows[blank] = regions[blank] = (0, 0, 1, 1)
        sizes[blank], offsets[blank] = 1, self.canvas[blank]
        columns = (map(tuple, each.tolist()) for each in (windows, regions, sizes, self.canvas, self.flipped, offsets))
        return [
            Geometry(window, region, size, canvas, bicubic, flips, False, offset)
            for window, region, size, canvas, flips, offset, bicubic in zip(
                *columns, self.bicubic.tolist(), strict=True
            )
        ]
