"""GraphSAGE's layers in plain torch."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_fastload.core.checks import check_int
from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.batch import PygBatch
from lightning_fastload.graph.layerwise import WholeGraph

LayerEdges = tuple[Tensor, Tensor, int]
"""Sources, targets, and the number of output nodes, which come first among the input nodes."""

HOMOGENEOUS_ONLY = "The reference models take homogeneous graphs. See dgl.nn.HeteroGraphConv for others."

_EMBEDDING_SIZE = 64


class SageLayer(nn.Module):
    """A node's own value and the mean of its neighbours', each through a linear map."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.neighbours = nn.Linear(inputs, outputs, bias=False)

    def forward(self, values: Tensor, sources: Tensor, targets: Tensor, outputs: int) -> Tensor:
        # As bags of rows, so that no tensor with a row per edge is ever made.
        targets, order = targets.sort(stable=True)
        starts = torch.searchsorted(targets, torch.arange(outputs, device=targets.device))
        mean = F.embedding_bag(sources[order], values, starts, mode="mean")
        return self.own(values[:outputs]) + self.neighbours(mean)


class SageEncoder(nn.Module):
    """`sizes` runs from the features' width to the output's. Without features, it embeds each of `num_nodes`."""

    def __init__(self, sizes: Sequence[int], dropout: float, num_nodes: int | None) -> None:
        super().__init__()
        self.embedding = None
        if sizes[0] == 0:
            if num_nodes is None:
                raise ConfigError(
                    "num_features is 0: the graph has no features. Name them with the DataModule's features=, or give "
                    "the model num_nodes= to learn an embedding per node."
                )
            self.embedding = nn.Embedding(check_int("num_nodes", num_nodes, 1), _EMBEDDING_SIZE)
        self.width = sizes[0] or _EMBEDDING_SIZE
        widths = [self.width, *sizes[1:]]
        self.layers = nn.ModuleList(SageLayer(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.dropout = dropout

    def forward(self, batch: Any) -> Tensor:
        """One row per output node of the batch; for a subgraph, per node."""
        by_layer = _edges_by_layer(batch, len(self.layers))
        nodes = batch.n_id if isinstance(batch, PygBatch) else batch.input_nodes
        values = self._fitting(batch.features, "batch") if self.embedding is None else self.embedding(nodes)
        for number, edges in enumerate(by_layer):
            values = self._layer(number, values, edges, self.training)
        return values

    @torch.no_grad()
    def infer(self, graph: WholeGraph) -> Tensor:
        device, dtype = (weight := next(self.layers.parameters())).device, weight.dtype
        values = self._fitting(graph.features, "graph") if self.embedding is None else self.embedding.weight.cpu()
        for number in range(len(self.layers)):
            results = torch.empty(0)
            for outputs, input_nodes, edge_index in graph.pieces():
                edges = (edge_index[0].to(device), edge_index[1].to(device), outputs.stop - outputs.start)
                result = self._layer(number, values[input_nodes].to(device), edges, training=False)
                if outputs.start == 0:
                    results = torch.empty(graph.num_nodes, result.shape[1], dtype=dtype)
                results[outputs] = result
            values = results
        return values

    def _fitting(self, features: Tensor | None, owner: str) -> Tensor:
        if features is None or features.shape[-1] != self.width:
            found = "no features" if features is None else features.shape[-1]
            raise ConfigError(f"The model has num_features={self.width}, but the {owner} has {found}.")
        return features

    def _layer(self, number: int, values: Tensor, edges: LayerEdges, training: bool) -> Tensor:
        layer = self.layers[number]
        values = layer(values.to(next(layer.parameters()).dtype), *edges)
        return values if number == len(self.layers) - 1 else F.dropout(values.relu(), self.dropout, training)


def edges_of(graph: Any) -> tuple[Tensor, Tensor]:
    """The sources and targets of a DGL graph or block."""
    if len(graph.canonical_etypes) > 1 or len(set(graph.ntypes)) > 1:
        raise ConfigError(HOMOGENEOUS_ONLY)
    return graph.edges()


def _edges_by_layer(batch: Any, layers: int) -> list[LayerEdges]:
    if isinstance(batch, PygBatch):
        sources, targets = batch.edge_index
        if batch.num_sampled_nodes is None or batch.num_sampled_edges is None:
            return [(sources, targets, batch.num_nodes)] * layers
        # Each layer needs one hop less than the one before.
        sizes = zip(accumulate(batch.num_sampled_edges), accumulate(batch.num_sampled_nodes), strict=False)
        edges = [(sources[:count], targets[:count], nodes) for count, nodes in sizes][::-1]
    elif isinstance(batch.blocks, list):
        edges = [(*edges_of(block), block.num_dst_nodes()) for block in batch.blocks]
    else:
        return [(*edges_of(batch.blocks), batch.blocks.num_nodes())] * layers
    if len(edges) != layers:
        raise ConfigError(f"The model has num_layers={layers}, but the DataModule has {len(edges)} fanouts.")
    return edges
