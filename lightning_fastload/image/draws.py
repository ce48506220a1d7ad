"""The training draws that do not depend on an image's size: pixel ops, erasing and mixing."""

import math
import random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.draws.ops import Op, Ops
from lightning_fastload.vision.draws.randaugment import RandAugment
from lightning_fastload.vision.geometry import draw_bicubic
from lightning_fastload.vision.timm_recipe import ImageRecipe

NOISE_MARGIN = 256
"""How far the noise table extends beyond an image, which makes room for many different cuts."""

_JITTER_OPS = np.array([Op.BRIGHTNESS, Op.CONTRAST, Op.SATURATION, Op.HUE])
_ERASE_ATTEMPTS = 10
_ERASE_AREA = (0.02, 1 / 3)
_ERASE_RATIO = 0.3


class Erasure(NamedTuple):
    row: int
    top: int
    left: int
    height: int
    width: int
    noise_top: int
    noise_left: int


class Mix(NamedTuple):
    """Sample `i` of `n` is mixed with sample `n - 1 - i`."""

    kept: float
    """The share of a sample that stays its own."""
    box: tuple[int, int, int, int] | None
    """CutMix's top, left, bottom and right; None for Mixup."""


class Draws:
    """A plain class, so that the transfer to the device does not look inside."""

    def __init__(self, recipe: ImageRecipe, training: bool, keys: Keys, batch_key: int) -> None:
        self.ops = _draw_ops(recipe, keys) if training else None
        self.erasures = _draw_erasures(recipe, keys) if training and recipe.re_prob else []
        self.mix = _draw_mix(recipe, batch_key) if training and recipe.mixes else None


def draws_ops(recipe: ImageRecipe) -> bool:
    return bool(recipe.auto_augment or recipe.color_jitter)


def _draw_ops(recipe: ImageRecipe, keys: Keys) -> Ops | None:
    if recipe.auto_augment:
        codes, amounts = RandAugment.parse(recipe.auto_augment).draw(keys)
    elif recipe.color_jitter:
        codes, amounts = _draw_jitter(recipe.color_jitter, keys)
    else:
        return None
    return Ops(codes, amounts, draw_bicubic(recipe, keys, "warp filter", codes.shape[1]))


def _draw_jitter(jitter: float | tuple[float, ...], keys: Keys) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    strengths = np.array((*jitter, 0.0)[:4] if isinstance(jitter, tuple) else (jitter, jitter, jitter, 0.0))
    neutral = np.array([1.0, 1.0, 1.0, 0.0])
    lowest = np.where(_JITTER_OPS == Op.HUE, -strengths, np.maximum(0, neutral - strengths))
    amounts = lowest + (neutral + strengths - lowest) * uniforms(keys, "jitter", 4)
    order = uniforms(keys, "jitter order", 4).argsort(axis=1)
    return np.where(strengths > 0, _JITTER_OPS, Op.NONE)[order], np.take_along_axis(amounts, order, axis=1)


def _draw_erasures(recipe: ImageRecipe, keys: Keys) -> list[Erasure]:
    shape = np.array(recipe.shape)
    draws = uniforms(keys, "erase", 2 * _ERASE_ATTEMPTS + 5)
    shares, shapes, corner, noise, chance = np.split(draws, np.cumsum([_ERASE_ATTEMPTS, _ERASE_ATTEMPTS, 2, 2]), axis=1)
    areas = shape.prod() * (_ERASE_AREA[0] + (_ERASE_AREA[1] - _ERASE_AREA[0]) * shares)
    ratios = _ERASE_RATIO ** (1 - 2 * shapes)
    tries = np.rint(np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2))).astype(np.int64)
    fits = (tries < shape).all(axis=2)
    rows = np.arange(len(keys))
    extents = tries[rows, fits.argmax(axis=1)]
    table = np.column_stack([rows, corner * (shape - extents + 1), extents, noise * NOISE_MARGIN]).astype(np.int64)
    return [Erasure(*row) for row in table[(chance[:, 0] < recipe.re_prob) & fits.any(axis=1)].tolist()]


def _draw_mix(recipe: ImageRecipe, key: int) -> Mix:
    generator = random.Random(key)
    cuts = bool(recipe.cutmix) and (not recipe.mixup or generator.random() < 0.5)
    alpha = recipe.cutmix if cuts else recipe.mixup
    kept = generator.betavariate(alpha, alpha)
    if not cuts:
        return Mix(kept, None)
    edges = []
    for extent in recipe.shape:
        side, centre = int(extent * math.sqrt(1 - kept)), int(generator.random() * extent)
        edges.append((max(0, centre - side // 2), min(extent, centre + (side + 1) // 2)))
    (top, bottom), (left, right) = edges
    return Mix(1 - (bottom - top) * (right - left) / math.prod(recipe.shape), (top, left, bottom, right))
