"""The resize kernel: Pillow's filters in 16-bit fixed point, straight from the source into a batch.

Sixteen output rows are made at a time. They are filtered vertically and transposed, which makes the horizontal pass
a vertical one too, and lets it put its columns in any order. So mirroring and the planar layout cost nothing.
"""

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.jit import kernel, lean_kernel
from lightning_fastload.vision.kernels.numba import lanes
from lightning_fastload.vision.kernels.numba.lanes import LANES

Shorts = NDArray[np.int16]
Taps = NDArray[np.int64]
"""Per output: the first input that it reads, and how many."""

TILE = 4 * LANES
"""The bytes of a row that are filtered at once. No row may be shorter."""
ONE = 1 << 14


@kernel(fastmath={"contract"}, error_model="numpy")
def resample(
    source: NDArray[np.uint8],
    shape: tuple[int, int, int],
    region: tuple[float, float, float, float],
    bicubic: bool,
    mirrored: bool,
    target: np.ndarray,
    scale: NDArray[np.float32],
    shift: NDArray[np.float32],
) -> None:
    """Resize a region of RGB rows, whose `shape` is height, width and pitch. `source` is the first row.

    `target` is (3, H, W) or (1, H, 3W). If it is float32, `scale` and `shift` apply per plane and column.
    """
    (height, width, pitch), (planes, rows, length) = shape, target.shape
    outputs, row_bytes = planes * length // 3, max(3 * width, TILE)
    x_taps, x_weights = _filter(width, region[0], region[2], outputs, bicubic)
    y_taps, y_weights = _filter(height, region[1], region[3], rows, bicubic)
    padded = -(-3 * outputs // LANES) * LANES
    tile, columns = _scratch(LANES * TILE), _scratch(LANES * row_bytes)
    filtered, strip = _scratch(LANES * padded), _scratch(LANES * padded)
    for top in range(0, rows, LANES):
        count = min(LANES, rows - top)
        for block in range(0, row_bytes, TILE):
            left = min(block, row_bytes - TILE)
            for row in range(count):
                _filter_down(source, left, pitch, y_taps, y_weights, top + row, tile, row * TILE)
            for x in range(0, TILE, 8):
                lanes.rows_to_columns(tile, x, TILE, columns, (left + x) * LANES)
        for x in range(outputs):
            place = outputs - 1 - x if mirrored else x
            first, step = (place, outputs) if planes == 3 else (3 * place, 1)
            _filter_across(columns, x_taps, x_weights, x, filtered, first * LANES, step * LANES)
        for x in range(0, 3 * outputs, 8):
            lanes.columns_to_rows(strip, x, padded, filtered, x * LANES)
        for plane in range(planes):
            for row in range(count):
                _finish(
                    strip[row * padded + plane * length :],
                    scale[plane * length :],
                    shift[plane * length :],
                    target[plane, top + row],
                )


@kernel
def _scratch(size: int) -> Shorts:
    return np.empty(size, np.int16)


@kernel(error_model="numpy")
def _filter(inputs: int, start: float, end: float, outputs: int, bicubic: bool) -> tuple[Taps, Shorts]:
    step = (end - start) / outputs
    stretch = max(step, 1.0)
    reach, squeeze = (2 if bicubic else 1) * stretch, 1 / stretch
    most = int(2 * reach) + 2
    taps, weights, sums = np.empty((outputs, 2), np.int64), np.empty((outputs, most), np.int16), np.empty(most)
    for output in range(outputs):
        centre = start + (output + 0.5) * step
        first = max(0, int(centre - reach + 0.5))
        count, total = min(inputs, int(centre + reach + 0.5)) - first, 0.0
        for tap in range(count):
            x = abs(first + tap + 0.5 - centre) * squeeze
            if not bicubic:
                total += max(0.0, 1 - x)
            elif x < 2:
                total += (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((2.5 - 0.5 * x) * x - 4) * x + 2
            sums[tap] = total
        taps[output, 0], taps[output, 1] = first, count
        # Rounding the running sum makes the weights add up to exactly one.
        given, unit = 0, ONE / total
        for tap in range(count):
            reached = int(sums[tap] * unit + ONE + 0.5) - ONE
            weights[output, tap], given = reached - given, reached
    return taps, weights


@lean_kernel
def _filter_down(
    source: NDArray[np.uint8], left: int, pitch: int, taps: Taps, weights: Shorts, output: int, tile: Shorts, to: int
) -> None:
    a = b = c = d = lanes.splat(0)
    row = np.uint64(output)
    at = taps[row, 0] * pitch + left
    for tap in range(taps[row, 1]):
        weight = lanes.splat(weights[row, tap])
        a = lanes.add_product(a, lanes.load(source, at), weight)
        b = lanes.add_product(b, lanes.load(source, at + LANES), weight)
        c = lanes.add_product(c, lanes.load(source, at + 2 * LANES), weight)
        d = lanes.add_product(d, lanes.load(source, at + 3 * LANES), weight)
        at += pitch
    lanes.store(tile, to, lanes.to_levels_times_128(a))
    lanes.store(tile, to + LANES, lanes.to_levels_times_128(b))
    lanes.store(tile, to + 2 * LANES, lanes.to_levels_times_128(c))
    lanes.store(tile, to + 3 * LANES, lanes.to_levels_times_128(d))


@lean_kernel
def _filter_across(columns: Shorts, taps: Taps, weights: Shorts, x: int, filtered: Shorts, to: int, step: int) -> None:
    red = green = blue = lanes.splat(0)
    at = taps[x, 0] * 3 * LANES
    for tap in range(taps[x, 1]):
        weight = lanes.splat(weights[x, tap])
        red = lanes.add_product(red, lanes.load(columns, at), weight)
        green = lanes.add_product(green, lanes.load(columns, at + LANES), weight)
        blue = lanes.add_product(blue, lanes.load(columns, at + 2 * LANES), weight)
        at += 3 * LANES
    lanes.store(filtered, to, lanes.to_levels(red))
    lanes.store(filtered, to + step, lanes.to_levels(green))
    lanes.store(filtered, to + 2 * step, lanes.to_levels(blue))


@lean_kernel
def _finish(levels: Shorts, scale: NDArray[np.float32], shift: NDArray[np.float32], target: np.ndarray) -> None:
    if target.itemsize == 1:
        for x in range(len(target)):
            target[x] = levels[x]
    else:
        for x in range(len(target)):
            target[x] = np.float32(levels[x]) * scale[x] + shift[x]
