"""Affine and perspective warps, in place, with Pillow's filters.

A row at a time, each part of the work is a loop of its own. Then only fetching pixels, one word each, is left without
vector instructions.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from lightning_fastload.core.jit import kernel, lean_kernel
from lightning_fastload.vision.kernels.numba.colour import Floats, larger, smaller, to_level
from lightning_fastload.vision.kernels.numba.resize import Pixels

Words = NDArray[np.uint32]
Matrix = NDArray[np.float64]

_MARGIN = 2
# Weights add up to one only nearly, and an even area must not be rounded down for that.
_NUDGE = float32(1e-3)
_ZERO, _HALF, _ONE = float32(0), float32(0.5), float32(1)


@kernel(error_model="numpy")
def warp_nearest(pixels: Pixels, matrix: Matrix, fill: Pixels) -> None:
    height, width, _ = pixels.shape
    source, rows = _as_words(pixels), pixels.reshape(height, -1)
    _pack(fill, source[:1])
    places, words = np.empty(width, np.uint32), np.empty(width, np.uint32)
    for y in range(height):
        terms = _terms(matrix, y)
        for x in range(width):
            across, down = _source_point(terms, x)
            inside = (across >= 0) & (across < width) & (down >= 0) & (down < height)
            place = (np.floor(down) + _MARGIN) * (width + 2 * _MARGIN) + np.floor(across) + _MARGIN
            places[x] = np.int32(place if inside else 0.0)
        _fetch(source, places, words)
        row = rows[y]
        for x in range(width):
            word = words[x]
            row[3 * x], row[3 * x + 1], row[3 * x + 2] = word, word >> 8, word >> 16


@kernel(error_model="numpy", fastmath={"contract"})
def warp_smooth(pixels: Pixels, matrix: Matrix, fill: Pixels, bicubic: bool, as_tensor: bool) -> None:
    """On tensors torchvision rounds, and fades the image's edge into `fill`."""
    height, width, _ = pixels.shape
    source, rows, pitch = _as_words(pixels), pixels.reshape(height, -1), width + 2 * _MARGIN
    places, words, work = np.empty(width, np.uint32), np.empty(width, np.uint32), np.empty((14, width), float32)
    dx, dy, cover, along_x, along_y, sums = work[0], work[1], work[2], work[3:7], work[7:11], work[11:]
    # Shears and shifts move along one axis only, which needs a fraction of the taps.
    taps, is_affine = (0, 4) if bicubic else (1, 3), matrix[6] == 0 and matrix[7] == 0
    x_taps = (1, 2) if is_affine and matrix[0] == 1 and matrix[1] == 0 and matrix[2] % 1 == 0 else taps
    y_taps = (1, 2) if is_affine and matrix[4] == 1 and matrix[3] == 0 and matrix[5] % 1 == 0 else taps
    for y in range(height):
        _locate(_terms(matrix, y), height, as_tensor, places, dx, dy, cover)
        _weigh(dx, bicubic, along_x)
        _weigh(dy, bicubic, along_y)
        sums.fill(0)
        for down in range(*y_taps):
            for across in range(*x_taps):
                _fetch(source[down * pitch + across :], places, words)
                _add(words, along_x[across], along_y[down], sums[0], sums[1], sums[2])
        for channel in range(3):
            _fade(sums[channel], cover, float32(fill[channel]), _HALF if as_tensor else _NUDGE)
        row, red, green, blue = rows[y], sums[0], sums[1], sums[2]
        for x in range(width):
            row[3 * x], row[3 * x + 1], row[3 * x + 2] = np.int32(red[x]), np.int32(green[x]), np.int32(blue[x])


@kernel
def _as_words(pixels: Pixels) -> Words:
    """With the edge repeated on every side, so that no tap needs a bounds check."""
    height, width, _ = pixels.shape
    rows, words = pixels.reshape(height, -1), np.empty((height + 2 * _MARGIN + 1, width + 2 * _MARGIN), np.uint32)
    for y in range(len(words)):
        line = words[y]
        _pack(rows[min(max(y - _MARGIN, 0), height - 1)], line[_MARGIN : _MARGIN + width])
        for x in range(_MARGIN):
            line[x], line[_MARGIN + width + x] = line[_MARGIN], line[_MARGIN + width - 1]
    return words.reshape(-1)


@lean_kernel
def _pack(row: Pixels, words: Words) -> None:
    for x in range(len(words)):
        words[x] = np.uint32(row[3 * x]) | np.uint32(row[3 * x + 1]) << 8 | np.uint32(row[3 * x + 2]) << 16


@kernel(inline="always")
def _terms(matrix: Matrix, y: int) -> tuple[float, ...]:
    """The matrix for one row, as slopes and starts."""
    y_centre = y + 0.5
    starts = matrix[1] * y_centre + matrix[2], matrix[4] * y_centre + matrix[5], matrix[7] * y_centre + 1
    return matrix[0], starts[0], matrix[3], starts[1], matrix[6], starts[2]


@kernel(inline="always")
def _source_point(terms: tuple[float, ...], x: int) -> tuple[float, float]:
    x_centre = np.float64(np.int32(x)) + 0.5
    scale = 1 / (terms[4] * x_centre + terms[5])
    return (terms[0] * x_centre + terms[1]) * scale, (terms[2] * x_centre + terms[3]) * scale


@kernel(error_model="numpy")
def _locate(
    terms: tuple[float, ...], height: int, fades: bool, places: Words, dx: Floats, dy: Floats, cover: Floats
) -> None:
    """Per output: the first of its 4 x 4 taps, its distance from the second, and how much of it the image covers."""
    width = len(places)
    for x in range(width):
        across, down = _source_point(terms, x)
        inside = (across >= 0) & (across < width) & (down >= 0) & (down < height)
        near = (across > -0.5) & (across < width + 0.5) & (down > -0.5) & (down < height + 0.5)
        across, down = across + 0.5 if near else 0.0, down + 0.5 if near else 0.0
        column, row = np.floor(across), np.floor(down)
        places[x] = np.int32(row * (width + 2 * _MARGIN) + column)
        dx[x], dy[x] = across - column, down - row
        from_side = smaller(float32(across), float32(width + 1 - across))
        from_end = smaller(float32(down), float32(height + 1 - down))
        faded, sharp = smaller(from_side, _ONE) * smaller(from_end, _ONE), _ONE if inside else _ZERO
        cover[x] = larger(faded, _ZERO) if fades else sharp


@kernel(fastmath={"contract"})
def _weigh(distances: Floats, bicubic: bool, weights: Floats) -> None:
    before, first, second, after = weights[0], weights[1], weights[2], weights[3]
    if not bicubic:
        for x in range(len(distances)):
            first[x], second[x] = _ONE - distances[x], distances[x]
        return
    for x in range(len(distances)):
        near, far = distances[x], _ONE - distances[x]
        before[x], after[x] = -near * far * far, -near * near * far
        first[x], second[x] = far + near * far * far, near + near * near * far


@lean_kernel
def _fetch(source: Words, places: Words, words: Words) -> None:
    for x in range(len(words)):
        words[x] = source[places[x]]


@kernel(fastmath={"contract"})
def _add(words: Words, along_x: Floats, along_y: Floats, red: Floats, green: Floats, blue: Floats) -> None:
    for x in range(len(words)):
        word, weight = words[x], along_x[x] * along_y[x]
        red[x] += weight * float32(np.int32(word & 255))
        green[x] += weight * float32(np.int32(word >> 8 & 255))
        blue[x] += weight * float32(np.int32(word >> 16))


@lean_kernel
def _fade(levels: Floats, cover: Floats, fill: float32, bias: float32) -> None:
    for x in range(len(levels)):
        levels[x] = to_level(fill + bias + (levels[x] * cover[x] - fill) * cover[x])
