"""Copies of a user's loader that can be run, and run with other settings, while the original stays as it is."""

import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from lightning_fastload.tuning.trial import LoaderOptions

_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
# Where loaders, samplers and Datasets keep those that they wrap.
_INNER = ("dataset", "datasets", "data_source", "sampler", "batch_sampler")


def options_of(loader: Any) -> LoaderOptions:
    if not isinstance(loader, DataLoader):
        return LoaderOptions(0)
    return LoaderOptions(int(loader.num_workers), loader.prefetch_factor, loader.pin_memory, loader.persistent_workers)


def why_fixed(loader: Any) -> str | None:
    """Why no copy of the loader can have other settings, if so."""
    name = type(loader).__name__
    if not isinstance(loader, DataLoader):
        return f"A {name} is no DataLoader, so its settings are not known."
    started = [key for key, value in vars(loader).items() if isinstance(value, Iterator) and key != "_iterator"]
    return f"This {name} starts its workers once, when it makes its `{started[0]}`." if started else None


def with_options(loader: DataLoader, options: LoaderOptions) -> DataLoader:
    """The attributes are copied, since a subclass's constructor may take anything."""
    twin = _detached(loader, {}, always=True)
    vars(twin).update(options._asdict(), _iterator=None, timeout=loader.timeout if options.num_workers else 0)
    return twin


def layers_of(dataset: Any) -> list[Any]:
    """The Dataset and those that it wraps."""
    state = getattr(dataset, "__dict__", {})
    inner = [state["dataset"]] if "dataset" in state else state.get("datasets")
    return [
        dataset,
        *(layer for each in (inner if isinstance(inner, list | tuple) else ()) for layer in layers_of(each)),
    ]


def _detached(value: Any, made: dict[int, Any], always: bool = False) -> Any:
    """A shallow copy with generators of its own, so that draws, counters and files opened on first use stay in it."""
    if id(value) in made:
        return made[id(value)]
    if isinstance(value, torch.Generator):
        return made.setdefault(id(value), torch.Generator(value.device).set_state(value.get_state()))
    if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom):
        return made.setdefault(id(value), copy.deepcopy(value))
    # A copy's `__del__` would close what the original still uses.
    if not always and (hasattr(type(value), "__del__") or not _is_all_in_dict(value)):
        return value
    twin = made[id(value)] = object.__new__(type(value))
    for name, item in vars(value).items():
        if name == "datasets" and type(item) is list:
            item = [_detached(each, made) for each in item]
        elif name in _INNER or isinstance(item, (torch.Generator, *_GENERATORS)):
            item = _detached(item, made)
        vars(twin)[name] = item
    return twin


def _is_all_in_dict(value: Any) -> bool:
    kind = type(value)
    has_slots = any(vars(each).get("__slots__") for each in kind.__mro__)
    return hasattr(value, "__dict__") and kind.__new__ is object.__new__ and not has_slots
