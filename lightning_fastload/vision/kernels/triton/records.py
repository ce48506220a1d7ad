"""Reading an `OP` record on the device, as NumPy has laid it out."""

import triton
import triton.language as tl
from triton.language import tensor

from lightning_fastload.vision.steps.ops import OP, Dialect

BYTES = tl.constexpr(OP.itemsize)
CODE, DIALECT, AMOUNT, MATRIX, FILTER, REACH, BOX, COLOUR = (
    tl.constexpr(dict(OP.fields or {})[name][1])
    for name in ("code", "dialect", "amount", "matrix", "filter", "reach", "box", "colour")
)
ON_PILLOW, ON_BYTES, ON_FLOATS = (tl.constexpr(int(each)) for each in Dialect)


@triton.jit
def whole(op: tensor, field: tl.constexpr, index: tl.constexpr = 0) -> tensor:
    return tl.load((op + field).to(tl.pointer_type(tl.int32)) + index)


@triton.jit
def real(op: tensor, field: tl.constexpr, index: tl.constexpr = 0) -> tensor:
    return tl.load((op + field).to(tl.pointer_type(tl.float64)) + index)


@triton.jit
def bias_of(op: tensor) -> tensor:
    """What is added before a result is rounded down."""
    return tl.where(whole(op, DIALECT) == ON_FLOATS, 0.5, 0.0)


@triton.jit
def levels_at(places: tensor, exists: tensor) -> tensor:
    return tl.load(places, exists, 0).to(tl.float32)


@triton.jit
def store_levels(places: tensor, values: tensor, exists: tensor) -> None:
    tl.store(places, tl.minimum(tl.maximum(values, 0.0), 255.0).to(tl.int32).to(tl.uint8), exists)
