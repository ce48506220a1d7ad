"""What the DataModules for images and for videos share: labelled files, a recipe, and weighted sampling."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain, cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch

from lightning_fastload.core import registry
from lightning_fastload.core.checks import check_choice, check_flag, check_number
from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.planning.orders import Order
from lightning_fastload.runtime.lightning.sampling import SamplingDataModule, checked_weights
from lightning_fastload.runtime.skips import SkipLedger
from lightning_fastload.sources.catalog import UNLABELLED
from lightning_fastload.sources.fields import check_fields
from lightning_fastload.sources.lazy_catalog import LazyCatalog, Reading
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.open import check_val_groups
from lightning_fastload.sources.storage.signed import holds_signature
from lightning_fastload.vision.describe import described, names_of
from lightning_fastload.vision.geometry import Size
from lightning_fastload.vision.recipes.image_recipe import ImageRecipe
from lightning_fastload.vision.recipes.views import Views, checked_recipe, listed, read_views, views_for_evaluation
from lightning_fastload.vision.steps.mixing import Mix
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask

if TYPE_CHECKING:
    from lightning_fastload.vision.preview import Card

# Not os.PathLike, for which LightningCLI would turn any mapping or list into its text.
Source = str | Path | Manifest | list[str]
Classes = list[str] | str | Path | Sequence[str]
# LightningCLI passes a bare dict or list on as it is written, and we build the transforms that it names.
Recipe = ImageRecipe | dict | list | Callable[..., Any]

SIZED_SAMPLES = 32
"""How many samples are looked at where a recipe leaves the size to them."""


class VisionDataModule(SamplingDataModule):
    """Files from class folders, manifests or tar shards, whose pixels go through a recipe.

    Args:
        source: A folder, zip file, manifest, tar shards or Parquet files, local or by URL; a `datasets.Dataset`; or a
            mapping from "train", "val", "test" and "predict" to one each.
        recipe: Crop, augmentation and normalisation: an `ImageRecipe`, a mapping of its options, a torchvision
            `Compose`, or a list of these for several views. By default `ImageRecipe()`.
        eval_recipe: The same for validation, test and prediction. By default `recipe` without what is random in it.
        exif: Whether pictures are turned upright as their metadata says.
        val_split: The share of each class that is held out for validation, if the source has no such split.
        classes: The class names in index order, or a file of them. By default as the source states, or else sorted.
        on_error: "raise" stops at an unreadable file. "skip" replaces it in training and leaves it out of evaluation.
        max_skip_fraction: The share of a pass that may be skipped before the run stops. By default 5%, or 10 files.
        sample_weights: "balanced", or one weight per training sample. Each epoch then draws with replacement.
        repeats: Repeated augmentation: each drawn training sample is used this often. The epoch keeps its length.
        fields: Further columns or members of shards, which arrive as `batch.fields[name]`.
        val_groups: "folder" or a column. `val_split` keeps the samples that have the same on one side.
    """

    sample_column = "path"
    option_libraries = ("torchvision.transforms.v2", "torchvision.transforms", "torchvision.tv_tensors")
    shuffles = ("shards",)
    suffixes: ClassVar[Collection[str]]
    """Of the files that are samples."""
    recipe_hint: ClassVar[str] = ""
    """For users who pass something else as the recipe."""
    has_clips: ClassVar[bool] = False
    is_annotated: ClassVar[bool] = False
    """Whether masks or boxes go through the recipe too."""

    def __init__(
        self,
        source: Source | Mapping[str, Source],
        *,
        recipe: Recipe | None = None,
        eval_recipe: Recipe | None = None,
        exif: bool = True,
        val_split: float | None = None,
        classes: Classes | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skip_fraction: float | None = None,
        sample_weights: Literal["balanced"] | Sequence[float] | np.ndarray | None = None,
        repeats: int = 1,
        fields: list[str] | None = None,
        val_groups: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(sample_weights=sample_weights, repeats=repeats, **options)
        self.source = source
        self.recipe = ImageRecipe() if recipe is None else checked_recipe("recipe", recipe, self.recipe_hint)
        self.eval_recipe = None if eval_recipe is None else checked_recipe("eval_recipe", eval_recipe)
        self.exif = check_flag("exif", exif)
        self._given_views()  # A bad step is reported where it was written.
        self._sizes: dict[str, tuple[Size, ...]] = {}
        self.val_split = None if val_split is None else check_number("val_split", val_split, 0, 1, exclusive=True)
        self.on_error = check_choice("on_error", on_error, ("raise", "skip"))
        if max_skip_fraction is not None:
            check_number("max_skip_fraction", max_skip_fraction, 0, 1)
            if on_error != "skip":
                raise ConfigError('max_skip_fraction has no effect without on_error="skip".')
        self.max_skip_fraction = max_skip_fraction
        if isinstance(sample_weights, str):
            check_choice("sample_weights, unless it is an array,", sample_weights, ("balanced",))
        self.fields, self.val_groups = check_fields(fields), val_groups
        check_val_groups(val_groups, self.val_split)
        self._reading("train")  # Refuses an order that the other options rule out.
        self._index = LazyCatalog(
            source, self.suffixes, classes, self.val_split, self._count_as_setup, val_groups, self.fields
        )

    def teardown(self, stage: str | None = None) -> None:
        self._index.thaw()
        super().teardown(stage)

    @property
    def classes(self) -> list[str]:
        return list(self._index.catalog.classes)

    @property
    def num_classes(self) -> int:
        return len(self._index.catalog.classes)

    @property
    def target_kind(self) -> str:
        return self._index.catalog.target_kind

    @property
    def turns_upright(self) -> bool:
        recipes = (*listed(self.recipe), *listed(self.eval_recipe))
        return self.exif and all(each.exif for each in recipes if isinstance(each, ImageRecipe))

    def describe(self) -> str:
        """Each step of training and of evaluation, and where it runs. It starts nothing."""
        name = self.resolved_backend or self.backend
        name = self.auto_backend(self._find_device())[0] if name == "auto" else name
        backend: Any = registry.load_backend(self.kind, name)
        device = torch.device(self.device or "cuda") if backend.needs_gpu else self._find_device()
        lines, splits = [f"{type(self).__name__} on backend {name!r}"], self.find_splits()
        evaluated = next((split for split in splits if split != "train"), "val")
        for title, split in (("Training", "train"), ("Evaluation", evaluated)):
            if split in splits:
                with self._outside_a_run():
                    lines += described(title, self.make_task(split), backend, device)
        return "\n".join(lines)

    def cards(self, split: str, batch: Any) -> Iterator["Card"]:
        """The samples of a batch, for `fastload preview`."""
        from lightning_fastload.vision.preview import Card, label_of, pictures_of  # It imports matplotlib.

        (pixels, targets), views = batch, self.views_of(split).steps
        pixels = pixels if isinstance(pixels, list | tuple) else [pixels]
        for row, (path, target) in enumerate(zip(batch.paths, targets.numpy(), strict=True)):
            rows = [list(pictures_of(each[row], steps)) for each, steps in zip(pixels, cycle(views))]
            caption = f"{label_of(target, self.classes, self.target_kind)} · {os.path.basename(path)}"
            yield Card(caption, rows if self.has_clips else [list(chain(*rows))])

    def views(self, training: bool) -> Views:
        """Read anew each time, so that a recipe may be changed between epochs."""
        recipe = checked_recipe("recipe", self.recipe, self.recipe_hint)
        if training:
            return read_views(recipe, True, self.has_clips, self.is_annotated)
        if self.eval_recipe is None:
            return views_for_evaluation(recipe, self.has_clips, self.is_annotated)
        return read_views(checked_recipe("eval_recipe", self.eval_recipe), False, self.has_clips, self.is_annotated)

    def views_of(self, split: str) -> Views:
        views = self.views(split == "train")
        return views._replace(steps=tuple(self._with_shape(steps, split) for steps in views.steps))

    def read_sizes(self, split: str, ids: list[int]) -> list[Size]:
        """Upright, of those of the samples that can be read."""
        raise NotImplementedError

    def some_sizes(self, split: str) -> tuple[Size, ...]:
        if split not in self._sizes:
            count = len(self._index.catalog.splits[split])
            ids = np.linspace(0, count - 1, min(count, SIZED_SAMPLES)).astype(int).tolist()
            self._sizes[split] = tuple(self.read_sizes(split, ids))
        return self._sizes[split]

    @contextmanager
    def _outside_a_run(self) -> Iterator[None]:
        """Making a task begins to refuse files that change. Until a run begins, the user may still mend them."""
        try:
            yield
        finally:
            if not self._feeds:
                self._index.thaw()

    def _given_views(self) -> tuple[Views, ...]:
        return (self.views(True),) if self.eval_recipe is None else (self.views(True), self.views(False))

    def _with_shape(self, steps: Steps, split: str) -> Steps:
        if steps.shape is not None or steps.foreign is not None or steps.ragged:
            return steps
        if not (sizes := self.some_sizes(split)):
            raise DataError(f"The recipe leaves the size to the samples, and none of the {split} split's is readable.")
        if (steps := steps.measured(sizes)).shape is None:
            raise ConfigError(
                f"The samples of the {split} split would differ in size after {steps.sizing_step}, so they cannot form "
                "a batch. Let the recipe end on one size, as a crop or Resize((height, width)) does."
            )
        return steps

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
        samples, training = self._index.split(split, self._reading(split)), split == "train"
        views, skips = self.views_of(split), self.on_error == "skip"
        for mix in (part for steps in views.steps for part in steps.parts if isinstance(part, Mix)):
            if samples.targets.ndim == 1 and (samples.targets == UNLABELLED).any():
                raise ConfigError("mixup and cutmix mix the targets too, but the train split has unlabelled samples.")
            if mix.classes not in (None, self.num_classes):
                raise ConfigError(f"In the recipe, {mix.name} does not fit the data's {self.num_classes} classes.")
        return VisionTask(
            samples,
            views.recipe,
            views.steps,
            training,
            self.num_classes,
            skip_bad_files=skips,
            cumulative_weights=self.cumulative_shares() if training and skips else None,
            sampled=self.own_sampler(split) is not None,
            lists_views=views.listed,
            exif=self.turns_upright,
        )

    def shuffled_order(self, split: str, size: int) -> Order:
        within_shards = self._index.shard_order(split) if self.shuffle == "shards" else None
        return within_shards or super().shuffled_order(split, size)

    def _stored(self, name: str, value: Any) -> Any:
        stored = super()._stored(name, value)
        return {"not_stored": "a signed URL"} if holds_signature(stored) else stored

    def _reading(self, split: str) -> Reading:
        is_drawn = split == "train" and (self.sample_weights is not None or self.own_sampler(split) is not None)
        if self.shuffle != "shards":
            return "random" if is_drawn or self.shuffles_split(split) else "plain"
        if is_drawn:
            raise ConfigError('shuffle="shards" is an order of its own, and goes with no sample_weights or sampler.')
        return "shards" if split == "train" else "stream"

    def makes_own_batches(self) -> bool:
        return not any(steps.foreign for views in self._given_views() for steps in views.steps)

    def changeable_options(self) -> object:
        return self._given_views(), self.turns_upright

    def fingerprint_of(self, split: str) -> str:
        return self._index.catalog.splits[split].fingerprint

    def describe_experiment(self) -> dict[str, Any]:
        options = asdict(self.recipe) | {"exif": self.turns_upright} if isinstance(self.recipe, ImageRecipe) else {}
        steps = ["; ".join(name for step in each.steps for name in names_of(step)) for each in self.views(True).steps]
        recipe = {"recipe": "ImageRecipe" if options else " | ".join(steps), "recipe.exif": str(self.turns_upright)}
        return super().describe_experiment() | recipe | {f"recipe.{name}": str(each) for name, each in options.items()}

    def adopt_classes(self, classes: list[str], target_kind: str) -> bool:
        return self._index.adopt_classes(classes, target_kind, predicting=self._feeds.keys() == {"predict"})

    def add_split(self, split: str) -> bool:
        return split == "predict" and self._index.predict_on_everything()

    def skip_ledger(self, split: str) -> SkipLedger:
        return SkipLedger(split, self.max_skip_fraction, "max_skip_fraction")

    def missing_split_hint(self, split: str) -> str:
        folder = {"val": "Add a val/ folder or pass val_split=. ", "test": "Add a test/ folder. "}.get(split, "")
        return f'{folder}A mapping such as {{"{split}": path}} names the source of a split.'
