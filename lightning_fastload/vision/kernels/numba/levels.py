"""The ops that spread each channel's levels by its histogram, as Pillow does. They work in place."""

import numpy as np

from lightning_fastload.core.jit import kernel
from lightning_fastload.vision.kernels.numba.resize import Pixels

# Whole pixels and whole vectors, so that each lane keeps its channel.
_STRIDE = 96


@kernel
def autocontrast(pixels: Pixels, bias: float) -> None:
    flat = pixels.reshape(-1)
    lows, highs = np.full(_STRIDE, 255, np.uint8), np.zeros(_STRIDE, np.uint8)
    for start in range(0, len(flat), _STRIDE):
        piece = flat[start : start + _STRIDE]
        for x in range(len(piece)):
            lows[x], highs[x] = min(lows[x], piece[x]), max(highs[x], piece[x])
    tables = np.empty((3, 256), np.uint8)
    for channel in range(3):
        low, high = float(lows[channel::3].min()), float(highs[channel::3].max())
        scale, low = (255 / (high - low), low) if high > low else (1.0, 0.0)
        for level in range(256):
            tables[channel, level] = min(255, max(0, int(level * scale - low * scale + bias)))
    _look_up(flat, tables)


@kernel
def equalise(pixels: Pixels) -> None:
    flat, counts = pixels.reshape(-1), np.zeros((3, 256), np.int64)
    for x in range(len(flat) // 3):
        for channel in range(3):
            counts[channel, flat[3 * x + channel]] += 1
    tables = np.empty((3, 256), np.uint8)
    for channel in range(3):
        brightest = 255
        while counts[channel, brightest] == 0:
            brightest -= 1
        step = (len(flat) // 3 - counts[channel, brightest]) // 255
        darker = step // 2
        for level in range(256):
            tables[channel, level] = min(255, darker // step) if step else level
            darker += counts[channel, level]
    _look_up(flat, tables)


@kernel
def _look_up(flat: Pixels, tables: Pixels) -> None:
    red, green, blue = tables[0], tables[1], tables[2]
    for x in range(len(flat) // 3):
        r, g, b = flat[3 * x], flat[3 * x + 1], flat[3 * x + 2]
        flat[3 * x], flat[3 * x + 1], flat[3 * x + 2] = red[r], green[g], blue[b]
