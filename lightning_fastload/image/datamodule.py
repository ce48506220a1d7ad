"""The DataModule for images."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch

from lightning_fastload.core.checks import check_int
from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.core.keys import derive_key
from lightning_fastload.core.log import log
from lightning_fastload.image.advice import ADVICE
from lightning_fastload.image.cache.fit import check_fit, warn_if_below
from lightning_fastload.image.cache.options import ImageCache
from lightning_fastload.image.decoding.encoded import SUFFIXES, EncodedImage
from lightning_fastload.image.decoding.tones import Tones
from lightning_fastload.image.filling import Filling, fill_caches
from lightning_fastload.image.originals import Originals
from lightning_fastload.image.step_times import time_steps
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.lightning.ranks import find_ranks
from lightning_fastload.vision.datamodule import Classes, Recipe, Source, VisionDataModule
from lightning_fastload.vision.geometry import Size
from lightning_fastload.vision.recipes.image_recipe import ImageRecipe
from lightning_fastload.vision.recipes.views import Views, gains_as_recipe, listed
from lightning_fastload.vision.steps.sequence import Steps

_AUGMENTATIONS = (
    "vflip",
    "color_jitter",
    "auto_augment",
    "re_prob",
    "mixup",
    "cutmix",
    "grayscale_prob",
    "gaussian_blur_prob",
)
_TRAINING_CROP = ("scale", "ratio", "hflip", "train_interpolation", "train_crop_mode")


class ImageDataModule(VisionDataModule):
    """Images from class folders, manifests or tar shards, on any backend.

    Args:
        source: A folder, zip file, manifest, tar shards or Parquet files, local or by URL; a `datasets.Dataset`; or a
            mapping from "train", "val", "test" and "predict" to one each.
        backend: "cpu", "dali-cpu", "dali-gpu", "torch-gpu", "pytorch", "synthetic" or "auto". It changes speed, not
            the experiment.
        batch_size: Samples per step on each rank.
        recipe: Crop, augmentation and normalisation: an `ImageRecipe`, a mapping of its options, a torchvision
            `Compose`, or a list of these for several views. By default `ImageRecipe()`.
        eval_recipe: The same for validation, test and prediction. By default `recipe` without what is random in it.
        val_split: The share of each class that is held out for validation, if the source has no such split.
        classes: The class names in index order, or a file of them. By default as the source states, or else sorted.
        on_error: "raise" stops at an unreadable file. "skip" replaces it in training and leaves it out of evaluation.
        max_skip_fraction: The share of a pass that may be skipped before the run stops. By default 5%, or 10 files.
        sample_weights: "balanced", or one weight per training sample. Each epoch then draws with replacement.
        repeats: Repeated augmentation: each drawn training sample is used this often. The epoch keeps its length.
        transform: A callable on an upright RGB Pillow image that replaces the recipe in training.
        eval_transform: The same for validation, test and prediction.
        cache: Keeps the images on a local disk in a form that loads faster.
        value_range: The stored values that become black and white. By default the range of the file's type.
        background: The colour under transparent pixels. Without it, alpha is dropped.
        dali_steps: A function that applies your own DALI operators to the cropped uint8 images in training.
        eval_dali_steps: The same for validation, test and prediction.

    Raises:
        FastloadError: If an option is invalid. Faults of the data and the backend are raised by `setup`.
    """

    kind = "image"
    advice = ADVICE
    suffixes = SUFFIXES
    recipe_hint = " A callable goes into transform=."

    def __init__(
        self,
        source: Source | Mapping[str, Source],
        *,
        backend: str = "auto",
        batch_size: int = 32,
        recipe: Recipe | None = None,
        eval_recipe: Recipe | None = None,
        val_split: float | None = None,
        classes: Classes | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skip_fraction: float | None = None,
        sample_weights: Literal["balanced"] | Sequence[float] | np.ndarray | None = None,
        repeats: int = 1,
        transform: Callable[[Any], Any] | None = None,
        eval_transform: Callable[[Any], Any] | None = None,
        cache: ImageCache | None = None,
        value_range: tuple[float, float] | None = None,
        background: tuple[int, int, int] | None = None,
        dali_steps: Callable[[Any], Any] | None = None,
        eval_dali_steps: Callable[[Any], Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            source,
            backend=backend,
            batch_size=batch_size,
            recipe=recipe,
            eval_recipe=eval_recipe,
            val_split=val_split,
            classes=classes,
            on_error=on_error,
            max_skip_fraction=max_skip_fraction,
            sample_weights=sample_weights,
            repeats=repeats,
            **options,
        )
        self.transform = transform
        self.eval_transform = eval_transform
        self.dali_steps = dali_steps
        self.eval_dali_steps = eval_dali_steps
        self._check_transforms()
        if cache is not None and not isinstance(cache, ImageCache):
            raise ConfigError(f'cache must be an ImageCache, such as ImageCache("tiled"), not {cache!r}.')
        if cache is not None and cache.format == "tiled" and transform is not None:
            raise ConfigError("transform= needs whole images, so a 'tiled' cache cannot help it. Use 'raw' or 'jpeg'.")
        for each in listed(self.recipe):
            if cache is not None and transform is None and isinstance(each, ImageRecipe):
                warn_if_below(cache, each)
        self.cache = cache
        self._tones = Tones.checked(value_range, background)

    def fill_cache(self, progress: bool = True) -> dict[str, Filling]:
        """Fill the cache for every split now, on all cores, instead of during the first epoch."""
        if self.cache is None:
            raise ConfigError("There is no cache to fill. Pass cache=ImageCache(...).")
        with self._outside_a_run():
            tasks = {split: self.make_task(split) for split in self.find_splits()}
            cached = {split: task for split, task in tasks.items() if task.training or task.has_fixed_crops}
            return fill_caches(cached, self.cache, self.num_workers, progress)

    def time_steps(self, split: str = "train", samples: int = 32) -> dict[str, float]:
        """The CPU seconds per sample that reading, decoding and each step of the recipe take on backend "cpu"."""
        with self._outside_a_run():
            if (task := self.make_task(split)).transform is not None:
                raise ConfigError("Only a recipe has steps to time, and transform= replaces it.")
            return time_steps(task, check_int("samples", samples, 1))

    def make_task(self, split: str) -> ImageTask:
        transform = self.transform if split == "train" else self.eval_transform
        is_fitting = self.trainer is not None and self.trainer.state.fn == "fit"
        has_no_own = transform is None and self.eval_recipe is None
        if split != "train" and not is_fitting and has_no_own and isinstance(self.recipe, ImageRecipe):
            self.recipe.mention_test_size()
        dali_steps = self.dali_steps if split == "train" else self.eval_dali_steps
        seed = derive_key(self._resolved_seed(), split, find_ranks(self._running_trainer()).rank) >> 33
        common: dict[str, Any] = vars(super().make_task(split)) | {"cache": self.cache, "tones": self._tones}
        return ImageTask(**common, transform=transform, dali_steps=dali_steps, dali_seed=seed)

    def views_of(self, split: str) -> Views:
        if (self.transform if split == "train" else self.eval_transform) is not None:
            return Views((Steps(),), recipe=self.recipe if isinstance(self.recipe, ImageRecipe) else None)
        if split == "train" and self.cache is not None:
            for recipe, steps in zip(listed(self.recipe), self.views(True).steps, strict=True):
                if not isinstance(recipe, ImageRecipe):
                    check_fit(self.cache, steps, lambda: self.some_sizes(split))
        return super().views_of(split)

    def read_sizes(self, split: str, ids: list[int]) -> list[Size]:
        images = Originals(self._index.catalog.splits[split].files, self.turns_upright).fetch(ids, Job())
        return [image.size for image in images if isinstance(image, EncodedImage)]

    def makes_own_batches(self) -> bool:
        return super().makes_own_batches() and self.transform is None and self.eval_transform is None

    def changeable_options(self) -> object:
        return (
            super().changeable_options(),
            self.transform,
            self.eval_transform,
            self.cache,
            self.dali_steps,
            self.eval_dali_steps,
        )

    def describe_experiment(self) -> dict[str, Any]:
        cache = {"cache": "none" if self.cache is None else self.cache.pixel_settings}
        return super().describe_experiment() | cache | self._tones.settings

    def auto_backend(self, device: torch.device) -> tuple[str, str]:
        if device.type == "cuda":
            return "cpu", "no GPU backend has been verified on a GPU yet; ask for 'dali-gpu' or 'torch-gpu' by name"
        return "cpu", f"it is the fastest when batches go to {device.type}"

    def _check_transforms(self) -> None:
        transforms = {"transform": self.transform, "eval_transform": self.eval_transform}
        for name in (*transforms, "dali_steps", "eval_dali_steps"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise ConfigError(f"{name} must be callable, not {function!r}.")
        if self.eval_transform is not None and self.eval_recipe is not None:
            raise ConfigError("eval_transform= replaces eval_recipe=. Give only one of them.")
        if faster := [name for name, function in transforms.items() if gains_as_recipe(function)]:
            log.info(
                "ImageDataModule: pass the Compose in %s as %s, and it runs on the tuned kernels, which is faster",
                " and ".join(f"{name}=" for name in faster),
                " and ".join(f"{name.replace('transform', 'recipe')}=" for name in faster),
            )
        if self.transform is None:
            return
        if not isinstance(self.recipe, ImageRecipe):
            raise ConfigError("transform= replaces the recipe in training. For evaluation, pass it as eval_recipe=.")
        for name in _AUGMENTATIONS:
            if getattr(self.recipe, name):
                raise ConfigError(f"transform= replaces the recipe in training, so its {name} would have no effect.")
        replaces_both = self.eval_transform is not None or self.eval_recipe is not None
        if replaces_both and self.recipe != ImageRecipe(exif=self.recipe.exif):
            other = "eval_recipe" if self.eval_transform is None else "eval_transform"
            raise ConfigError(f"transform= and {other}= together replace the recipe, of which only exif applies.")
        if unused := [name for name in _TRAINING_CROP if getattr(self.recipe, name) != getattr(ImageRecipe, name)]:
            message = f"transform= replaces the recipe in training, so these have no effect: {', '.join(unused)}."
            warnings.warn(message, FastloadWarning, stacklevel=3)
