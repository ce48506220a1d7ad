"""A user's DataLoader under this package's DataModules, and the lines that would put it there."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.utils.data import DataLoader, RandomSampler, SequentialSampler, default_collate
from torchvision import datasets, transforms
from torchvision.transforms import v2

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.dataset.datamodule import DatasetDataModule
from lightning_fastload.image.datamodule import ImageDataModule
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule


class Move(NamedTuple):
    make: Callable[..., BaseDataModule]
    """Takes a copy of the loader, and the options of every DataModule."""
    arguments: Callable[[DataLoader], str]
    """The same call's own arguments, as code."""


def moves_for(loader: DataLoader) -> dict[str, Move]:
    """By the DataModule's name."""
    moves = {"DatasetDataModule": Move(_as_it_is, lambda loader: '{"train": train_loader}')}
    if isinstance(getattr(loader.dataset, "transform", None), transforms.Compose | v2.Compose):
        moves["ImageDataModule"] = Move(_as_recipe, _recipe_arguments)
    return moves


def lines_for(name: str, loader: DataLoader, workers: int) -> str:
    arguments = moves_for(loader)[name].arguments(loader)
    return (
        f"from lightning_fastload import {name}\n"
        f"data = {name}({arguments}, num_workers={workers})\n"
        "trainer.fit(model, datamodule=data)"
    )


def _as_it_is(loader: DataLoader, **options: Any) -> BaseDataModule:
    return DatasetDataModule({"train": loader}, **options)


def _as_recipe(loader: Any, **options: Any) -> BaseDataModule:
    dataset, plain = loader.dataset, datasets.ImageFolder
    if not isinstance(dataset, plain) or type(dataset).__getitem__ is not plain.__getitem__:
        raise ConfigError("Only an ImageFolder is moved by itself. Other images need a manifest as their source.")
    is_plain = {
        "loader": dataset.loader is datasets.folder.default_loader,
        "target_transform": dataset.target_transform is None,
        "collate_fn": loader.collate_fn is default_collate,
        "sampler": loader.batch_size and type(loader.sampler) in (RandomSampler, SequentialSampler),
    }
    if own := [name for name, is_default in is_plain.items() if not is_default]:
        raise ConfigError(f"The DataLoader has a {own[0]} of its own.")
    data = ImageDataModule(_source(loader), recipe=dataset.transform, **_batching(loader), **options)
    if data.classes != dataset.classes or len(data.make_task("train")) != len(dataset):
        raise ConfigError("It finds other classes or images in the folder than the Dataset has.")
    return data


def _recipe_arguments(loader: DataLoader) -> str:
    batching = ", ".join(f"{name}={value}" for name, value in _batching(loader).items())
    return f"{_source(loader)!r}, recipe=train_loader.dataset.transform, {batching}"


def _source(loader: Any) -> dict[str, Any]:
    return {"train": os.fspath(loader.dataset.root)}


def _batching(loader: DataLoader) -> dict[str, Any]:
    shuffle = isinstance(loader.sampler, RandomSampler)
    return {"batch_size": loader.batch_size, "shuffle": shuffle, "drop_last": loader.drop_last}
