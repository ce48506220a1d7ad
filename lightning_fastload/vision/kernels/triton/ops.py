"""Every sample's ops in one launch, however many layers there are.

One program does a whole image. So an op that needs the image's histogram, or its neighbours' earlier results, waits at
a barrier instead of for another launch.
"""

import triton
import triton.language as tl
from triton.language import tensor

from lightning_fastload.vision.kernels.triton.colour import AUTOCONTRAST, EQUALIZE, recolour, spread_levels
from lightning_fastload.vision.kernels.triton.records import (
    AMOUNT,
    BYTES,
    CODE,
    COLOUR,
    DIALECT,
    FILTER,
    MATRIX,
    ON_PILLOW,
    REACH,
    bias_of,
    levels_at,
    real,
    store_levels,
    whole,
)
from lightning_fastload.vision.steps.base import Filter
from lightning_fastload.vision.steps.ops import WARPS, Op

SHARPNESS, BLUR, BOX_BLUR = (tl.constexpr(int(op)) for op in (Op.SHARPNESS, Op.BLUR, Op.BOX_BLUR))
NEAREST, BICUBIC = tl.constexpr(int(Filter.NEAREST)), tl.constexpr(int(Filter.BICUBIC))
WARP_BITS = tl.constexpr(sum(1 << op for op in WARPS))


@triton.jit(do_not_specialize=["layers", "frames", "width", "height"])
def apply_ops(
    images: tensor, spare: tensor, ops: tensor, layers: int, frames: int, width: int, height: int, BLOCK: tl.constexpr
) -> None:
    """Works in place on (N, H, W, 3) bytes, of which `frames` in a row share their `ops`. The grid is the images.

    `spare` has room for each image and 256 bytes more.
    """
    number, size = tl.program_id(0), 3 * width * height
    image, copy = images + number.to(tl.int64) * size, spare + number.to(tl.int64) * (size + 256)
    for layer in range(layers):
        op = ops + (number // frames * layers + layer) * BYTES
        code = whole(op, CODE)
        if (code == AUTOCONTRAST) | (code == EQUALIZE):
            spread_levels(image, copy, op, width * height, BLOCK)
        elif (code == BLUR) | (code == BOX_BLUR):
            for _ in range(tl.where(code == BLUR, 1, 3)):
                _blur_along(image, copy, op, whole(op, REACH, 0), 3, width, size, BLOCK)
                _blur_along(copy, image, op, whole(op, REACH, 1), 3 * width, height, size, BLOCK)
        elif (code == SHARPNESS) | ((WARP_BITS >> code) & 1 == 1):
            for start in range(0, size, BLOCK):
                at = start + tl.arange(0, BLOCK)
                tl.store(copy + at, tl.load(image + at, at < size, 0), at < size)
            tl.debug_barrier()
            for start in range(0, size, BLOCK):
                at = start + tl.arange(0, BLOCK)
                if code == SHARPNESS:
                    levels = _sharpened(copy, op, at, width, height)
                else:
                    levels = _warped(copy, op, at, width, height)
                store_levels(image + at, levels, at < size)
        elif code != 0:
            recolour(image, op, width, width * height, BLOCK)
        tl.debug_barrier()


@triton.jit
def _blur_along(
    source: tensor, target: tensor, op: tensor, most: tensor, stride: int, extent: int, size: int, BLOCK: tl.constexpr
) -> None:
    """torchvision's Gaussian, or one of Pillow's three boxes, along the axis whose pixels lie `stride` apart."""
    sigma, is_box = real(op, AMOUNT).to(tl.float32), whole(op, CODE) == BOX_BLUR
    variance = sigma * sigma / 3
    full = tl.floor((tl.sqrt(12 * variance + 1) - 1) / 2)
    rim = (2 * full + 1) * (3 * variance - full * (full + 1)) / (6 * ((full + 1) * (full + 1) - variance))
    reach = tl.where(is_box, full.to(tl.int32) + 1, tl.minimum(most, (3.6 * sigma + 0.5).to(tl.int32)))
    period = tl.maximum(2 * extent - 2, 1)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        place, total, total_weight = at // stride % extent, tl.zeros([BLOCK], tl.float32), 0.0
        for tap in range(-reach, reach + 1):
            distance = tl.abs(tap + 0 * sigma)
            gaussian = tl.exp(-0.5 * distance * distance / (sigma * sigma))
            weight = tl.where(is_box, tl.where(distance > full, rim, 1.0), gaussian)
            mirrored = tl.abs(place + tap) % period
            clamped = tl.minimum(tl.maximum(place + tap, 0), extent - 1)
            shown = tl.where(is_box, clamped, tl.minimum(mirrored, period - mirrored))
            total += weight * levels_at(source + at + (shown - place) * stride, at < size)
            total_weight += weight
        store_levels(target + at, total / total_weight + 0.5, at < size)
    tl.debug_barrier()


@triton.jit
def _sharpened(source: tensor, op: tensor, at: tensor, width: int, height: int) -> tensor:
    x, y = at // 3 % width, at // 3 // width
    inner, level = (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1), levels_at(source + at, y < height)
    total = 4 * level
    for tap in tl.static_range(9):
        total += levels_at(source + at + 3 * ((tap // 3 - 1) * width + tap % 3 - 1), inner)
    smooth = tl.floor(total * (1 / 13) + 0.5)
    return tl.where(inner, smooth + bias_of(op) + real(op, AMOUNT).to(tl.float32) * (level - smooth), level)


@triton.jit
def _warped(source: tensor, op: tensor, at: tensor, width: int, height: int) -> tensor:
    x, y, channel = (at // 3 % width).to(tl.float32) + 0.5, (at // 3 // width).to(tl.float32) + 0.5, at % 3
    depth = _row_of(op, 6, x, y, 1.0)
    across, down = _row_of(op, 0, x, y, _entry(op, 2)), _row_of(op, 3, x, y, _entry(op, 5))
    across, down = tl.where(depth == 1, across, across / depth), tl.where(depth == 1, down, down / depth)
    inside = (across >= 0) & (across < width) & (down >= 0) & (down < height)
    near = (across > -0.5) & (across < width + 0.5) & (down > -0.5) & (down < height + 0.5)
    across, down = tl.where(near, across, -0.5), tl.where(near, down, -0.5)
    resampling = whole(op, FILTER)
    lead = tl.where(resampling == NEAREST, 0.0, 0.5)
    left, top = tl.floor(across - lead), tl.floor(down - lead)
    first, level = tl.where(resampling == BICUBIC, -1, 0), tl.zeros_like(across)
    for row in range(first, resampling + 1):
        line = source + 3 * width * tl.minimum(tl.maximum(top.to(tl.int32) + row, 0), height - 1) + channel
        row_weight = _warp_weight(row, down - lead - top, resampling)
        for column in range(first, resampling + 1):
            place = tl.minimum(tl.maximum(left.to(tl.int32) + column, 0), width - 1)
            weight = row_weight * _warp_weight(column, across - lead - left, resampling)
            level += weight * tl.load(line + 3 * place).to(tl.float32)
    # On tensors torchvision rounds, and fades the image's edge into the fill.
    fades = (whole(op, DIALECT) != ON_PILLOW) & (resampling != NEAREST)
    from_side, from_end = tl.minimum(across, width - across) + 0.5, tl.minimum(down, height - down) + 0.5
    cover = tl.where(fades, tl.minimum(from_side, 1.0) * tl.minimum(from_end, 1.0), inside.to(tl.float32))
    fill = tl.load(op + COLOUR + channel).to(tl.float32)
    return fill + tl.where(fades, 0.5, 1e-3) + (level * cover - fill) * cover


@triton.jit
def _entry(op: tensor, index: tl.constexpr) -> tensor:
    return real(op, MATRIX, index).to(tl.float32)


@triton.jit
def _row_of(op: tensor, first: tl.constexpr, x: tensor, y: tensor, constant: tensor) -> tensor:
    return _entry(op, first) * x + (_entry(op, first + 1) * y + constant)


@triton.jit
def _warp_weight(tap: tensor, near: tensor, resampling: tensor) -> tensor:
    """Of the pixel `tap` places after the one that lies `near` before the point, in Pillow's filters for warps."""
    far = 1 - near
    linear, bend = tl.where(tap == 0, far, near), near * far * tl.where(tap <= 0, far, near)
    cubic = tl.where((tap == 0) | (tap == 1), linear + bend, -bend)
    return tl.where(resampling == NEAREST, 1.0, tl.where(resampling == BICUBIC, cubic, linear))
