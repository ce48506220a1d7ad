"""What can be learnt from the batches of a loader that tells nothing about itself."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from lightning_fastload.monitor.capture.graph_libraries import count_seeds, is_pyg_graph

_MOST_MEMBERS = 64
_DEEPEST = 4
_ARRAYS = (torch.Tensor, np.ndarray)

# The keys that lead to a member of a batch, and the axis along which that member holds the samples: None for a list.
_Place = tuple[tuple[Any, ...], int | None]


class SampleCounter:
    """Finds where the first batch shows its size, and then looks only there.

    Args:
        batch_size: The loader's own figure, which picks the place if the batch shows several sizes.
    """

    def __init__(self, batch_size: int | None) -> None:
        self._batch_size = batch_size
        self._place: _Place | None = None

    def count(self, batch: Any) -> int | None:
        if self._place is not None:
            try:
                return _size_at(batch, self._place)
            except (LookupError, TypeError, AttributeError):
                self._place = None
        if (seeds := count_seeds(batch)) is not None:
            return seeds
        places = list(_places(batch))
        matching = [place for place in places if _size_at(batch, place) == self._batch_size]
        self._place = next(iter(matching or places), None)
        return None if self._place is None else _size_at(batch, self._place)


def host_bytes(batch: Any) -> tuple[int, int]:
    """The bytes of a batch's tensors on the host, and how many of them are pinned."""
    tensors = [
        member
        for _, member in _walk(batch, most=None)
        if isinstance(member, torch.Tensor) and member.is_cpu and member.layout == torch.strided
    ]
    return sum(each.nbytes for each in tensors), sum(each.nbytes for each in tensors if each.is_pinned())


def contents(batch: Any) -> list[Any]:
    """The batch and whatever is nested in it, but only the first members of a long list."""
    return [member for _, member in _walk(batch)]


def _members(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from ((each.name, getattr(value, each.name, None)) for each in fields(value))
    elif is_pyg_graph(value):
        yield from value.to_dict().items()


def _walk(value: Any, keys: tuple[Any, ...] = (), most: int | None = _MOST_MEMBERS) -> Iterator[tuple[Any, Any]]:
    """Each member with the keys that lead to it, depth first, up to `most` from each container."""
    yield keys, value
    if len(keys) < _DEEPEST and not isinstance(value, _ARRAYS):
        for key, member in islice(_members(value), most):
            yield from _walk(member, (*keys, key), most)


def _places(batch: Any) -> Iterator[_Place]:
    """Every place that might show the batch's size, the likeliest first."""
    members = list(_walk(batch))
    arrays = [(keys, each) for keys, each in members if isinstance(each, _ARRAYS) and not _is_ragged(each)]
    lists = [keys for keys, each in members if isinstance(each, list | tuple) and each]
    yield from ((keys, 0) for keys, array in arrays if array.ndim >= 1)
    # The outermost list more likely holds the batch's parts than its samples, so it comes last.
    yield from ((keys, None) for keys in sorted(lists, key=lambda keys: keys == ()))
    yield from ((keys, 1) for keys, array in arrays if array.ndim >= 2)


def _is_ragged(array: Any) -> bool:
    return bool(getattr(array, "is_nested", False))


def _size_at(batch: Any, place: _Place) -> int:
    keys, axis = place
    for key in keys:
        batch = batch[key] if type(key) is int or not is_dataclass(batch) else getattr(batch, key)
    return len(batch) if axis is None else batch.shape[axis]
