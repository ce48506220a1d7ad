"""The steps on one Pillow image: the reference for the other implementations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from lightning_fastload.vision.geometry import Cut, Move, Scale
from lightning_fastload.vision.kernels.arrays import extend
from lightning_fastload.vision.kernels.torch import ops as torch_ops
from lightning_fastload.vision.steps.base import Colour, Filter, Step
from lightning_fastload.vision.steps.framing import Extend, Framing, Reframe
from lightning_fastload.vision.steps.ops import WARPS, Dialect, Op, Ops, PixelOps

_LEVELS = np.arange(256)


def apply_move(image: Image.Image, move: Move, index: int, padding: Colour | None) -> Image.Image:
    """Do to an image what a move has for sample `index`."""
    if isinstance(move, Scale):
        resampling = Image.Resampling.BICUBIC if move.bicubic[index] else Image.Resampling.BILINEAR
        return image.resize(tuple(move.size[index].tolist()), resampling)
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


def _reframe(image: Image.Image, step: Reframe, framing: Framing, row: int) -> Image.Image:
    """The moves are not folded, so this is a check on the folding."""
    for move in framing.moves:
        image = apply_move(image, move, row, step.padding)
    return image


def apply_ops(image: Image.Image, ops: Ops) -> Image.Image:
    for op in ops[ops["code"] != Op.NONE]:
        code = Op(op["code"])
        if op["dialect"] != Dialect.PILLOW or code not in WARPS | _OPS.keys():
            # torchvision does these on tensors too.
            batch = torch.from_numpy(np.array(image))[None]
            torch_ops.apply_ops(batch, np.array([[op]]))
            image = Image.fromarray(batch[0].numpy())
        elif code in WARPS:
            matrix, resampling = op["matrix"].tolist(), Image.Resampling[Filter(op["filter"]).name]
            kind = Image.Transform.PERSPECTIVE if any(matrix[6:]) else Image.Transform.AFFINE
            image = image.transform(image.size, kind, matrix, resampling, fillcolor=tuple(op["colour"].tolist()))
        else:
            image = _OPS[code](image, float(op["amount"]))
    return image


KERNELS: dict[type[Step], Callable[[Image.Image, Any, Any, int], Image.Image]] = {
    Reframe: _reframe,
    Extend: lambda image, *drawn: Image.fromarray(extend(np.asarray(image), *drawn)),
    PixelOps: lambda image, step, ops, row: apply_ops(image, ops[row]),
}
"""From an image, a step, its draws and the image's row to the new image."""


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
    Op.BOX_BLUR: lambda image, sigma: image.filter(ImageFilter.GaussianBlur(sigma)),
}
