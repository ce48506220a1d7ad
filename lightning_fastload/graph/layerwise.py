"""The graph with all its neighbours, in pieces, for computing one layer of a model for every node."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.batching.assemble import feature_type
from lightning_fastload.graph.readers.times import as_time
from lightning_fastload.graph.sampling import on_host
from lightning_fastload.graph.sampling.neighbourhood import Query
from lightning_fastload.graph.structure.content import FEATURES, LABELS
from lightning_fastload.graph.task import GraphTask
from lightning_fastload.graph.tensors import as_tensor


class Piece(NamedTuple):
    """A run of nodes of one type with all their incoming edges. On a heterogeneous graph, each field is by type."""

    outputs: Any
    """A slice."""
    input_nodes: Any
    """The run's nodes, and then their neighbours."""
    edge_index: Any
    """(2, E), as indices into `input_nodes`."""


class WholeGraph:
    """A graph on the host. Its tensors share the source's memory and must not be written to.

    On a heterogeneous graph, each of these attributes is a dictionary of the types that have it.

    Attributes:
        num_nodes: How many there are.
        features: One row per node, or None.
        feature_dtype: The type that features have in a batch.
        labels: One per node, or None.
        seeds: The nodes (K,), or the links (K, 2), of the split, in the order of `batch.ids`.
    """

    def __init__(self, task: GraphTask, until: Any = None) -> None:
        store, content = task.store, task.store.content
        if (until is None) == bool(content.times):
            raise ConfigError(
                "until= needs time_attr=."
                if until is not None
                else "The whole graph cannot be seen from each seed's own time. Pass until=, the latest time that may "
                "be seen, or math.inf for all."
            )
        self._limits = None
        if until is not None and until != np.inf:
            self._limits = task.limits(np.array([as_time(until, content.dated, "until")]))
        self._graph, self._files = store.topology(store.any_adjacencies()), store.files
        self.heterogeneous, self.edge_types = content.heterogeneous, list(store.edge_types)
        features, labels = (
            {kind: as_tensor(nodes.data[name]) for kind, nodes in content.nodes.items() if name in nodes.data}
            for name in (FEATURES, LABELS)
        )
        self.num_nodes, self.features, self.labels = map(self._by_type, (content.counts, features, labels))
        self.feature_dtype = self._by_type({kind: feature_type(table, task) for kind, table in features.items()})
        self.seeds = self._by_type(
            {kind: torch.from_numpy(np.array(each, np.int64)) for kind, each in task.seeds.items()}
        )

    def pieces(self, size: int = 1 << 18) -> Iterator[Piece]:
        """Every node once, in order. A piece has at most `size` nodes and `size` edges, unless one node has more."""
        graph = self._graph
        everything = dict.fromkeys(graph.adjacencies, -1)
        for node_type, count in graph.counts.items():
            entering = [kind for kind in graph.adjacencies if kind[2] == node_type]
            starts, first = sum((graph.adjacencies[kind].starts for kind in entering), np.zeros(count + 1, np.int64)), 0
            while first < count:
                end = int(starts.searchsorted(starts[first] + size, "right")) - 1
                end = min(max(end, first + 1), first + size)
                query = Query({node_type: np.arange(first, end)}, [everything], limits=self._limits)
                sampled = on_host.sample_neighbours(graph, query)
                nodes = {kind: torch.from_numpy(each) for kind, each in sampled.nodes.items()}
                edges = {kind: torch.from_numpy(on_host.edge_index([sampled.hops[0].edges[kind]])) for kind in entering}
                with self._files.unchanged():  # The caller reads the features meanwhile.
                    yield Piece(*map(self._by_type, ({node_type: slice(first, end)}, nodes, edges)))
                first = end

    def _by_type(self, values: Any) -> Any:
        return values if self.heterogeneous else next(iter(values.values()), None)
