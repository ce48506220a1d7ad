"""Reading one epoch from a sampler, and checking what it yields."""

from collections.abc import Iterable, Sized
from itertools import chain, islice
from numbers import Integral
from typing import Any

import numpy as np
import torch

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.planning.orders import Ids

USE_CALLBACKS = "Keep your own DataLoader, and attach LoaderLatency and DeviceOverlap to measure it."


def check_sampler(name: str, sampler: Any) -> None:
    if not isinstance(sampler, Iterable) or isinstance(sampler, str | bytes | type):
        raise ConfigError(f"{name} must be a torch Sampler or a sequence, not {sampler!r:.80}.")
    if not isinstance(sampler, Sized):
        raise _no_length(name, sampler)


def stated_length(name: str, sampler: Any) -> int:
    try:
        return len(sampler)
    except (TypeError, ValueError, NotImplementedError) as error:  # From a wrapper of one without, or from PyG's.
        raise _no_length(name, sampler) from error


def read_items(name: str, sampler: Any, stated: int) -> list[Any]:
    """All that one pass yields, which must be as much as `stated`."""
    most = 2 * stated + 1  # It may be endless.
    items = list(islice(sampler, most + 1))
    # Some samplers estimate their length, and correct it while they draw.
    if len(items) > most or (len(items) != stated and len(items) != len(sampler)):
        found = f"more than {most}" if len(items) > most else len(items)
        raise ConfigError(
            f"{name} says that its length is {stated}, but yields {found} items. Make its __len__ true: schedules "
            "and the ranks' steps are counted from it."
        )
    if not items:
        raise ConfigError(f"{name} yields nothing.")
    return items


def batch_ends(name: str, batches: list[Any]) -> Ids:
    for number, batch in enumerate(batches):
        if not is_batch(batch):
            raise ConfigError(f"{name} must yield lists of indices, not {batch!r:.80}. Did you mean sampler=?")
        if not len(batch):
            raise ConfigError(f"{name} yields an empty batch, at position {number}.")
    return np.cumsum([len(batch) for batch in batches])


def is_batch(item: Any) -> bool:
    return isinstance(item, Sized) and not isinstance(item, str | bytes) and getattr(item, "ndim", 1) == 1


def flattened(batches: list[Any]) -> list[Any]:
    return list(chain.from_iterable(batch.tolist() if hasattr(batch, "tolist") else batch for batch in batches))


def checked_ids(name: str, items: list[Any], size: int) -> Ids:
    if not all(issubclass(kind, Integral) and kind is not bool for kind in set(map(type, items))):
        items = [_index(name, item) for item in items]
    low, high = min(items), max(items)
    if low < 0 or high >= size:
        raise ConfigError(
            f"{name} yields the index {low if low < 0 else high}, which is out of range: the split has {size} "
            f"samples, numbered 0 to {size - 1}."
        )
    return np.array(items, np.int64)


def _index(name: str, item: Any) -> int:
    value = item.item() if isinstance(item, torch.Tensor | np.ndarray) and item.ndim == 0 else item
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    hint = "A sampler of whole batches goes into batch_sampler=. " if is_batch(item) else ""
    raise ConfigError(f"{name} yields {item!r:.80}, which is no integer index. {hint}For other keys: {USE_CALLBACKS}")


def _no_length(name: str, sampler: Any) -> ConfigError:
    return ConfigError(
        f"{name}, a {type(sampler).__name__}, has no length, from which the steps of an epoch are counted. Give it a "
        f"__len__, or pass a list. For an endless one: {USE_CALLBACKS}"
    )
