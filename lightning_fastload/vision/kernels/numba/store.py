"""Writing one image's pixels into its row of a batch: normalised and laid out in a single pass."""

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.jit import kernel
from lightning_fastload.vision.kernels.numba.resize import Pixels


@kernel(fastmath={"contract"})
def store_planar(pixels: Pixels, scale: NDArray[np.float32], shift: NDArray[np.float32], target: np.ndarray) -> None:
    height, width, _ = pixels.shape
    rows = pixels.reshape(height, -1)
    (red_scale, green_scale, blue_scale), (red_shift, green_shift, blue_shift) = scale, shift
    for y in range(height):
        row, red, green, blue = rows[y], target[0, y], target[1, y], target[2, y]
        for x in range(width):
            red[x] = np.float32(row[3 * x]) * red_scale + red_shift
            green[x] = np.float32(row[3 * x + 1]) * green_scale + green_shift
            blue[x] = np.float32(row[3 * x + 2]) * blue_scale + blue_shift


@kernel(fastmath={"contract"})
def store_padded(
    planes: Pixels,
    x: int,
    y: int,
    fill: Pixels,
    scale: NDArray[np.float32],
    shift: NDArray[np.float32],
    target: np.ndarray,
) -> None:
    """(3, h, w) pixels go to (x, y) of the target's planes, and `fill` around them."""
    _, height, width = planes.shape
    for channel in range(3):
        factor, term = scale[channel], shift[channel]
        around = np.float32(fill[channel]) * factor + term
        for row in range(target.shape[1]):
            line = target[channel, row]
            if not y <= row < y + height:
                line[:] = around
                continue
            line[:x], line[x + width :] = around, around
            source, inside = planes[channel, row - y], line[x:]
            for column in range(min(width, len(inside))):
                inside[column] = np.float32(source[column]) * factor + term


@kernel(fastmath={"contract"})
def store_interleaved(
    pixels: Pixels, scales: NDArray[np.float32], shifts: NDArray[np.float32], target: np.ndarray
) -> None:
    """`scales` and `shifts` have a value for each byte of a row."""
    rows, targets = pixels.reshape(len(pixels), -1), target.reshape(len(pixels), -1)
    for y in range(len(rows)):
        row, line = rows[y], targets[y]
        for x in range(len(row)):
            line[x] = np.float32(row[x]) * scales[x] + shifts[x]
