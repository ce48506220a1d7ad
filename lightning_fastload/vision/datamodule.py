"""What the DataModules for images and for videos share: labelled files, a recipe, and weighted sampling."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from lightning_fastload.core.checks import check_choice, check_number
from lightning_fastload.core.errors import ConfigError
from lightning_fastload.runtime.lightning.sampling import SamplingDataModule, checked_weights
from lightning_fastload.runtime.skips import SkipLedger
from lightning_fastload.sources.catalog import UNLABELLED
from lightning_fastload.sources.lazy_catalog import LazyCatalog
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.vision.task import VisionTask
from lightning_fastload.vision.timm_recipe import ImageRecipe
from lightning_fastload.vision.timm_steps import steps_of

# Not os.PathLike, for which LightningCLI would turn any mapping or list into its text.
Source = str | Path | Manifest | list[str]


class VisionDataModule(SamplingDataModule):
    """Files from class folders, manifests or tar shards, whose pixels go through an `ImageRecipe`.

    Args:
        source: A folder, a manifest or tar shards, local or by URL; or a mapping from "train", "val", "test" and
            "predict" to one each.
        recipe: Crop, augmentation and normalisation. By default `ImageRecipe()`.
        val_split: The share of each class that is held out for validation, if the source has no such split.
        classes: The class names in index order. By default sorted, as torchvision does it.
        on_error: "raise" stops at an unreadable file. "skip" replaces it in training and leaves it out of evaluation.
        max_skip_fraction: The share of a pass that may be skipped before the run stops. By default 5%, or 10 files.
        sample_weights: "balanced", or one weight per training sample. Each epoch then draws with replacement.
        repeats: Repeated augmentation: each drawn training sample is used this often. The epoch keeps its length.
    """

    sample_column = "path"
    option_libraries = ("torchvision.transforms.v2", "torchvision.transforms", "torchvision.tv_tensors")
    suffixes: ClassVar[Collection[str]]
    """Of the files that are samples."""
    recipe_hint: ClassVar[str] = ""
    """For users who pass something else as the recipe."""

    def __init__(
        self,
        source: Source | Mapping[str, Source],
        *,
        recipe: ImageRecipe | None = None,
        val_split: float | None = None,
        classes: Sequence[str] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skip_fraction: float | None = None,
        sample_weights: Literal["balanced"] | Sequence[float] | np.ndarray | None = None,
        repeats: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(sample_weights=sample_weights, repeats=repeats, **options)
        self.source = source
        self.recipe = ImageRecipe() if recipe is None else recipe
        if not isinstance(self.recipe, ImageRecipe):
            raise ConfigError(f"recipe must be an ImageRecipe, not {recipe!r}.{self.recipe_hint}")
        self.val_split = None if val_split is None else check_number("val_split", val_split, 0, 1, exclusive=True)
        self.on_error = check_choice("on_error", on_error, ("raise", "skip"))
        if max_skip_fraction is not None:
            check_number("max_skip_fraction", max_skip_fraction, 0, 1)
            if on_error != "skip":
                raise ConfigError('max_skip_fraction has no effect without on_error="skip".')
        self.max_skip_fraction = max_skip_fraction
        if isinstance(sample_weights, str):
            check_choice("sample_weights, unless it is an array,", sample_weights, ("balanced",))
        self._index = LazyCatalog(source, self.suffixes, classes, self.val_split, self._count_as_setup)

    @property
    def classes(self) -> list[str]:
        return list(self._index.catalog.classes)

    @property
    def num_classes(self) -> int:
        return len(self._index.catalog.classes)

    @property
    def target_kind(self) -> str:
        return self._index.catalog.target_kind

    def sample_names(self, split: str, ids: np.ndarray) -> list[str]:
        return [self._index.catalog.splits[split].files.path(index) for index in ids.tolist()]

    def make_weights(self) -> np.ndarray:
        targets = self._index.catalog.splits["train"].targets
        if not isinstance(self.sample_weights, str):
            return checked_weights(self.sample_weights, len(targets))
        if targets.ndim > 1 or (targets == UNLABELLED).any():
            raise ConfigError("sample_weights='balanced' needs exactly one class per sample. Pass an array instead.")
        return 1 / np.bincount(targets)[targets]

    def targets(self, split: str = "train") -> np.ndarray:
        """The split's targets in the order of `.ids`, for building samplers. No image is read."""
        if split not in self.find_splits():
            self._require_split(split)
        return self._index.catalog.splits[split].targets.copy()

    def count_samples(self, split: str) -> int:
        return len(self._index.catalog.splits[split])

    def find_splits(self) -> Collection[str]:
        return self._index.catalog.splits.keys()

    def make_task(self, split: str) -> VisionTask:
        samples, training = self._index.catalog.splits[split], split == "train"
        if training and self.recipe.mixes and samples.targets.ndim == 1 and (samples.targets == UNLABELLED).any():
            raise ConfigError("mixup and cutmix mix the targets too, but the train split has unlabelled samples.")
        skips = self.on_error == "skip"
        weights = self.cumulative_shares() if training and skips else None
        steps = steps_of(self.recipe, training)
        return VisionTask(samples, self.recipe, steps, training, self.num_classes, skips, weights)

    def makes_own_batches(self) -> bool:
        return True

    def changeable_options(self) -> object:
        return self.recipe

    def fingerprint_of(self, split: str) -> str:
        return self._index.catalog.splits[split].fingerprint

    def describe_experiment(self) -> dict[str, Any]:
        recipe = {f"recipe.{name}": str(value) for name, value in asdict(self.recipe).items()}
        return super().describe_experiment() | recipe

    def adopt_classes(self, classes: list[str], target_kind: str) -> bool:
        return self._index.adopt_classes(classes, target_kind, predicting=self._feeds.keys() == {"predict"})

    def add_split(self, split: str) -> bool:
        return split == "predict" and self._index.predict_on_everything()

    def skip_ledger(self, split: str) -> SkipLedger:
        return SkipLedger(split, self.max_skip_fraction)

    def missing_split_hint(self, split: str) -> str:
        folder = {"val": "Add a val/ folder or pass val_split=. ", "test": "Add a test/ folder. "}.get(split, "")
        return f'{folder}A mapping such as {{"{split}": path}} names the source of a split.'
