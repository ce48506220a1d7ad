"""The steps that an `ImageRecipe` stands for."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from lightning_fastload.vision.steps.base import Step, Steps
from lightning_fastload.vision.steps.conversions import Cast, ChannelsFirst, Normalise
from lightning_fastload.vision.steps.erasing import Erase
from lightning_fastload.vision.steps.geometric import CentreCrop, RandomFlip, RandomResizedCrop, Resize
from lightning_fastload.vision.steps.mixing import Mix
from lightning_fastload.vision.steps.policies import ColourJitter, PixelOps
from lightning_fastload.vision.steps.randaugment import RandAugment
from lightning_fastload.vision.timm_recipe import ImageRecipe

_FITS: dict[str, Literal["cover", "inside", "exact"]] = {"center": "cover", "border": "inside", "squash": "exact"}


@lru_cache(maxsize=8)
def steps_of(recipe: ImageRecipe, training: bool) -> Steps:
    steps = list(_training(recipe) if training else _evaluation(recipe))
    if recipe.dtype != "uint8":
        steps.append(Normalise(recipe.mean, recipe.std))
    if training and recipe.re_prob:
        steps.append(Erase(recipe.re_prob, recipe.re_mode))
    if training and recipe.mixes:
        steps.append(Mix(recipe.mixup, recipe.cutmix))
    if recipe.dtype not in ("uint8", "float32"):
        steps.append(Cast(recipe.dtype))
    return Steps((*steps, ChannelsFirst()), recipe.shape, recipe.channels_last)


def _training(recipe: ImageRecipe) -> Iterator[Step]:
    interpolation, jitter = recipe.train_interpolation or recipe.interpolation, recipe.color_jitter
    yield RandomResizedCrop(recipe.shape[::-1], recipe.scale, recipe.ratio, interpolation)
    yield RandomFlip(recipe.hflip, recipe.vflip)
    if recipe.auto_augment:
        yield PixelOps(RandAugment.parse(recipe.auto_augment), interpolation, recipe.mean_colour)
    elif jitter:
        strengths = jitter if isinstance(jitter, tuple) else (jitter, jitter, jitter)
        yield PixelOps(ColourJitter(*strengths), interpolation, recipe.mean_colour)


def _evaluation(recipe: ImageRecipe) -> Iterator[Step]:
    height, width = (max(1, math.floor(side / recipe.crop_pct)) for side in recipe.shape)
    yield Resize((width, height), _FITS[recipe.crop_mode], recipe.interpolation)
    may_be_smaller = recipe.crop_mode == "border" or recipe.crop_pct > 1
    yield CentreCrop(recipe.shape[::-1], recipe.padding_colour if may_be_smaller else None)
