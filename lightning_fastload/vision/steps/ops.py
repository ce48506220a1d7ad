"""The pixel operations that a recipe can draw, apart from how any backend executes them."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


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


WARPS = (Op.ROTATE, Op.SHEAR_X, Op.SHEAR_Y, Op.TRANSLATE_X, Op.TRANSLATE_Y)


class Ops(NamedTuple):
    """A batch's operations as (sample, layer) arrays. Each sample gets its layers in order."""

    codes: NDArray[np.int64]
    amounts: NDArray[np.float64]
    """The op's argument as timm's function of that name takes it: degrees, bits, a threshold, a factor, a share."""
    bicubic: NDArray[np.bool_]
    """How a warp interpolates."""

    def of_sample(self, row: int) -> list[tuple[Op, float, bool]]:
        layers = zip(self.codes[row].tolist(), self.amounts[row].tolist(), self.bicubic[row].tolist(), strict=True)
        return [(Op(code), amount, bicubic) for code, amount, bicubic in layers if code]


def warp_matrix(op: int, amount: float, width: int, height: int) -> tuple[float, ...]:
    """(a, b, c, d, e, f): output point (x, y) shows input point (ax + by + c, dx + ey + f)."""
    if op == Op.ROTATE:
        cos, sin, x, y = math.cos(math.radians(amount)), math.sin(math.radians(amount)), width / 2, height / 2
        return cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y
    matrix = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
    entries = {Op.SHEAR_X: (1, 1), Op.TRANSLATE_X: (2, width), Op.SHEAR_Y: (3, 1), Op.TRANSLATE_Y: (5, height)}
    index, unit = entries[Op(op)]
    matrix[index] = amount * unit
    return tuple(matrix)
