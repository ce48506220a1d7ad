"""What a backend for any kind of picture is asked to load."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.keys import derive_key, permutation
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.sources.catalog import Split
from lightning_fastload.vision.recipes.image_recipe import ImageRecipe
from lightning_fastload.vision.steps.sequence import Steps

_MOST_MATES = 8


@dataclass(frozen=True, eq=False)
class VisionTask:
    noun: ClassVar[str] = "file"
    """What messages call a sample's file."""

    split: Split
    recipe: ImageRecipe | None
    """None for a `Compose`, with which every worker would have to import torch."""
    views: tuple[Steps, ...]
    """What the recipe comes to for this split."""
    training: bool
    num_classes: int
    skip_bad_files: bool = False
    cumulative_weights: np.ndarray | None = None
    """Of weighted sampling or a sampler's first epoch, which a substitute must respect too."""
    sampled: bool = False
    """Whether a user's sampler chose the samples."""
    lists_views: bool = False
    """Whether the batch has a list of views, even of one."""
    exif: bool = True

    def __len__(self) -> int:
        return len(self.split)

    @property
    def frames(self) -> int:
        """Of one sample."""
        return 1

    @property
    def has_long_heads(self) -> bool:
        """Whether a view needs more than its first geometry before its samples have one size."""
        return any(steps.head > 1 and not steps.ragged for steps in self.views)

    @property
    def user_objects(self) -> dict[str, Any]:
        """The user's own code that the workers run."""
        own = [transform for steps in self.views if steps.foreign for transform in steps.foreign.transforms]
        return {"recipe": own} if own else {}

    def describe(self, sample_id: int) -> str:
        return self.split.files.path(sample_id)

    def refuse_foreign_steps(self, backend: str, able: str) -> None:
        if foreign := next((steps.foreign for steps in self.views if steps.foreign), None):
            raise ConfigError(
                f"Backend {backend!r} cannot run the recipe's step {foreign.names[0]}, which needs your own code. "
                f"Use {able}. `data.describe()` lists where each step runs."
            )

    def substitute_for(self, planned: PlannedBatch, position: int, attempt: int) -> int:
        """The sample to try in place of a bad one."""
        key = int(planned.keys[position])
        if self.sampled and attempt < len(mates := self._mates(planned.ids, int(planned.ids[position]), key)):
            return int(mates[attempt])
        draw, cumulative = derive_key(key, "substitute", attempt), self.cumulative_weights
        if cumulative is None:
            return draw % len(self)
        return int(cumulative.searchsorted((draw >> 11) * 2.0**-53 * cumulative[-1], "right"))

    def _mates(self, batch: np.ndarray, bad: int, key: int) -> np.ndarray:
        """Others of the batch, which the sampler is known to allow. Those with the same target keep its make-up."""
        others = np.setdiff1d(batch, [bad])
        others = others[permutation(derive_key(key, "mates"), len(others))]
        unlike = self.split.targets[others] != self.split.targets[bad]
        return others[unlike.any(tuple(range(1, unlike.ndim))).argsort(kind="stable")][:_MOST_MATES]
