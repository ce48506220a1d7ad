"""The pixel operations on one Pillow image: the reference for the other implementations."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from lightning_fastload.vision.draws.ops import WARPS, Op, warp_matrix
from lightning_fastload.vision.kernels.numba.resize import pillow_filter

_LEVELS = np.arange(256)


def apply_op(image: Image.Image, op: Op, amount: float, bicubic: bool, fill: tuple[int, ...]) -> Image.Image:
    if op in WARPS:
        matrix = warp_matrix(op, amount, *image.size)
        return image.transform(image.size, Image.Transform.AFFINE, matrix, pillow_filter(bicubic), fillcolor=fill)
    return _OPS[op](image, amount)


def _look_up(image: Image.Image, table: np.ndarray) -> Image.Image:
    return image.point(table.tolist() * 3)


def _shift_hue(image: Image.Image, turns: float) -> Image.Image:
    hue, saturation, value = image.convert("HSV").split()
    hue = hue.point(((_LEVELS + int(turns * 255)) % 256).tolist())
    return Image.merge("HSV", (hue, saturation, value)).convert("RGB")


_OPS: dict[Op, Callable[[Image.Image, float], Image.Image]] = {
    Op.AUTOCONTRAST: lambda image, _: ImageOps.autocontrast(image),
    Op.EQUALIZE: lambda image, _: ImageOps.equalize(image),
    Op.INVERT: lambda image, _: _look_up(image, 255 - _LEVELS),
    Op.POSTERIZE: lambda image, bits: _look_up(image, _LEVELS & -(1 << 8 - min(8, max(0, int(bits))))),
    Op.SOLARIZE: lambda image, limit: _look_up(image, np.where(limit > _LEVELS, _LEVELS, 255 - _LEVELS)),
    Op.SOLARIZE_ADD: lambda image, add: _look_up(image, np.where(_LEVELS < 128, _LEVELS + int(add), _LEVELS)),
    Op.SATURATION: lambda image, factor: ImageEnhance.Color(image).enhance(factor),
    Op.CONTRAST: lambda image, factor: ImageEnhance.Contrast(image).enhance(factor),
    Op.BRIGHTNESS: lambda image, factor: ImageEnhance.Brightness(image).enhance(factor),
    Op.SHARPNESS: lambda image, factor: ImageEnhance.Sharpness(image).enhance(factor),
    Op.HUE: _shift_hue,
}
