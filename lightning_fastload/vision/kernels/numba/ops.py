"""The pixel operations on one (H, W, 3) uint8 array, compiled. They round as Pillow does."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lightning_fastload.core.jit import kernel
from lightning_fastload.vision.kernels import pillow as ops_pillow
from lightning_fastload.vision.steps.ops import WARPS, Op, warp_matrix

Pixels = NDArray[np.uint8]

_ALL_LEVELS = Image.fromarray(np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3))
_PER_LEVEL = (Op.INVERT, Op.POSTERIZE, Op.SOLARIZE, Op.SOLARIZE_ADD, Op.BRIGHTNESS)


def apply_op(pixels: Pixels, op: Op, amount: float, bicubic: bool, fill: tuple[int, ...]) -> Pixels:
    """`pixels` must be contiguous and writable, and may be overwritten."""
    if op in WARPS:
        matrix = warp_matrix(op, amount, pixels.shape[1], pixels.shape[0])
        return (_warp_bicubic if bicubic else _warp_bilinear)(pixels, matrix, np.array(fill, np.uint8))
    if op in _PER_LEVEL:
        return _look_up(pixels, np.array(ops_pillow.apply_op(_ALL_LEVELS, op, amount, bicubic, fill))[0])
    if op == Op.SATURATION:
        return _saturate(pixels, np.float32(amount))
    if op == Op.CONTRAST:
        return _look_up(pixels, _contrast_table(pixels, np.float32(amount)))
    if op == Op.SHARPNESS:
        return _sharpen(pixels, np.float32(amount))
    return np.array(ops_pillow.apply_op(Image.fromarray(pixels), op, amount, bicubic, fill))


@kernel(inline="always")
def _truncate(value: np.float32) -> np.uint8:
    return np.uint8(np.int32(min(max(value, np.float32(0)), np.float32(255))))


@kernel(inline="always")
def _blend(base: np.int32, value: np.int32, factor: np.float32) -> np.uint8:
    return _truncate(np.float32(base) + factor * (np.float32(value) - np.float32(base)))


@kernel(inline="always")
def _grey(flat: Pixels, at: int) -> np.int32:
    return np.int32((flat[at] * 19595 + flat[at + 1] * 38470 + flat[at + 2] * 7471 + 0x8000) >> 16)


@kernel
def _look_up(pixels: Pixels, table: Pixels) -> Pixels:
    flat = pixels.reshape(-1, 3)
    for index in range(len(flat)):
        for channel in range(3):
            flat[index, channel] = table[flat[index, channel], channel]
    return pixels


@kernel
def _saturate(pixels: Pixels, factor: np.float32) -> Pixels:
    flat = pixels.reshape(-1)
    for index in range(len(flat) // 3):
        grey = _grey(flat, 3 * index)
        for at in range(3 * index, 3 * index + 3):
            flat[at] = _blend(grey, flat[at], factor)
    return pixels


@kernel
def _contrast_table(pixels: Pixels, factor: np.float32) -> Pixels:
    flat = pixels.reshape(-1)
    total = 0
    for index in range(len(flat) // 3):
        total += _grey(flat, 3 * index)
    mean = np.int32(total / (len(flat) // 3) + 0.5)
    table = np.empty((256, 3), np.uint8)
    for level in range(256):
        table[level] = _blend(mean, level, factor)
    return table


@kernel
def _sharpen(pixels: Pixels, factor: np.float32) -> Pixels:
    result = pixels.copy()
    rows, targets = pixels.reshape(len(pixels), -1), result.reshape(len(pixels), -1)
    for y in range(1, len(rows) - 1):
        above, row, below, target = rows[y - 1], rows[y], rows[y + 1], targets[y][3:]
        for x in range(len(row) - 6):
            total = above[x] + above[x + 3] + above[x + 6] + below[x] + below[x + 3] + below[x + 6]
            total += row[x] + 5 * row[x + 3] + row[x + 6]
            smooth = np.int32(np.float32(np.int32(total)) * np.float32(1 / 13) + np.float32(0.5))
            target[x] = _blend(smooth, row[x + 3], factor)
    return result


@kernel
def _padded(pixels: Pixels) -> NDArray[np.float32]:
    """Rows of floats with two repeated pixels on every side, so that no tap needs a bounds check."""
    height, width, _ = pixels.shape
    rows = pixels.reshape(height, -1)
    padded = np.empty((height + 4, 3 * (width + 4)), np.float32)
    for y in range(height + 4):
        row, target = rows[min(max(y - 2, 0), height - 1)], padded[y]
        inner = target[6:]
        for x in range(3 * width):
            inner[x] = row[x]
        for x in range(6):
            target[x] = row[x % 3]
            inner[3 * width + x] = row[3 * width - 3 + x % 3]
    return padded


@kernel(inline="always")
def _source(
    matrix: tuple[float, ...], x: int, y: int, width: int, height: int
) -> tuple[bool, int, np.float32, np.float32]:
    """Whether an output pixel's source is inside; its upper left neighbour in the padded rows; its distance from it."""
    a, b, c, d, e, f = matrix
    across, down = a * (x + 0.5) + b * (y + 0.5) + c, d * (x + 0.5) + e * (y + 0.5) + f
    inside = 0 <= across < width and 0 <= down < height
    column, row = int(across + 1.5), int(down + 1.5)
    return inside, 3 * (row * (width + 4) + column), np.float32(across + 1.5 - column), np.float32(down + 1.5 - row)


@kernel
def _warp_bilinear(pixels: Pixels, matrix: tuple[float, ...], fill: Pixels) -> Pixels:
    height, width, _ = pixels.shape
    source, stride, step = _padded(pixels).reshape(-1), np.uint64(3 * (width + 4)), np.uint64(3)
    for y in range(height):
        for x in range(width):
            inside, corner, dx, dy = _source(matrix, x, y, width, height)
            for channel in range(3):
                if inside:
                    at = np.uint64(corner + channel)  # Unsigned, which spares the check for a negative index.
                    upper = source[at] + dx * (source[at + step] - source[at])
                    lower = source[at + stride] + dx * (source[at + stride + step] - source[at + stride])
                    pixels[y, x, channel] = np.uint8(np.int32(upper + dy * (lower - upper)))
                else:
                    pixels[y, x, channel] = fill[channel]
    return pixels


@kernel(inline="always")
def _cubic(v0: np.float32, v1: np.float32, v2: np.float32, v3: np.float32, t: np.float32) -> np.float32:
    outer = (v1 - v0) + (v3 - v2)
    return v1 + t * ((v2 - v0) + t * ((v0 - v1) - outer + t * outer))


@kernel(inline="always")
def _cubic_row(source: NDArray[np.float32], at: np.uint64, t: np.float32) -> np.float32:
    return _cubic(source[at], source[at + np.uint64(3)], source[at + np.uint64(6)], source[at + np.uint64(9)], t)


@kernel(fastmath={"contract"})
def _warp_bicubic(pixels: Pixels, matrix: tuple[float, ...], fill: Pixels) -> Pixels:
    height, width, _ = pixels.shape
    source, stride = _padded(pixels).reshape(-1), np.uint64(3 * (width + 4))
    for y in range(height):
        for x in range(width):
            inside, corner, dx, dy = _source(matrix, x, y, width, height)
            for channel in range(3):
                if not inside:
                    pixels[y, x, channel] = fill[channel]
                    continue
                at = np.uint64(corner + channel - 3)
                # Shears and shifts move along one axis only, which needs a quarter of the taps.
                if dy == 0:
                    value = _cubic_row(source, at, dx)
                elif dx == 0:
                    at += np.uint64(3)
                    value = _cubic(
                        source[at - stride], source[at], source[at + stride], source[at + stride + stride], dy
                    )
                else:
                    upper, lower = _cubic_row(source, at - stride, dx), _cubic_row(source, at + stride + stride, dx)
                    value = _cubic(upper, _cubic_row(source, at, dx), _cubic_row(source, at + stride, dx), lower, dy)
                pixels[y, x, channel] = _truncate(value)
    return pixels
