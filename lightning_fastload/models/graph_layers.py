"""GraphSAGE's layers in plain torch."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_fastload.core.checks import check_int
from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.layerwise import WholeGraph
from lightning_fastload.graph.structure.content import EDGES, NODES, EdgeType
from lightning_fastload.models.graph_views import Layer, inputs_of, layers_of

Values = dict[str, Tensor]

_EMBEDDING_SIZE = 64


def _mean_of_neighbours(values: Tensor, sources: Tensor, targets: Tensor, outputs: int) -> Tensor:
    # As bags of rows, so that no tensor with a row per edge is ever made.
    targets, order = targets.sort(stable=True)
    starts = torch.searchsorted(targets, torch.arange(outputs, device=targets.device))
    if not len(sources):
        return values[:0].sum(0).expand(outputs, -1)  # Zeros, through which DDP still sees the layers before.
    return F.embedding_bag(sources[order], values, starts, mode="mean")


class SageLayer(nn.Module):
    """A node's own value and the mean of its neighbours', each through a linear map."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.neighbours = nn.Linear(inputs, outputs, bias=False)

    def forward(self, values: Values, layer: Layer) -> Values:
        mean = _mean_of_neighbours(values[NODES], *layer.edges[EDGES], layer.outputs[NODES])
        return {NODES: self.own(values[NODES][: layer.outputs[NODES]]) + self.neighbours(mean)}


class TypedSageLayer(nn.Module):
    """With a map for each node type and for each edge type, whose results add up, as in PyG's `to_hetero`."""

    def __init__(self, inputs: Mapping[str, int], edge_types: Sequence[EdgeType], outputs: int) -> None:
        super().__init__()
        self.node_types, self.edge_types = list(inputs), list(edge_types)
        # Lists, because the name of a type may be anything and that of a module may not.
        self.own = nn.ModuleList(nn.Linear(width, outputs) for width in inputs.values())
        self.neighbours = nn.ModuleList(nn.Linear(inputs[kind[0]], outputs, bias=False) for kind in edge_types)

    def forward(self, values: Values, layer: Layer) -> Values:
        own = dict(zip(self.node_types, self.own, strict=True))
        results = {kind: own[kind](values[kind][:count]) for kind, count in layer.outputs.items()}
        for kind, linear in zip(self.edge_types, self.neighbours, strict=True):
            if kind[2] in results:
                mean = _mean_of_neighbours(values[kind[0]], *layer.edges[kind], layer.outputs[kind[2]])
                results[kind[2]] = results[kind[2]] + linear(mean)
        return results


class SageEncoder(nn.Module):
    """`sizes` are those of the layers' outputs. A type of node without features gets a learned embedding."""

    def __init__(
        self,
        num_features: int | Mapping[str, int],
        sizes: Sequence[int],
        dropout: float,
        num_nodes: int | None,
        graph_types: Mapping[str, Any] | None,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.edge_types: list[EdgeType] = [EDGES]
        counts: Mapping[str, int | None] = {NODES: num_nodes}
        if graph_types is not None:
            counts, self.edge_types = graph_types["nodes"], [tuple(kind) for kind in graph_types["edges"]]
        widths = num_features if isinstance(num_features, Mapping) else dict.fromkeys(counts, num_features)
        if widths.keys() != counts.keys():
            raise ConfigError(f"num_features has the types {list(widths)}. Pass the DataModule's graph_types with it.")
        self.widths = {kind: check_int("num_features", widths[kind], 0) or _EMBEDDING_SIZE for kind in counts}
        # One table serves all types without features, each from its own first row on.
        self.first_rows, rows = {}, 0
        for kind, count in counts.items():
            if widths[kind] == 0 and count is None:
                raise ConfigError(
                    "num_features is 0: the graph has no features. Name them with the DataModule's features=, or give "
                    "the model num_nodes= to learn an embedding per node."
                )
            if widths[kind] == 0:
                self.first_rows[kind] = rows
                rows += check_int("num_nodes", count, 1 if graph_types is None else 0)
        self.embedding = nn.Embedding(rows, _EMBEDDING_SIZE) if self.first_rows else None
        by_type = [self.widths, *(dict.fromkeys(counts, size) for size in sizes)]
        self.layers = nn.ModuleList(
            SageLayer(inputs[NODES], size) if graph_types is None else TypedSageLayer(inputs, self.edge_types, size)
            for (inputs, _), size in zip(pairwise(by_type), sizes, strict=True)
        )

    def forward(self, batch: Any) -> Values:
        """By type, one row per output node of the batch; for a subgraph, at least per seed."""
        layers = layers_of(batch, len(self.layers))
        self._check_types(layers[0].edges)
        nodes, features = inputs_of(batch)
        values = {kind: self._inputs(kind, nodes[kind], features.get(kind), "batch") for kind in self.widths}
        for number, layer in enumerate(layers):
            values = self._layer(number, values, layer, self.training)
        return values

    @torch.no_grad()
    def infer(self, graph: WholeGraph) -> Values:
        def typed(value: Any, only: Any = NODES) -> Any:
            return value if graph.heterogeneous else {only: value}

        self._check_types(graph.edge_types if graph.heterogeneous else [EDGES])
        weight = next(self.layers.parameters())
        device, dtype = weight.device, weight.dtype
        counts, features = typed(graph.num_nodes), typed(graph.features)
        values = {}
        for kind, count in counts.items():
            embedded = torch.arange(count if kind in self.first_rows else 0)
            values[kind] = self._inputs(kind, embedded, features.get(kind), "graph").cpu()
        for number in range(len(self.layers)):
            width = self._layer_width(number)
            results = {kind: torch.empty(count, width, dtype=dtype) for kind, count in counts.items()}
            for outputs, input_nodes, edge_index in graph.pieces():
                ((kind, run),) = typed(outputs).items()
                edges = {each: tuple(index.to(device)) for each, index in typed(edge_index, EDGES).items()}
                inputs = {each: values[each][nodes].to(device) for each, nodes in typed(input_nodes).items()}
                layer = Layer(edges, {kind: run.stop - run.start})
                results[kind][run] = self._layer(number, inputs, layer, training=False)[kind]
            values = results
        return values

    def _layer_width(self, number: int) -> int:
        return len(next(self.layers[number].parameters()))

    def _check_types(self, edge_types: Any) -> None:
        if set(edge_types) != set(self.edge_types):
            raise ConfigError(
                f"The graph has the edge types {list(edge_types)}, and the model {self.edge_types}. Give the model the "
                "DataModule's graph_types."
            )

    def _inputs(self, kind: str, nodes: Tensor, features: Tensor | None, owner: str) -> Tensor:
        if self.embedding is not None and kind in self.first_rows:
            return self.embedding(nodes.to(self.embedding.weight.device) + self.first_rows[kind])
        if features is None or features.shape[-1] != self.widths[kind]:
            found = "no features" if features is None else features.shape[-1]
            of_type = f" for {kind!r}" * (kind != NODES)
            raise ConfigError(f"The model has num_features={self.widths[kind]}{of_type}, but the {owner} has {found}.")
        return features

    def _layer(self, number: int, values: Values, layer: Layer, training: bool) -> Values:
        dtype = next(self.layers[number].parameters()).dtype
        values = self.layers[number]({kind: each.to(dtype) for kind, each in values.items()}, layer)
        if number == len(self.layers) - 1:
            return values
        return {kind: F.dropout(each.relu(), self.dropout, training) for kind, each in values.items()}
