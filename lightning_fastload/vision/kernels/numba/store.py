"""Writing one image's pixels into its row of a batch: flipped, normalised and laid out in a single pass."""

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.jit import kernel
from lightning_fastload.vision.kernels.numba.resize import Pixels


@kernel(inline="always")
def _mirror(row: Pixels, target: Pixels) -> None:
    last = len(row) - 3
    for x in range(len(row) // 3):
        for channel in range(3):
            target[3 * x + channel] = row[np.uint64(last - 3 * x + channel)]


@kernel
def copy_pixels(pixels: Pixels, mirrored: bool) -> Pixels:
    copy = pixels.copy()
    if mirrored:
        for y in range(len(pixels)):
            _mirror(pixels[y].reshape(-1), copy[y].reshape(-1))
    return copy


@kernel(fastmath={"contract"})
def store_planar(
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
def store_interleaved(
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
