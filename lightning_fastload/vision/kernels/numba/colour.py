"""Runs of ops that treat each pixel by itself, fused into one pass. They round as their `Dialect` does.

A few hundred pixels at a time become three rows of floats, which stay in the first cache while every op has its turn.
Each loop is free of branches, so that LLVM turns it into vector instructions.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from lightning_fastload.core.jit import kernel, lean_kernel
from lightning_fastload.vision.kernels.numba.resize import Pixels
from lightning_fastload.vision.steps.ops import Dialect, Op, Ops

Floats = NDArray[np.float32]

PER_LEVEL = frozenset({Op.INVERT, Op.POSTERIZE, Op.SOLARIZE, Op.SOLARIZE_ADD, Op.BRIGHTNESS, Op.CONTRAST})
ACROSS_CHANNELS = frozenset({Op.SATURATION, Op.HUE, Op.PERMUTE})

_CHUNK = 512
_ZERO, _HALF, _ONE, _WHITE = float32(0), float32(0.5), float32(1), float32(255)


@kernel(error_model="numpy")
def recolour(pixels: Pixels, ops: Ops, splits_channels: bool, mean_grey: float, measures: bool) -> float:
    """Run `ops` in place. `mean_grey` is for a contrast among them. With `measures`, returns that of the result."""
    flat, total = pixels.reshape(-1), 0.0
    all_rows = np.empty(3 * _CHUNK, float32)
    for start in range(0, len(flat), 3 * _CHUNK):
        chunk = flat[start : start + 3 * _CHUNK]
        count, levels = len(chunk) // 3, all_rows[: len(chunk)]
        red, green, blue = levels[:count], levels[count : 2 * count], levels[2 * count :]
        if splits_channels:
            _split(chunk, red, green, blue)
        else:
            _widen(chunk, levels)
        for op in ops:
            amount, bias = float32(op.amount), _HALF if op.dialect == Dialect.FLOATS.value else _ZERO
            if op.code == Op.BRIGHTNESS.value:
                _blend(levels, _ZERO, amount, bias)
            elif op.code == Op.CONTRAST.value:
                _blend(levels, float32(mean_grey), amount, bias)
            elif op.code == Op.SATURATION.value:
                _saturate(red, green, blue, amount, _ZERO if op.dialect == Dialect.BYTES.value else _HALF, bias)
            elif op.code == Op.HUE.value and op.dialect == Dialect.PILLOW.value:
                _turn_hue_in_bytes(red, green, blue, float32(int(op.amount * 255) % 256))
            elif op.code == Op.HUE.value:
                _turn_hue(red, green, blue, float32(op.amount % 1 * 6), _ONE if bias else float32(255.999 / 255), bias)
            elif op.code == Op.SOLARIZE.value or op.code == Op.INVERT.value:
                _solarise(levels, amount if op.code == Op.SOLARIZE.value else _ZERO)
            elif op.code == Op.SOLARIZE_ADD.value:
                _add_to_dark(levels, float32(int(amount)))
            elif op.code == Op.POSTERIZE.value:
                _posterise(levels, float32(256 >> min(8, max(0, int(amount)))))
            elif op.code == Op.PERMUTE.value:
                planes = levels.reshape(3, count).copy()
                _widen(planes[op.colour[0]], red)
                _widen(planes[op.colour[1]], green)
                _widen(planes[op.colour[2]], blue)
        if measures:
            total += _sum_of_greys(red, green, blue)
        if len(ops) and splits_channels:
            _join(red, green, blue, chunk)
        elif len(ops):
            _narrow(levels, chunk)
    return int(3 * total / len(flat) + 0.5)


@lean_kernel
def _split(chunk: Pixels, red: Floats, green: Floats, blue: Floats) -> None:
    for x in range(len(red)):
        red[x], green[x], blue[x] = chunk[3 * x], chunk[3 * x + 1], chunk[3 * x + 2]


@lean_kernel
def _join(red: Floats, green: Floats, blue: Floats, chunk: Pixels) -> None:
    for x in range(len(red)):
        chunk[3 * x], chunk[3 * x + 1], chunk[3 * x + 2] = np.int32(red[x]), np.int32(green[x]), np.int32(blue[x])


@lean_kernel
def _widen(chunk: np.ndarray, levels: Floats) -> None:
    for x in range(len(levels)):
        levels[x] = chunk[x]


@lean_kernel
def _narrow(levels: Floats, chunk: Pixels) -> None:
    for x in range(len(levels)):
        chunk[x] = np.int32(levels[x])


@kernel(inline="always")
def larger(first: float32, second: float32) -> float32:
    """In the form that is one instruction, which `max` with its rules for NaN is not."""
    return first if first > second else second


@kernel(inline="always")
def smaller(first: float32, second: float32) -> float32:
    return first if first < second else second


@kernel(inline="always")
def to_level(value: float32) -> float32:
    return np.floor(smaller(larger(value, _ZERO), _WHITE))


@kernel(inline="always")
def _grey(red: float32, green: float32, blue: float32, bias: float32) -> float32:
    """Pillow's 16-bit weights. All sums are exact in float32."""
    return np.floor(red * float32(19595 / 65536) + green * float32(38470 / 65536) + blue * float32(7471 / 65536) + bias)


@kernel(fastmath={"reassoc"})
def _sum_of_greys(red: Floats, green: Floats, blue: Floats) -> float32:
    total = _ZERO
    for x in range(len(red)):
        total += _grey(red[x], green[x], blue[x], _HALF)
    return total


@lean_kernel
def _blend(levels: Floats, base: float32, factor: float32, bias: float32) -> None:
    for x in range(len(levels)):
        levels[x] = to_level(base + bias + factor * (levels[x] - base))


@lean_kernel
def _saturate(red: Floats, green: Floats, blue: Floats, factor: float32, grey_bias: float32, bias: float32) -> None:
    for x in range(len(red)):
        r, g, b = red[x], green[x], blue[x]
        grey = _grey(r, g, b, grey_bias)
        red[x] = to_level(grey + bias + factor * (r - grey))
        green[x] = to_level(grey + bias + factor * (g - grey))
        blue[x] = to_level(grey + bias + factor * (b - grey))


@lean_kernel
def _solarise(levels: Floats, threshold: float32) -> None:
    for x in range(len(levels)):
        levels[x] = levels[x] if levels[x] < threshold else _WHITE - levels[x]


@lean_kernel
def _add_to_dark(levels: Floats, addition: float32) -> None:
    for x in range(len(levels)):
        levels[x] = smaller(levels[x] + addition, _WHITE) if levels[x] < float32(128) else levels[x]


@lean_kernel
def _posterise(levels: Floats, step: float32) -> None:
    inverse = _ONE / step
    for x in range(len(levels)):
        levels[x] = np.floor(levels[x] * inverse) * step


@kernel(inline="always")
def _hue_of(r: float32, g: float32, b: float32) -> tuple[float32, float32, float32]:
    """The brightest channel, its lead over the darkest, and the hue in sixths of a turn times that lead."""
    value = larger(r, larger(g, b))
    spread = value - smaller(r, smaller(g, b))
    if_red, if_green, if_blue = g - b, float32(2) * spread + b - r, float32(4) * spread + r - g
    if_red = if_red + float32(6) * spread if if_red < _ZERO else if_red
    otherwise = if_green if g == value else if_blue
    return value, spread, if_red if r == value else otherwise


@kernel(inline="always")
def _channels(value: float32, spread: float32, sixths: float32) -> tuple[float32, float32, float32]:
    """For a hue from 0 to 6. Each channel falls and rises with the distance from its own hue or the opposite one."""
    red = smaller(larger(float32(2) - abs(sixths - float32(3)), _ZERO), _ONE)
    green = smaller(larger(abs(sixths - float32(2)) - _ONE, _ZERO), _ONE)
    blue = smaller(larger(abs(sixths - float32(4)) - _ONE, _ZERO), _ONE)
    return value - spread * red, value - spread * green, value - spread * blue


@kernel(error_model="numpy")
def _turn_hue_in_bytes(red: Floats, green: Floats, blue: Floats, steps: float32) -> None:
    """By way of 8-bit HSV, as Pillow goes."""
    for x in range(len(red)):
        value, spread, sixths = _hue_of(red[x], green[x], blue[x])
        hue = np.floor(sixths * float32(42.5) / larger(spread, _ONE)) + steps
        hue = hue - float32(256) if hue > _WHITE else hue
        saturation = np.floor(spread * _WHITE / larger(value, _ONE))
        r, g, b = _channels(value + _HALF, value * saturation * float32(1 / 255), hue * float32(6 / 255))
        red[x], green[x], blue[x] = np.floor(r), np.floor(g), np.floor(b)


@kernel(error_model="numpy")
def _turn_hue(red: Floats, green: Floats, blue: Floats, turn: float32, gain: float32, bias: float32) -> None:
    for x in range(len(red)):
        value, spread, sixths = _hue_of(red[x], green[x], blue[x])
        hue = sixths / larger(spread, _ONE) + turn
        r, g, b = _channels(value * gain + bias, spread * gain, hue - float32(6) if hue > float32(6) else hue)
        red[x], green[x], blue[x] = np.floor(r), np.floor(g), np.floor(b)
