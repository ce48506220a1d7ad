"""What a backend for any kind of picture is asked to load."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lightning_fastload.core.keys import derive_key
from lightning_fastload.sources.catalog import Split
from lightning_fastload.vision.steps.base import Steps
from lightning_fastload.vision.timm_recipe import ImageRecipe


@dataclass(frozen=True, eq=False)
class VisionTask:
    noun: ClassVar[str] = "file"
    """What messages call a sample's file."""

    split: Split
    recipe: ImageRecipe
    steps: Steps
    """What the recipe comes to for this split."""
    training: bool
    num_classes: int
    skip_bad_files: bool = False
    cumulative_weights: np.ndarray | None = None
    """Of weighted sampling, which a substitute must respect too."""

    def __len__(self) -> int:
        return len(self.split)

    def describe(self, sample_id: int) -> str:
        return self.split.files.path(sample_id)

    def substitute_for(self, key: int, attempt: int) -> int:
        """The sample to try in place of a bad one."""
        draw, cumulative = derive_key(key, "substitute", attempt), self.cumulative_weights
        if cumulative is None:
            return draw % len(self)
        return int(cumulative.searchsorted((draw >> 11) * 2.0**-53 * cumulative[-1], "right"))
