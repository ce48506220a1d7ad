"""Blurring and sharpening, in place."""

import math

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from lightning_fastload.core.jit import kernel, lean_kernel
from lightning_fastload.vision.kernels.numba import lanes
from lightning_fastload.vision.kernels.numba.colour import to_level
from lightning_fastload.vision.kernels.numba.lanes import LANES
from lightning_fastload.vision.kernels.numba.resample import ONE, TILE, Shorts
from lightning_fastload.vision.kernels.numba.resize import Pixels

# What lies further out weighs less than a tenth of a grey level.
_SIGMAS = 3.6
_BOXES = 3


@kernel
def blur_weights(sigma: float, reach: int, boxes: bool) -> NDArray[np.float64]:
    """Along one axis: torchvision's Gaussian as far as `reach`, or with `boxes` what Pillow's passes come to."""
    if not boxes:
        reach = min(reach, int(_SIGMAS * sigma + 0.5))
        weights = np.empty(2 * reach + 1)
        for tap in range(len(weights)):
            weights[tap] = math.exp(-0.5 * ((tap - reach) / sigma) ** 2)
        return weights / weights.sum()
    # A box of whole pixels, and as much of the next two as gives it the right variance.
    variance = sigma * sigma / _BOXES
    whole = int((math.sqrt(12 * variance + 1) - 1) / 2)
    part = (2 * whole + 1) * (3 * variance - whole * (whole + 1)) / (6 * ((whole + 1) ** 2 - variance))
    width, weights = 2 * whole + 3, np.ones(1)
    for _ in range(_BOXES):
        wider = np.zeros(len(weights) + width - 1)
        for tap in range(len(weights)):
            for place in range(width):
                wider[tap + place] += weights[tap] * (1.0 if 0 < place < width - 1 else part)
        weights = wider
    return weights / weights.sum()


@kernel
def blur(pixels: Pixels, sigma: float, reach_x: int, reach_y: int, boxes: bool) -> None:
    height, width, _ = pixels.shape
    across, down = _fixed(blur_weights(sigma, reach_x, boxes)), _fixed(blur_weights(sigma, reach_y, boxes))
    if len(across) == len(down) == 1:
        return
    length, margin = 3 * width, len(across) // 2
    rows, columns = _shown(height, len(down) // 2, boxes) * length, _shown(width, margin, boxes)
    neighbours = np.arange(0, 3 * len(across), 3)
    # A tile may run past the end of a row. What it makes there is overwritten or dropped.
    flat, source = pixels.reshape(-1), np.empty(height * length + TILE, np.uint8)
    _copy(flat, source[: len(flat)])
    line, levels = np.empty(length + 6 * margin + TILE, np.int16), np.empty(length + TILE, np.int16)
    for y in range(height):
        for x in range(0, length, TILE):
            _filter_tile(source, x, rows[y:], down, line, 3 * margin + x, False)
        for side in range(2 * margin):
            place = side if side < margin else width + side
            for channel in range(3):
                line[3 * place + channel] = line[3 * (margin + columns[place]) + channel]
        for x in range(0, length, TILE):
            _filter_tile(line, x, neighbours, across, levels, x, True)
        _copy(levels, flat[y * length : (y + 1) * length])


@kernel
def _fixed(weights: NDArray[np.float64]) -> Shorts:
    """Rounding the running sum makes the weights add up to exactly one."""
    fixed, total, given = np.empty(len(weights), np.int16), 0.0, 0
    for tap in range(len(weights)):
        total += weights[tap]
        reached = int(total * ONE + 0.5)
        fixed[tap], given = reached - given, reached
    return fixed


@kernel
def _shown(extent: int, margin: int, repeats_edge: bool) -> NDArray[np.int64]:
    """The pixel at each place of a padded axis."""
    places, period = np.empty(extent + 2 * margin, np.int64), max(1, 2 * extent - 2)
    for index in range(len(places)):
        place = index - margin
        if not 0 <= place < extent:
            place = min(max(place, 0), extent - 1) if repeats_edge else min(place % period, -place % period)
        places[index] = place
    return places


@lean_kernel
def _copy(source: np.ndarray, target: Pixels) -> None:
    for x in range(len(target)):
        target[x] = source[x]


@lean_kernel
def _filter_tile(
    source: np.ndarray, x: int, starts: NDArray[np.int64], weights: Shorts, target: Shorts, to: int, is_last: bool
) -> None:
    a = b = c = d = lanes.splat(0)
    for tap in range(len(weights)):
        weight, at = lanes.splat(weights[tap]), starts[tap] + x
        a = lanes.add_product(a, lanes.load(source, at), weight)
        b = lanes.add_product(b, lanes.load(source, at + LANES), weight)
        c = lanes.add_product(c, lanes.load(source, at + 2 * LANES), weight)
        d = lanes.add_product(d, lanes.load(source, at + 3 * LANES), weight)
    for place, total in ((to, a), (to + LANES, b), (to + 2 * LANES, c), (to + 3 * LANES, d)):
        lanes.store(target, place, lanes.to_levels(total) if is_last else lanes.to_levels_times_128(total))


@kernel
def sharpen(pixels: Pixels, factor: float32, bias: float32) -> None:
    targets = pixels.reshape(len(pixels), -1)
    rows = targets.copy()
    for y in range(1, len(rows) - 1):
        above, row, below, target = rows[y - 1], rows[y], rows[y + 1], targets[y][3:]
        for x in range(len(row) - 6):
            total = above[x] + above[x + 3] + above[x + 6] + below[x] + below[x + 3] + below[x + 6]
            total += row[x] + 5 * row[x + 3] + row[x + 6]
            smooth = np.floor(float32(np.int32(total)) * float32(1 / 13) + float32(0.5))
            target[x] = np.int32(to_level(smooth + bias + factor * (float32(row[x + 3]) - smooth)))
