"""A sampled batch as plain tensors: what samplers produce, and what travels between processes and to the device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.graph.structure.content import FEATURES, ID, LABELS, EdgeType
from lightning_fastload.graph.task import Request

Frame = dict[str, Tensor]
HopSizes = dict[Any, list[int]]
"""By type: the nodes (seeds first) and the edges that each hop added."""


@dataclass(eq=False)
class Relation:
    kind: EdgeType
    coo: Tensor | None = None
    """(2, E): sources and targets."""
    csc: list[Tensor] | None = None
    """Starts, sources and edge numbers. The last is empty when the edges are numbered in this order."""
    data: Frame = field(default_factory=dict)

    def ends(self) -> tuple[Tensor, Tensor]:
        """Sources and targets, in the order of `data`."""
        if self.coo is not None:
            return self.coo[0], self.coo[1]
        assert self.csc is not None
        starts, sources, numbers = self.csc
        targets = torch.repeat_interleave(starts.diff(), output_size=len(sources))
        order = numbers.argsort() if len(numbers) else slice(None)
        return sources[order], targets[order]


@dataclass(eq=False)
class PackedGraph:
    """A block, or with `dst` None a subgraph. Each node type's frame holds its nodes' rows under `ID`."""

    src: dict[str, Frame]
    dst: dict[str, Frame] | None
    relations: list[Relation]


@dataclass(eq=False)
class PackedBatch:
    ids: Tensor
    seeds: dict[str, Tensor]
    graphs: list[PackedGraph]
    """Blocks from the input to the seeds, or one subgraph whose first nodes are the seeds."""
    positive: dict[EdgeType, Tensor] | None = None
    """(2, K), as indices into `seeds`."""
    negative: dict[EdgeType, Tensor] | None = None
    link_labels: dict[EdgeType, Tensor] | None = None
    times: Tensor | None = None
    hop_sizes: HopSizes | None = None
    """Of a subgraph that was sampled hop by hop."""

    @classmethod
    def of(cls, request: Request, graphs: list[PackedGraph], **more: Any) -> "PackedBatch":
        def tensors(links: dict[EdgeType, np.ndarray] | None) -> dict[EdgeType, Tensor] | None:
            return None if links is None else {kind: torch.from_numpy(each.T.copy()) for kind, each in links.items()}

        seeds = {kind: torch.from_numpy(nodes.copy()) for kind, nodes in request.seeds.items()}
        ids = torch.from_numpy(request.ids.astype(np.int64))
        labels = {kind: torch.from_numpy(each) for kind, each in (request.link_labels or {}).items()}
        times = None if request.times is None else torch.from_numpy(request.times)
        return cls(
            ids, seeds, graphs, tensors(request.positive), tensors(request.negative), labels or None, times, **more
        )


@dataclass(frozen=True, eq=False)
class Tables:
    """The graph's data wherever a backend keeps it: by node type, and by edge type in the adjacency's order."""

    nodes: Mapping[str, Mapping[str, Any]]
    edges: Mapping[EdgeType, Mapping[str, Any]]

    def named(self) -> list[tuple[str, Any]]:
        return [item for data in (*self.nodes.values(), *self.edges.values()) for item in data.items()]

    def mapped(self, function: Callable[[Any], Any]) -> "Tables":
        def each(group: Mapping[Any, Mapping[str, Any]]) -> dict[Any, dict[str, Any]]:
            return {kind: {name: function(table) for name, table in data.items()} for kind, data in group.items()}

        return Tables(each(self.nodes), each(self.edges))


def attach_data(batch: PackedBatch, tables: Tables, take: Callable[[Any, Tensor], Tensor], lazy: bool = False) -> None:
    """Gather the rows of the batch's nodes and edges with `take`. Until now, edges have their positions as `ID`.

    Features go to the input nodes, labels to the output nodes, and other node data to both. `lazy` leaves out
    features and labels.
    """
    # Narrow tables go first, while what the sampler has read of them is still in the cache.
    for relation in (relation for graph in batch.graphs for relation in graph.relations):
        if (positions := relation.data.pop(ID, None)) is not None:
            relation.data |= {name: take(table, positions) for name, table in tables.edges[relation.kind].items()}
            if ID in relation.data:
                relation.data[ID] = relation.data[ID].long()
    for frames, unwanted in node_sides(batch):
        for kind, frame in frames.items():
            for name, table in sorted(tables.nodes[kind].items(), key=lambda item: item[0] == FEATURES):
                if name not in unwanted and not (lazy and name in (FEATURES, LABELS)):
                    frame[name] = take(table, frame[ID])


def node_sides(batch: PackedBatch) -> list[tuple[dict[str, Frame], tuple[str, ...]]]:
    """The frames that get node data, each with the names that it does not get."""
    inputs, outputs = batch.graphs[0].src, batch.graphs[-1].dst
    return [(inputs, ())] if outputs is None else [(inputs, (LABELS,)), (outputs, (FEATURES,))]


def merge_blocks(blocks: list[PackedGraph]) -> tuple[PackedGraph, HopSizes]:
    """One subgraph from homogeneous blocks, with its hop sizes.

    Blocks draw for a node at every hop from the one that reaches it, and PyG only at the first. So the later draws
    are dropped, and with them the nodes that only those reach.
    """
    (nodes,) = (frame[ID] for frame in blocks[0].src.values())
    (seeds,) = (frame[ID] for frame in (blocks[-1].dst or {}).values())
    reached = [torch.arange(len(seeds), device=nodes.device)]
    numbers = torch.full_like(nodes, -1)
    numbers[: len(seeds)] = reached[0]
    first, count, edges, frames = 0, len(seeds), [], []
    for block in reversed(blocks):
        (relation,) = block.relations
        sources, targets = relation.ends()
        kept = (numbers[targets] >= first).nonzero().squeeze(1)
        sources, targets = sources[kept], targets[kept]
        reached.append(sources[numbers[sources] < 0].unique())
        first, count = count, count + len(reached[-1])
        numbers[reached[-1]] = torch.arange(first, count, device=nodes.device)
        edges.append(torch.stack([numbers[sources], numbers[targets]]))
        frames.append({name: column[kept] for name, column in relation.data.items()})
    data = {name: torch.cat([frame[name] for frame in frames]) for name in set.intersection(*map(set, frames))}
    relation = Relation(blocks[0].relations[0].kind, coo=torch.cat(edges, dim=1), data=data)
    merged = PackedGraph({relation.kind[0]: {ID: nodes[torch.cat(reached)]}}, None, [relation])
    return merged, {relation.kind[0]: list(map(len, reached)), relation.kind: [each.shape[1] for each in edges]}
