"""The graph with all its neighbours, in pieces, for computing one layer of a model for every node."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.batching.assemble import feature_type
from lightning_fastload.graph.sampling.on_host import sample_neighbours
from lightning_fastload.graph.storage.content import FEATURES, LABELS
from lightning_fastload.graph.task import GraphTask
from lightning_fastload.graph.tensors import as_tensor


class Piece(NamedTuple):
    """A run of nodes with all their incoming edges."""

    outputs: slice
    input_nodes: Tensor
    """The run's nodes, and then their neighbours."""
    edge_index: Tensor
    """(2, E), as indices into `input_nodes`."""


class WholeGraph:
    """A homogeneous graph on the host. Its tensors share the source's memory and must not be written to.

    Attributes:
        features: One row per node, or None.
        feature_dtype: The type that features have in a batch.
        labels: One per node, or None.
        seeds: The nodes (K,), or the links (K, 2), of the split, in the order of `batch.ids`.
    """

    def __init__(self, task: GraphTask) -> None:
        if task.store.content.heterogeneous:
            raise ConfigError("Layer-wise inference needs a homogeneous graph. Evaluate with eval_fanouts of -1.")
        (nodes,), (seeds,) = task.store.content.nodes.values(), task.seeds.values()
        (self._adjacency,) = task.store.any_adjacencies().values()
        self.num_nodes = nodes.count
        self.features = as_tensor(nodes.data[FEATURES]) if FEATURES in nodes.data else None
        self.feature_dtype = None if self.features is None else feature_type(self.features, task)
        self.labels = as_tensor(nodes.data[LABELS]) if LABELS in nodes.data else None
        self.seeds = torch.from_numpy(np.array(seeds, np.int64))

    def pieces(self, size: int = 1 << 18) -> Iterator[Piece]:
        """Every node once, in order. A piece has at most `size` nodes and `size` edges, unless one node has more."""
        starts, first = self._adjacency.starts, 0
        while first < self.num_nodes:
            end = int(starts.searchsorted(starts[first] + size, "right")) - 1
            end = min(max(end, first + 1), first + size)
            sampled = sample_neighbours(self._adjacency, np.arange(first, end), [-1], 0)
            (hop,) = sampled.hops
            edge_index = np.stack([hop.sources, np.arange(end - first).repeat(np.diff(hop.starts))])
            yield Piece(slice(first, end), torch.from_numpy(sampled.nodes), torch.from_numpy(edge_index))
            first = end
