"""What can be learnt from the batches of a loader that tells nothing about itself."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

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
        if (seeds := _graph_seeds(batch)) is not None:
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


class LazyFeatures:
    """Watches the features that DGL has left in a batch's graphs to be gathered or copied on first use."""

    def __init__(self, batch: Any) -> None:
        self._columns = [
            (str(name), column, _is_lazy(column))
            for _, graph in _walk(batch)
            if _is_dgl_graph(graph)
            for frame in (*graph._node_frames, *graph._edge_frames)
            for name, column in frame._columns.items()
            if name not in ("_ID", "_TYPE")
        ]

    def fetched(self) -> list[str]:
        """Once the step is over: the features that it had to fetch."""
        names = {name for name, column, was_lazy in self._columns if was_lazy and not _is_lazy(column)}
        if not names and all(was_lazy for _, _, was_lazy in self._columns):
            # Nothing came ready, so the step fetched through copies of the graphs, or from the whole graph.
            names = {name for name, column, _ in self._columns if column.dtype.is_floating_point}
        return sorted(names)


def _is_lazy(column: Any) -> bool:
    if not isinstance(getattr(column, "storage", None), torch.Tensor):
        return False
    return column.index is not None or (
        column.device is not None and torch.device(column.device[0]).type != column.storage.device.type
    )


def _is_dgl_graph(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("dgl"), "DGLGraph", ()))


def _graph_seeds(batch: Any) -> int | None:
    """The seeds of a sampled graph, or the graphs of a batched one. Its arrays are as long as all its nodes."""
    if isinstance(batch, list | tuple) and batch:
        if _is_dgl_graph(batch[0]):
            return int(batch[0].batch_size)
        last = batch[-1][0] if isinstance(batch[-1], list) and batch[-1] else batch[-1]
        if len(batch) >= 3 and _is_dgl_graph(last):
            seeds = batch[1]
            if _is_dgl_graph(seeds):
                return int(seeds.num_edges())
            return sum(map(len, seeds.values())) if isinstance(seeds, Mapping) else len(seeds)
    elif _is_dgl_graph(batch):
        return int(batch.batch_size)
    elif hasattr(batch, "node_stores"):
        sizes = [store["batch_size"] for store in batch.node_stores if "batch_size" in store]
        return int(sum(sizes)) if sizes else getattr(batch, "num_graphs", None)
    return None


def _members(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from ((each.name, getattr(value, each.name, None)) for each in fields(value))
    elif hasattr(value, "node_stores"):
        yield from value.to_dict().items()


def _walk(value: Any, keys: tuple[Any, ...] = (), most: int | None = _MOST_MEMBERS) -> Iterator[tuple[Any, Any]]:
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
    yield from ((keys, None) for keys in sorted(lists, key=lambda keys: not keys))
    yield from ((keys, 1) for keys, array in arrays if array.ndim >= 2)


def _is_ragged(array: Any) -> bool:
    return bool(getattr(array, "is_nested", False))


def _size_at(batch: Any, place: _Place) -> int:
    keys, axis = place
    for key in keys:
        batch = batch[key] if type(key) is int or not is_dataclass(batch) else getattr(batch, key)
    return len(batch) if axis is None else batch.shape[axis]
