"""Settling a DataLoader's settings against our own arguments, which win where they are given."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch.utils.data import BatchSampler, DataLoader

from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.dataset.reading import Reading


def overridden(split: str, source: Any, given: Mapping[str, Any], by_length: bool) -> Reading:
    """How a split is read, with the arguments that were `given`."""
    reading = Reading.of(split, source)
    if split == "train":
        reading = _for_training(reading, given)
    own_batches = not reading.batched or reading.batch_sampler is not None
    size = given.get("batch_size")
    if split != "train":  # A `batch_size` that is meant for training must not take an evaluation's batches apart.
        size = given.get("eval_batch_size", None if own_batches else size)
    if size is not None and not by_length and type(reading.batch_sampler) not in (BatchSampler, type(None)):
        _no_effect("batch_size" if split == "train" else "eval_batch_size", split, reading.batch_sampler)
    elif size is not None or by_length:
        if "collate_fn" in given:
            reading = replace(reading, collate_fn=None)
        reading = reading.in_batches_of(split, size or reading.batch_size)
    return replace(reading, collate_fn=given.get("collate_fn", reading.collate_fn))


def carried_over(sources: Mapping[str, Any], train: Reading | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The DataModule's options that its DataLoaders decide."""
    options: dict[str, Any] = {}
    loaders = [source for source in sources.values() if isinstance(source, DataLoader)]
    if len(loaders) == len(sources):
        options["num_workers"] = max(loader.num_workers for loader in loaders)
    if train is not None and train.from_loader:
        options |= {"drop_last": train.drop_last, "sampler": train.sampler, "batch_sampler": train.batch_sampler}
        options |= {"batch_size": train.batch_size, "shuffle": train.shuffle or "sample_weights" in given}
        generator = sources["train"].generator or getattr(sources["train"].sampler, "generator", None)
        if generator is not None and (train.shuffle or generator is sources["train"].generator):
            options["seed"] = generator.initial_seed()
    return {name: value for name, value in options.items() if value is not None and name not in given}


def _for_training(reading: Reading, given: Mapping[str, Any]) -> Reading:
    if "batch_sampler" in given:
        if not reading.batched and reading.batch_sampler is None:
            reading = reading.in_batches_of("train", None)
        return replace(reading, sampler=None, batch_sampler=None if reading.batched else given["batch_sampler"])
    if "sampler" in given:
        if reading.batch_sampler is not None:
            raise ConfigError("The train DataLoader has a batch sampler, which sampler= cannot feed. Leave one out.")
        return replace(reading, sampler=None)
    if given.keys() & {"shuffle", "sample_weights", "val_split"}:
        reading = reading.without_sharding()
    if reading.has_sampler and "val_split" in given:
        raise ConfigError(
            "The train DataLoader's sampler counts all samples, but val_split takes some away. Pass its Dataset, and "
            'a sampler= for what remains, whose targets are data.targets("train").'
        )
    if reading.has_sampler and "shuffle" in given:  # Shuffling all samples instead could train on held-out ones.
        _no_effect("shuffle", "train", reading.batch_sampler if reading.sampler is None else reading.sampler)
    return reading


def _no_effect(option: str, split: str, sampler: Any) -> None:
    message = f"{option} has no effect on the {split} split, whose DataLoader has a {type(sampler).__name__}."
    warnings.warn(message, FastloadWarning, stacklevel=4)
