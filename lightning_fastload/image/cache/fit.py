"""Whether a cache that shrinks images suits a training recipe."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.core.keys import keys_at
from lightning_fastload.image.cache.options import ImageCache
from lightning_fastload.vision.geometry import Size
from lightning_fastload.vision.recipes.image_recipe import ImageRecipe
from lightning_fastload.vision.steps.base import Step
from lightning_fastload.vision.steps.boxes import IoUCrop
from lightning_fastload.vision.steps.conversions import Normalise
from lightning_fastload.vision.steps.framing import GeometricStep, Reframe
from lightning_fastload.vision.steps.geometric import ZoomOut
from lightning_fastload.vision.steps.pixels.colour import Apply, ColourJitter
from lightning_fastload.vision.steps.pixels.warps import Warp
from lightning_fastload.vision.steps.sequence import Steps

_TRIALS = 256


def warn_if_below(cache: ImageCache, recipe: ImageRecipe) -> None:
    if cache.format != "tiled" and cache.short_side < min(recipe.shape):
        warnings.warn(
            f"The cache's short_side={cache.short_side} is below the recipe's size, so every training crop is "
            "enlarged from fewer pixels. Raise short_side.",
            FastloadWarning,
            stacklevel=3,
        )


def check_fit(cache: ImageCache, steps: Steps, some_sizes: Callable[[], Sequence[Size]]) -> None:
    """The cap must not change what a step means, nor leave less than the first resize makes."""
    if cache.format == "tiled":
        return
    for part in steps.parts:
        if isinstance(part, GeometricStep) and part.scales:
            square = np.full((_TRIALS, 2), cache.short_side)
            needed = int(Reframe((part,)).draw(keys_at(0, np.arange(_TRIALS)), 0, square).after.min(axis=1).max())
            if needed > cache.short_side:
                raise ConfigError(
                    f"The cache's short_side={cache.short_side} is too small for {part.name}, which makes a short side "
                    f"of {needed}. Raise short_side to that, or use a 'tiled' cache."
                )
            if part.always_applies:
                return
        elif isinstance(part, Normalise):
            break
        elif not _ignores_scale(part):
            _require_whole(cache, some_sizes(), f"{part.name}, which works on the original's pixels")
            return
    if steps.foreign is None:
        _require_whole(cache, some_sizes(), "a recipe that does not always resize")


def _require_whole(cache: ImageCache, sizes: Sequence[Size], needer: str) -> None:
    if (largest := max(map(min, sizes), default=0)) > cache.short_side:
        raise ConfigError(
            f"The cache's short_side={cache.short_side} is too small for {needer}, and some images have a short side "
            f"of {largest}. Resize first, raise short_side, or use a 'tiled' cache."
        )


def _ignores_scale(step: Step) -> bool:
    if isinstance(step, GeometricStep):
        return not step.resizes or isinstance(step, IoUCrop | ZoomOut)
    return isinstance(step, Apply | ColourJitter) or (isinstance(step, Warp) and not getattr(step, "centre", None))
