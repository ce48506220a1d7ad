"""The pixel operations that a recipe can draw, apart from how any backend executes them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from lightning_fastload.core.keys import Keys
from lightning_fastload.vision.geometry import Pairs
from lightning_fastload.vision.steps.base import Filter, Step


class Op(IntEnum):
    NONE = 0
    AUTOCONTRAST = 1
    EQUALIZE = 2
    INVERT = 3
    ROTATE = 4
    POSTERIZE = 5
    SOLARIZE = 6
    SOLARIZE_ADD = 7
    SATURATION = 8
    CONTRAST = 9
    BRIGHTNESS = 10
    SHARPNESS = 11
    SHEAR_X = 12
    SHEAR_Y = 13
    TRANSLATE_X = 14
    TRANSLATE_Y = 15
    HUE = 16
    SHIFT_X = 17
    """By pixels, where `TRANSLATE_X` goes by a share of the width."""
    SHIFT_Y = 18
    WARP = 19
    """By any matrix."""
    BLUR = 20
    """torchvision's Gaussian, cut off at `reach`, on an image that is reflected at its edges."""
    BOX_BLUR = 21
    """Pillow's Gaussian, which is three box filters."""
    BLOT = 22
    """Paints `box` in `colour`."""
    PERMUTE = 23
    """Each channel takes the one that `colour` names."""


WARPS = frozenset(
    {Op.ROTATE, Op.SHEAR_X, Op.SHEAR_Y, Op.TRANSLATE_X, Op.TRANSLATE_Y, Op.SHIFT_X, Op.SHIFT_Y, Op.WARP},
)


class Dialect(IntEnum):
    """What torchvision would apply an op to. That decides its rounding, how hue turns, and the edges of a warp."""

    PILLOW = 0
    BYTES = 1
    FLOATS = 2


OP = np.dtype(
    [
        ("code", np.int32),
        ("dialect", np.int32),
        # As timm's or torchvision's function takes it: degrees, bits, a threshold, a factor, a share, a sigma.
        ("amount", np.float64),
        # Output point (x, y) of a warp shows input point (ax + by + c, dx + ey + f) / (gx + hy + 1).
        ("matrix", np.float64, 8),
        ("filter", np.int32),
        ("reach", np.int32, 2),
        ("box", np.int32, 4),  # Left, top, right and bottom.
        ("colour", np.uint8, 3),  # Also of what a warp uncovers.
    ],
    align=True,
)
Ops = np.ndarray
"""Of `OP`, indexed by sample and layer. Each sample gets its layers in order."""

_PILLOW_FRACTIONS = 1 << 16


def make_ops(codes: Any, **fields: Any) -> Ops:
    """`codes` has the shape of the result, to which the other fields are broadcast."""
    ops = np.zeros(np.shape(codes), OP)
    for name, values in {"code": codes, **fields}.items():
        ops[name] = values
    return ops


@dataclass(frozen=True, kw_only=True)
class PixelStep(Step, ABC):
    """Changes the pixels of a uint8 image and keeps its size."""

    dialect: Dialect = field(default=Dialect.PILLOW, repr=False)

    @abstractmethod
    def ops(self, keys: Keys, sizes: Pairs) -> Ops: ...


@dataclass(frozen=True)
class PixelOps(Step):
    """Neighbouring pixel steps, whose draws form one table. Kernels can then fuse across them."""

    steps: tuple[PixelStep, ...]

    @property
    def parts(self) -> tuple[PixelStep, ...]:
        return self.steps

    def draw(self, keys: Keys, batch_key: int, sizes: Pairs) -> Ops:
        tables = []
        for step in self.steps:
            own = keys ^ np.uint64(step.salt)
            tables.append(ops := step.ops(own, sizes))
            ops["dialect"] = step.dialect
            if step.when:
                ops["code"] *= step.applies(own)[:, None]
        # As bytes, because NumPy joins records field by field.
        return with_matrices(np.concatenate([each.view(np.uint8) for each in tables], axis=1).view(OP), sizes)


def with_matrices(ops: Ops, sizes: Pairs) -> Ops:
    """Fill in the matrix of each warp that is given by an amount."""
    rows, layers = np.nonzero(np.isin(ops["code"], list(WARPS)))
    if not len(rows):
        return ops
    warps, (width, height) = ops[rows, layers], sizes[rows].T

    def amount(code: Op) -> np.ndarray:
        return np.where(warps["code"] == code, warps["amount"], 0)

    angle, x, y = np.radians(amount(Op.ROTATE)), width / 2, height / 2
    cos, sin, zero = np.cos(angle), np.sin(angle), np.zeros(len(rows))
    across = x - cos * x + sin * y + amount(Op.TRANSLATE_X) * width + amount(Op.SHIFT_X)
    down = y - sin * x - cos * y + amount(Op.TRANSLATE_Y) * height + amount(Op.SHIFT_Y)
    matrices = np.stack([cos, amount(Op.SHEAR_X) - sin, across, amount(Op.SHEAR_Y) + sin, cos, down, zero, zero], 1)
    matrices = np.where(warps["code"][:, None] == Op.WARP, warps["matrix"], matrices)
    coarse = (warps["filter"] == Filter.NEAREST) & (warps["dialect"] == Dialect.PILLOW) & ~matrices[:, 6:].any(axis=1)
    matrices[coarse, :6] = _in_fixed_point(matrices[coarse, :6].reshape(-1, 2, 3)).reshape(-1, 6)
    ops["matrix"][rows, layers] = matrices
    return ops


def _in_fixed_point(matrices: np.ndarray) -> np.ndarray:
    """Pillow finds nearest pixels in fixed point. Under a shear, that decides where whole rows come from."""
    matrices[..., 2] += matrices[..., :2].sum(axis=2) / 2
    matrices = np.floor(matrices * _PILLOW_FRACTIONS + 0.5) / _PILLOW_FRACTIONS
    matrices[..., 2] -= matrices[..., :2].sum(axis=2) / 2
    return matrices
