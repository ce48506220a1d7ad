"""A sample's ops on one (H, W, 3) uint8 array."""

import numpy as np

from lightning_fastload.vision.kernels.numba.colour import ACROSS_CHANNELS, PER_LEVEL, recolour
from lightning_fastload.vision.kernels.numba.filters import blur, sharpen
from lightning_fastload.vision.kernels.numba.levels import autocontrast, equalise
from lightning_fastload.vision.kernels.numba.resize import Pixels
from lightning_fastload.vision.kernels.numba.warp import warp_nearest, warp_smooth
from lightning_fastload.vision.steps.base import Filter
from lightning_fastload.vision.steps.ops import WARPS, Dialect, Op, Ops

_FUSED = PER_LEVEL | ACROSS_CHANNELS | {Op.NONE}


def apply_ops(pixels: Pixels, ops: Ops) -> Pixels:
    """`pixels` must be contiguous, and are overwritten unless they are read-only."""
    pixels = pixels if pixels.flags.writeable else pixels.copy()
    codes, start, mean_grey = [*ops["code"].tolist(), None], 0, 0.0
    for at, code in enumerate(codes):
        # A contrast needs the mean of all that came before it, so it ends one run and begins the next.
        measures = code == Op.CONTRAST
        if code in _FUSED and not measures:
            continue
        run = codes[start:at]
        if measures or any(run):
            splits = measures or not ACROSS_CHANNELS.isdisjoint(run)
            mean_grey = float(recolour(pixels, ops[start : at if any(run) else start], splits, mean_grey, measures))
        start = at + (not measures)
        if code is not None and not measures:
            _apply(pixels, code, ops[at])
    return pixels


def _apply(pixels: Pixels, code: int, op: np.void) -> None:
    dialect, resampling = int(op["dialect"]), int(op["filter"])  # NumPy is slow to compare its numbers with enums.
    bias = 0.5 * (dialect == Dialect.FLOATS)
    if code in WARPS and resampling == Filter.NEAREST:
        warp_nearest(pixels, op["matrix"], op["colour"])
    elif code in WARPS:
        warp_smooth(pixels, op["matrix"], op["colour"], resampling == Filter.BICUBIC, dialect != Dialect.PILLOW)
    elif code in (Op.BLUR, Op.BOX_BLUR):
        blur(pixels, op["amount"], *op["reach"].tolist(), code == Op.BOX_BLUR)
    elif code == Op.SHARPNESS:
        sharpen(pixels, np.float32(op["amount"]), np.float32(bias))
    elif code == Op.AUTOCONTRAST:
        autocontrast(pixels, bias)
    elif code == Op.EQUALIZE:
        equalise(pixels)
    else:
        left, top, right, bottom = op["box"]
        pixels[top:bottom, left:right] = op["colour"]
