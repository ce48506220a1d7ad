"""The batches of DGL's and PyG's own loaders. Neither library is imported."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import torch


def count_seeds(batch: Any) -> int | None:
    """The seeds of a sampled graph, or the graphs of a batched one, whose arrays are as long as all their nodes."""
    if isinstance(batch, list | tuple) and batch:
        return int(batch[0].batch_size) if _is_dgl_graph(batch[0]) else _count_dgl_seeds(batch)
    if _is_dgl_graph(batch):
        return int(batch.batch_size)
    if is_pyg_graph(batch):
        sizes = [store["batch_size"] for store in batch.node_stores if "batch_size" in store]
        return int(sum(sizes)) if sizes else getattr(batch, "num_graphs", None)
    return None


def is_pyg_graph(value: Any) -> bool:
    return hasattr(value, "node_stores")


class LazyFeatures:
    """The features that DGL has left in the graphs among `contents`, to be gathered or copied on first use."""

    def __init__(self, contents: Iterable[Any]) -> None:
        self._columns = [
            (str(name), column, _is_lazy(column))
            for graph in filter(_is_dgl_graph, contents)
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


def _is_dgl_graph(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("dgl"), "DGLGraph", ()))


def _count_dgl_seeds(batch: list[Any] | tuple[Any, ...]) -> int | None:
    """A sampler yields the input nodes, then the seeds as nodes or as a graph of links, and last the blocks."""
    if len(batch) < 3:
        return None
    _, seeds, *_, blocks = batch
    if not _is_dgl_graph(blocks[0] if isinstance(blocks, list) and blocks else blocks):
        return None
    if _is_dgl_graph(seeds):
        return int(seeds.num_edges())
    return sum(map(len, seeds.values())) if isinstance(seeds, Mapping) else len(seeds)


def _is_lazy(column: Any) -> bool:
    if not isinstance(getattr(column, "storage", None), torch.Tensor):
        return False
    if column.index is not None:  # Its rows are still to be gathered.
        return True
    # DGL notes a copy that is still to be made as the device and the copy's options.
    return column.device is not None and torch.device(column.device[0]).type != column.storage.device.type
