"""The ops that need no pixel's neighbours, on one image in place. One program does the whole image."""

import triton
import triton.language as tl
from triton.language import tensor

from lightning_fastload.vision.kernels.triton.records import (
    AMOUNT,
    BOX,
    CODE,
    COLOUR,
    DIALECT,
    ON_BYTES,
    ON_PILLOW,
    bias_of,
    levels_at,
    real,
    store_levels,
    whole,
)
from lightning_fastload.vision.steps.ops import Op

AUTOCONTRAST, EQUALIZE, INVERT, POSTERIZE, SOLARIZE, SOLARIZE_ADD, SATURATION, CONTRAST, HUE, BLOT, PERMUTE = (
    tl.constexpr(int(Op[name]))
    for name in [
        "AUTOCONTRAST",
        "EQUALIZE",
        "INVERT",
        "POSTERIZE",
        "SOLARIZE",
        "SOLARIZE_ADD",
        "SATURATION",
        "CONTRAST",
        "HUE",
        "BLOT",
        "PERMUTE",
    ]
)


@triton.jit
def spread_levels(image: tensor, table: tensor, op: tensor, pixels: int, BLOCK: tl.constexpr) -> None:
    """Autocontrast and equalising. `table` is room for 256 levels."""
    levels = tl.arange(0, 256)
    for channel in range(3):
        counts = tl.zeros([256], tl.int32)
        for start in range(0, pixels, BLOCK):
            at = start + tl.arange(0, BLOCK)
            counts += tl.histogram(tl.load(image + 3 * at + channel, at < pixels, 0).to(tl.int32), 256)
        counts -= tl.where(levels == 0, tl.cdiv(pixels, BLOCK) * BLOCK - pixels, 0)  # What lay past the end.
        low, high = tl.min(tl.where(counts > 0, levels, 255)), tl.max(tl.where(counts > 0, levels, 0))
        spread = tl.maximum(high - low, 1)
        stretched = ((levels - low) * 255 + tl.where(bias_of(op) > 0, spread // 2, 0)) // spread
        step = (pixels - tl.sum(tl.where(levels == high, counts, 0))) // 255
        evened = (tl.cumsum(counts, 0) - counts + step // 2) // tl.maximum(step, 1)
        stretched, evened = tl.where(high > low, stretched, levels), tl.where(step > 0, evened, levels)
        store_levels(
            table + levels, tl.where(whole(op, CODE) == EQUALIZE, evened, stretched).to(tl.float32), levels >= 0
        )
        tl.debug_barrier()
        for start in range(0, pixels, BLOCK):
            at = start + tl.arange(0, BLOCK)
            before = tl.load(image + 3 * at + channel, at < pixels, 0).to(tl.int32)
            tl.store(image + 3 * at + channel, tl.load(table + before), at < pixels)
        tl.debug_barrier()


@triton.jit
def recolour(image: tensor, op: tensor, width: int, pixels: int, BLOCK: tl.constexpr) -> None:
    code, amount, bias = whole(op, CODE), real(op, AMOUNT).to(tl.float32), bias_of(op)
    mean = 0.0
    if code == CONTRAST:
        sums = tl.zeros([BLOCK], tl.int64)
        for start in range(0, pixels, BLOCK):
            at = start + tl.arange(0, BLOCK)
            red, green, blue = _pixels_at(image + 3 * at, at < pixels)
            sums += _grey(red, green, blue, 0.5).to(tl.int64)
        mean = ((2 * tl.sum(sums) + pixels) // (2 * pixels)).to(tl.float32)
    for start in range(0, pixels, BLOCK):
        at = start + tl.arange(0, BLOCK)
        red, green, blue = _pixels_at(image + 3 * at, at < pixels)
        if code == HUE:
            red, green, blue = _turned(red, green, blue, op)
        elif code == PERMUTE:
            red, green, blue = (
                _named(op, 0, red, green, blue),
                _named(op, 1, red, green, blue),
                _named(op, 2, red, green, blue),
            )
        elif code == BLOT:
            x, y = at % width, at // width
            hit = (
                (x >= whole(op, BOX, 0)) & (y >= whole(op, BOX, 1)) & (x < whole(op, BOX, 2)) & (y < whole(op, BOX, 3))
            )
            red = tl.where(hit, tl.load(op + COLOUR).to(tl.float32), red)
            green = tl.where(hit, tl.load(op + COLOUR + 1).to(tl.float32), green)
            blue = tl.where(hit, tl.load(op + COLOUR + 2).to(tl.float32), blue)
        else:
            grey = _grey(red, green, blue, tl.where(whole(op, DIALECT) == ON_BYTES, 0.0, 0.5))
            base = tl.where(code == SATURATION, grey, mean)
            red = _changed(red, base, code, amount, bias)
            green = _changed(green, base, code, amount, bias)
            blue = _changed(blue, base, code, amount, bias)
        store_levels(image + 3 * at, red, at < pixels)
        store_levels(image + 3 * at + 1, green, at < pixels)
        store_levels(image + 3 * at + 2, blue, at < pixels)


@triton.jit
def _pixels_at(places: tensor, exists: tensor) -> tuple[tensor, ...]:
    return levels_at(places, exists), levels_at(places + 1, exists), levels_at(places + 2, exists)


@triton.jit
def _grey(red: tensor, green: tensor, blue: tensor, bias: tensor) -> tensor:
    return tl.floor((red * 19595 + green * 38470 + blue * 7471) * (1 / 65536) + bias)


@triton.jit
def _changed(level: tensor, base: tensor, code: tensor, amount: tensor, bias: tensor) -> tensor:
    """By an op on single levels. Brightness, contrast and saturation differ only in `base`."""
    kept_bits = tl.minimum(tl.maximum(amount, 0.0), 8.0).to(tl.int32)
    result = base + bias + amount * (level - base)
    result = tl.where(
        code == POSTERIZE, (level.to(tl.int32) >> (8 - kept_bits) << (8 - kept_bits)).to(tl.float32), result
    )
    result = tl.where(code == SOLARIZE_ADD, tl.where(level < 128, level + tl.floor(amount), level), result)
    result = tl.where(code == SOLARIZE, tl.where(level < amount, level, 255 - level), result)
    return tl.where(code == INVERT, 255 - level, result)


@triton.jit
def _named(op: tensor, channel: tl.constexpr, red: tensor, green: tensor, blue: tensor) -> tensor:
    source = tl.load(op + COLOUR + channel)
    return tl.where(source == 0, red, tl.where(source == 1, green, blue))


@triton.jit
def _turned(red: tensor, green: tensor, blue: tensor, op: tensor) -> tuple[tensor, ...]:
    value = tl.maximum(red, tl.maximum(green, blue))
    spread = value - tl.minimum(red, tl.minimum(green, blue))
    sixths = tl.where(green == value, 2 * spread + blue - red, 4 * spread + red - green)
    sixths = tl.where(red == value, green - blue + tl.where(green < blue, 6 * spread, 0.0), sixths)
    turns, dialect = real(op, AMOUNT), whole(op, DIALECT)
    if dialect == ON_PILLOW:
        # By way of 8-bit HSV, in integers, since a GPU's division of floats is not exact.
        steps = sixths.to(tl.int32) * 255 // tl.maximum(6 * spread.to(tl.int32), 1) + (turns * 255).to(tl.int32)
        hue = (steps & 255).to(tl.float32) * (6 / 255)
        spread = value * (spread.to(tl.int32) * 255 // tl.maximum(value.to(tl.int32), 1)).to(tl.float32) * (1 / 255)
    else:
        hue = sixths / tl.maximum(spread, 1.0) + 6 * turns.to(tl.float32)
        hue -= 6 * tl.floor(hue * (1 / 6))
    gain, bias = tl.where(dialect == ON_BYTES, 255.999 / 255, 1.0), tl.where(dialect == ON_BYTES, 0.0, 0.5)
    value, spread = value * gain + bias, spread * gain
    red = value - spread * tl.minimum(tl.maximum(2 - tl.abs(hue - 3), 0.0), 1.0)
    green = value - spread * tl.minimum(tl.maximum(tl.abs(hue - 2) - 1, 0.0), 1.0)
    return red, green, value - spread * tl.minimum(tl.maximum(tl.abs(hue - 4) - 1, 0.0), 1.0)
