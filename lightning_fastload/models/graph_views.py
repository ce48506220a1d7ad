"""Every kind of graph batch in one form: dictionaries by type, which on a homogeneous graph have one entry."""

from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.batch import GraphBatch, LinkBatch, PygBatch
from lightning_fastload.graph.structure.content import EDGES, FEATURES, ID, NODES, EdgeType
from lightning_fastload.graph.typed_batch import HeteroPygBatch


class Layer(NamedTuple):
    edges: dict[EdgeType, tuple[Tensor, Tensor]]
    outputs: dict[str, int]
    """How many nodes get an output. They come first among the input nodes."""


def inputs_of(batch: Any) -> tuple[dict[str, Tensor], dict[str, Tensor | None]]:
    """The input nodes and their features."""
    if isinstance(batch, PygBatch):
        return {NODES: batch.n_id}, {NODES: batch.x}
    if isinstance(batch, HeteroPygBatch):
        return batch.n_id_dict, batch.x_dict
    graph = batch.blocks[0] if isinstance(batch.blocks, list) else batch.blocks
    frames = {name: graph.srcnodes[kind].data for kind, name in _names(graph, graph.srctypes, NODES).items()}
    nodes = {kind: each[ID] for kind, each in frames.items()}
    return nodes, {kind: each.get(FEATURES) for kind, each in frames.items()}


def layers_of(batch: Any, count: int) -> list[Layer]:
    """From the input to the seeds."""
    if isinstance(batch, PygBatch | HeteroPygBatch):
        nodes, edges = _stores(batch)
        if any(store.num_sampled_edges is None for store in edges.values()):
            return [Layer({EDGES: (batch.edge_index[0], batch.edge_index[1])}, {NODES: batch.num_nodes})] * count
        # Each layer needs one hop less than the one before.
        reached = {kind: list(accumulate(store.num_sampled_nodes)) for kind, store in nodes.items()}
        drawn = {kind: list(accumulate(store.num_sampled_edges)) for kind, store in edges.items()}
        layers = [
            Layer(
                {kind: tuple(edges[kind].edge_index[:, : sizes[hop]]) for kind, sizes in drawn.items()},
                {kind: sizes[hop] for kind, sizes in reached.items()},
            )
            for hop in reversed(range(len(next(iter(drawn.values())))))
        ]
    elif isinstance(batch.blocks, list):
        layers = list(map(_dgl_layer, batch.blocks))
    else:
        return [_dgl_layer(batch.blocks)] * count
    if len(layers) != count:
        raise ConfigError(f"The model has num_layers={count}, but the DataModule has {len(layers)} fanouts.")
    return layers


def seeds_of(batch: Any) -> dict[str, int] | None:
    """How many seed nodes each type has, in the order of `batch.ids`. None for a batch of links."""
    if isinstance(batch, GraphBatch) and isinstance(batch.output_nodes, dict):
        return {kind: len(nodes) for kind, nodes in batch.output_nodes.items()}
    if isinstance(batch, HeteroPygBatch):
        return {kind: tables["batch_size"] for kind, tables in batch.nodes.items() if "batch_size" in tables} or None
    if isinstance(batch, GraphBatch):
        graph = batch.blocks[-1] if isinstance(batch.blocks, list) else batch.blocks
        return dict.fromkeys(_names(graph, graph.dsttypes, NODES).values(), len(batch.ids))
    return {NODES: len(batch.ids)} if isinstance(batch, PygBatch) and batch.edge_label_index is None else None


def links_of(batch: Any, order: list[EdgeType]) -> list[tuple[EdgeType, Tensor]]:
    """The (2, K) positive links of each type, in the order of `batch.ids`, and then the negative ones likewise."""
    if isinstance(batch, LinkBatch):
        graphs = batch.positive_graph, batch.negative_graph
        kinds = {name: kind for kind, name in _names(graphs[0], graphs[0].canonical_etypes, EDGES).items()}
        return [(name, torch.stack(graph.edges(etype=kinds[name]))) for graph in graphs for name in order]
    stores = _stores(batch)[1]
    scored = [(kind, each.edge_label_index, each.batch_size) for kind, each in stores.items() if "edge_label" in each]
    positive = [(kind, links[:, :count]) for kind, links, count in scored]
    return positive + [(kind, links[:, count:]) for kind, links, count in scored]


def _stores(batch: PygBatch | HeteroPygBatch) -> tuple[dict[str, Any], dict[EdgeType, Any]]:
    if isinstance(batch, PygBatch):
        return {NODES: batch}, {EDGES: batch}
    return {kind: batch[kind] for kind in batch.node_types}, {kind: batch[kind] for kind in batch.edge_types}


def _dgl_layer(graph: Any) -> Layer:
    edges = {name: graph.edges(etype=kind) for kind, name in _names(graph, graph.canonical_etypes, EDGES).items()}
    outputs = {name: graph.num_dst_nodes(kind) for kind, name in _names(graph, graph.dsttypes, NODES).items()}
    return Layer(edges, outputs)


def _names(graph: Any, kinds: list[Any], only: Any) -> dict[Any, Any]:
    """Whatever a homogeneous DGL graph calls its one type, here it has our name."""
    is_typed = len(graph.canonical_etypes) > 1 or len(set(graph.ntypes)) > 1
    return {kind: kind if is_typed else only for kind in kinds}
