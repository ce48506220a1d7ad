"""What an image backend is asked to load."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.keys import derive_key
from lightning_fastload.image.cache.options import ImageCache
from lightning_fastload.sources.catalog import Split
from lightning_fastload.vision.timm_recipe import ImageRecipe


@dataclass(frozen=True, eq=False)
class ImageTask:
    split: Split
    recipe: ImageRecipe
    training: bool
    num_classes: int
    skip_bad_files: bool = False
    transform: Callable[[Any], Any] | None = None
    """The user's own, in place of the recipe."""
    cache: ImageCache | None = None
    cumulative_weights: np.ndarray | None = None
    """Of weighted sampling, which a substitute must respect too."""

    def __len__(self) -> int:
        return len(self.split)

    def substitute_for(self, key: int, attempt: int) -> int:
        """The sample to try in place of a bad one."""
        draw, cumulative = derive_key(key, "substitute", attempt), self.cumulative_weights
        if cumulative is None:
            return draw % len(self)
        return int(cumulative.searchsorted((draw >> 11) * 2.0**-53 * cumulative[-1], "right"))

    def refuse_transform(self, backend: str) -> None:
        if self.transform is not None:
            option = "transform" if self.training else "eval_transform"
            raise ConfigError(f"Backend {backend!r} cannot run {option}=. Use a recipe, or backend 'cpu' or 'pytorch'.")

    def refuse_tiled_cache(self, backend: str) -> None:
        if self.cache is not None and self.cache.format == "tiled":
            raise ConfigError(f"Backend {backend!r} cannot use a 'tiled' cache. Use 'raw' or 'jpeg', or backend 'cpu'.")
