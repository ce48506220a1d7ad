"""The steps on one Pillow image: the reference for the other implementations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from lightning_fastload.vision.geometry import Cut, Move, Scale
from lightning_fastload.vision.steps.base import Colour, Step
from lightning_fastload.vision.steps.ops import WARPS, Op, Ops, warp_matrix
from lightning_fastload.vision.steps.policies import PixelOps

_LEVELS = np.arange(256)


def pillow_filter(bicubic: bool) -> Image.Resampling:
    return Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR


def apply_move(image: Image.Image, move: Move, index: int, padding: Colour | None) -> Image.Image:
    """Do to an image what a move has for sample `index`."""
    if isinstance(move, Scale):
        return image.resize(tuple(move.size[index].tolist()), pillow_filter(move.bicubic[index]))
    if isinstance(move, Cut):
        (left, top), (width, height) = move.corner[index].tolist(), move.size[index].tolist()
        if padding is None:
            return image.crop((left, top, left + width, top + height))
        canvas = Image.new("RGB", (width, height), padding)
        canvas.paste(image, (-left, -top))
        return canvas
    flip_x, flip_y = move.flipped[index]
    image = ImageOps.mirror(image) if flip_x else image
    return ImageOps.flip(image) if flip_y else image


def _pixel_ops(image: Image.Image, step: PixelOps, ops: Ops, row: int) -> Image.Image:
    for op in ops.of_sample(row):
        image = apply_op(image, *op, step.fill)
    return image


KERNELS: dict[type[Step], Callable[[Image.Image, Any, Any, int], Image.Image]] = {PixelOps: _pixel_ops}
"""From an image, a step, its draws and the image's row to the new image."""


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
