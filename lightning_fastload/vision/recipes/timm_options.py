"""The steps that an `ImageRecipe` stands for."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Literal

from lightning_fastload.core.keys import derive_key
from lightning_fastload.vision.recipes.image_recipe import ImageRecipe
from lightning_fastload.vision.recipes.timm_strings import parse_policy
from lightning_fastload.vision.steps.base import Gate, Step
from lightning_fastload.vision.steps.conversions import Cast, ChannelsFirst, Normalise
from lightning_fastload.vision.steps.erasing import Boxes, Erase
from lightning_fastload.vision.steps.geometric import (
    CentreCrop,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    ResizeKeepRatio,
)
from lightning_fastload.vision.steps.mixing import Mix
from lightning_fastload.vision.steps.ops import Op
from lightning_fastload.vision.steps.pixels.colour import Apply, Blur, ColourJitter
from lightning_fastload.vision.steps.sequence import Steps

_FITS: dict[str, Literal["cover", "inside", "exact"]] = {"center": "cover", "border": "inside", "squash": "exact"}


@lru_cache(maxsize=32)
def steps_of(recipe: ImageRecipe, training: bool) -> Steps:
    steps = [*_training_crop(recipe), *_augmentations(recipe)] if training else list(_evaluation(recipe))
    if recipe.dtype != "uint8":
        steps.append(Normalise(recipe.mean, recipe.std))
    if training and recipe.re_prob:
        steps.append(Erase(Boxes(recipe.re_prob, counts=(1, recipe.re_count)), recipe.re_mode))
    if training and recipe.mixes:
        steps.append(Mix(recipe.mixup, recipe.cutmix, recipe.mixup_prob, recipe.mixup_switch_prob))
    if recipe.dtype not in ("uint8", "float32"):
        steps.append(Cast(recipe.dtype))
    return Steps.of([*steps, ChannelsFirst()], recipe.channels_last)


def _training_crop(recipe: ImageRecipe) -> Iterator[Step]:
    size, interpolation = recipe.shape[::-1], recipe.train_interpolation or recipe.interpolation
    if recipe.train_crop_mode == "rrc":
        yield RandomResizedCrop(size, recipe.scale, recipe.ratio, interpolation=interpolation)
    else:
        scale = (0.8, 1.0) if recipe.scale == ImageRecipe.scale else recipe.scale
        ratio = (0.9, 1 / 0.9) if recipe.ratio == ImageRecipe.ratio else recipe.ratio
        yield ResizeKeepRatio(
            size,
            scale_probability=0.5,
            scale=scale,
            scale_is_area=True,
            ratio_probability=0.5,
            ratio=ratio,
            interpolation=interpolation,
        )
        centred = recipe.train_crop_mode == "rkrc"
        yield CentreCrop(size, fill="reflect") if centred else RandomCrop(size, pads_if_needed=True, fill="reflect")
    yield RandomFlip(recipe.hflip, recipe.vflip)


def _augmentations(recipe: ImageRecipe) -> Iterator[Step]:
    def chance(option: str) -> tuple[Gate, ...]:
        probability = getattr(recipe, option)
        return () if probability is None else (Gate(derive_key(option), 0, probability),)

    if recipe.auto_augment:
        yield parse_policy(recipe.auto_augment, recipe.train_interpolation or recipe.interpolation, recipe.mean_colour)
    if recipe.jitters:
        strengths: Any = recipe.color_jitter if isinstance(recipe.color_jitter, tuple) else (recipe.color_jitter,) * 3
        factors = [(max(0, 1 - each), 1 + each) if each else None for each in strengths[:3]]
        hue = (-strengths[-1], strengths[-1]) if any(strengths[3:]) else None
        yield ColourJitter(factors[0], factors[1], factors[2], hue, when=chance("color_jitter_prob"))
    if recipe.grayscale_prob:
        yield Apply(Op.SATURATION, 0.0, when=chance("grayscale_prob"), label="Grayscale()")
    if recipe.gaussian_blur_prob:
        yield Blur((23, 23), (0.1, 2.0), when=chance("gaussian_blur_prob"))


def _evaluation(recipe: ImageRecipe) -> Iterator[Step]:
    height, width = (max(1, math.floor(side / recipe.crop_pct)) for side in recipe.shape)
    yield Resize((width, height), _FITS[recipe.crop_mode], interpolation=recipe.interpolation)
    may_be_smaller = recipe.crop_mode == "border" or recipe.crop_pct > 1
    yield CentreCrop(recipe.shape[::-1], fill=recipe.padding_colour if may_be_smaller else None)
