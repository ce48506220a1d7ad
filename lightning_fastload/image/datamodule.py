"""The DataModule for images."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.image.advice import ADVICE
from lightning_fastload.image.cache.fill import Filling, fill_caches
from lightning_fastload.image.cache.options import ImageCache
from lightning_fastload.image.decoding.encoded import SUFFIXES
from lightning_fastload.image.task import ImageTask
from lightning_fastload.vision.datamodule import Source, VisionDataModule
from lightning_fastload.vision.timm_recipe import ImageRecipe

_AUGMENTATIONS = ("vflip", "color_jitter", "auto_augment", "re_prob", "mixup", "cutmix")
_TRAINING_CROP = ("scale", "ratio", "hflip", "train_interpolation")


class ImageDataModule(VisionDataModule):
    """Images from class folders, manifests or tar shards, on any backend.

    Args:
        source: A folder, a manifest or tar shards, local or by URL; or a mapping from "train", "val", "test" and
            "predict" to one each.
        backend: "cpu", "dali-cpu", "dali-gpu", "torch-gpu", "pytorch", "synthetic" or "auto". It changes speed, not
            the experiment.
        batch_size: Samples per step on each rank.
        recipe: Crop, augmentation and normalisation. By default `ImageRecipe()`.
        val_split: The share of each class that is held out for validation, if the source has no such split.
        classes: The class names in index order. By default sorted, as torchvision does it.
        on_error: "raise" stops at an unreadable file. "skip" replaces it in training and leaves it out of evaluation.
        max_skip_fraction: The share of a pass that may be skipped before the run stops. By default 5%, or 10 files.
        sample_weights: "balanced", or one weight per training sample. Each epoch then draws with replacement.
        repeats: Repeated augmentation: each drawn training sample is used this often. The epoch keeps its length.
        transform: A callable on an upright RGB Pillow image that replaces the recipe in training.
        eval_transform: The same for validation, test and prediction.
        cache: Keeps the images on a local disk in a form that loads faster.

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
        recipe: ImageRecipe | None = None,
        val_split: float | None = None,
        classes: Sequence[str] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_skip_fraction: float | None = None,
        sample_weights: Literal["balanced"] | Sequence[float] | np.ndarray | None = None,
        repeats: int = 1,
        transform: Callable[[Any], Any] | None = None,
        eval_transform: Callable[[Any], Any] | None = None,
        cache: ImageCache | None = None,
        **options: Any,
    ) -> None:
        super().__init__(
            source,
            backend=backend,
            batch_size=batch_size,
            recipe=recipe,
            val_split=val_split,
            classes=classes,
            on_error=on_error,
            max_skip_fraction=max_skip_fraction,
            sample_weights=sample_weights,
            repeats=repeats,
            **options,
        )
        for name, function in (("transform", transform), ("eval_transform", eval_transform)):
            if function is not None and not callable(function):
                raise ConfigError(f"{name} must be callable, not {function!r}.")
        for name in _AUGMENTATIONS:
            if transform is not None and getattr(self.recipe, name):
                raise ConfigError(f"transform= replaces the recipe in training, so its {name} would have no effect.")
        if transform is not None and eval_transform is not None and self.recipe != ImageRecipe(exif=self.recipe.exif):
            raise ConfigError("transform= and eval_transform= together replace the recipe, of which only exif applies.")
        unused = [name for name in _TRAINING_CROP if getattr(self.recipe, name) != getattr(ImageRecipe, name)]
        if transform is not None and unused:
            message = f"transform= replaces the recipe in training, so these have no effect: {', '.join(unused)}."
            warnings.warn(message, FastloadWarning, stacklevel=2)
        self.transform = transform
        self.eval_transform = eval_transform
        if cache is not None and not isinstance(cache, ImageCache):
            raise ConfigError(f'cache must be an ImageCache, such as ImageCache("tiled"), not {cache!r}.')
        if cache is not None and cache.format == "tiled" and transform is not None:
            raise ConfigError("transform= needs whole images, so a 'tiled' cache cannot help it. Use 'raw' or 'jpeg'.")
        if (
            cache is not None
            and cache.format != "tiled"
            and transform is None
            and cache.short_side < min(self.recipe.shape)
        ):
            warnings.warn(
                f"The cache's short_side={cache.short_side} is below the recipe's size, so every training crop is "
                "enlarged from fewer pixels. Raise short_side.",
                FastloadWarning,
                stacklevel=2,
            )
        self.cache = cache

    def fill_cache(self, progress: bool = True) -> dict[str, Filling]:
        """Fill the cache for every split now, on all cores, instead of during the first epoch."""
        if self.cache is None:
            raise ConfigError("There is no cache to fill. Pass cache=ImageCache(...).")
        tasks = {split: self.make_task(split) for split in self.find_splits()}
        cached = {split: task for split, task in tasks.items() if task.training or task.transform is None}
        return fill_caches(cached, self.cache, self.num_workers, progress)

    def make_task(self, split: str) -> ImageTask:
        transform = self.transform if split == "train" else self.eval_transform
        task = ImageTask(**vars(super().make_task(split)), transform=transform, cache=self.cache)
        return task if transform is None else replace(task, steps=replace(task.steps, steps=()))

    def makes_own_batches(self) -> bool:
        return self.transform is None and self.eval_transform is None

    def changeable_options(self) -> object:
        return self.recipe, self.transform, self.eval_transform, self.cache

    def describe_experiment(self) -> dict[str, Any]:
        return super().describe_experiment() | {"cache": "none" if self.cache is None else self.cache.pixel_settings}

    def auto_backend(self, device: torch.device) -> tuple[str, str]:
        if device.type == "cuda":
            return "cpu", "no GPU backend has been verified on a GPU yet; ask for 'dali-gpu' or 'torch-gpu' by name"
        return "cpu", f"it is the fastest when batches go to {device.type}"
