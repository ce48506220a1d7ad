"""What our samplers are asked, and what they return: as arrays on the host or as tensors on a device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
from torch import Tensor

from lightning_fastload.core.keys import derive_key
from lightning_fastload.graph.structure.adjacency import Adjacency
from lightning_fastload.graph.structure.content import EdgeType

ArrayT = TypeVar("ArrayT", np.ndarray, Tensor)


@dataclass(frozen=True, eq=False)
class Topology:
    """All of a graph that decides what is drawn."""

    counts: Mapping[str, int]
    adjacencies: Mapping[EdgeType, Adjacency]
    edge_weights: str | None = None
    """The adjacencies' table with a positive float32 per edge. Where there is none, all edges are equally likely."""

    def weights(self, kind: EdgeType) -> np.ndarray | None:
        return self.adjacencies[kind].data.get(self.edge_weights or "")

    def leaving(self, node_type: str) -> list[EdgeType]:
        return [kind for kind in self.adjacencies if kind[0] == node_type]

    def hop_key(self, key: int, hop: int, kind: EdgeType) -> int:
        return derive_key(key, hop, *(kind if len(self.adjacencies) > 1 else ()))


@dataclass(frozen=True, eq=False)
class Query:
    seeds: Mapping[str, np.ndarray]
    """By node type. A node may occur several times, and edges that reach it then leave the first."""
    fanouts: Sequence[Mapping[EdgeType, int]]
    """The most edges per node. The last applies to the seeds, and -1 takes all."""
    key: int = 0
    once: bool = False
    """Draw only for the nodes that the previous hop reached first, as PyG does. DGL draws for all again."""
    excluded: Mapping[EdgeType, np.ndarray] = field(default_factory=dict)
    """Edges between seeds, sorted, each as target * number of sources + source. They are dropped once drawn."""
    subgraphs: Mapping[str, np.ndarray] | None = None
    """The number of each seed's subgraph. Subgraphs share no node: one that two of them reach occurs twice."""
    salts: np.ndarray | None = None
    """An int64 per subgraph, which makes its draws its own."""
    limits: np.ndarray | None = None
    """The latest time that an edge may have: one per subgraph, or without subgraphs one for all."""
    latest: bool = False
    """Take the latest of the edges that have a time, instead of drawing among them."""


@dataclass(frozen=True, eq=False)
class Drawn(Generic[ArrayT]):
    """The edges of one type that a hop drew into a run of the neighbourhood's nodes."""

    starts: ArrayT
    """The edges into the run's node `i` are `starts[i]` to `starts[i + 1]`."""
    sources: ArrayT
    """As indices into the neighbourhood's nodes."""
    positions: ArrayT
    """Where the edges lie in the adjacency."""


@dataclass(frozen=True, eq=False)
class Hop(Generic[ArrayT]):
    edges: dict[EdgeType, Drawn[ArrayT]]
    reached: dict[str, int]
    """How many nodes the neighbourhood has after this hop."""


@dataclass(frozen=True, eq=False)
class Neighbourhood(Generic[ArrayT]):
    nodes: dict[str, ArrayT]
    """The seeds, and then hop by hop the nodes that were new: ascending, or with subgraphs as the edges name them."""
    hops: list[Hop[ArrayT]]
    """From the seeds outwards."""
    subgraphs: dict[str, ArrayT] | None = None
    """The number of each node's subgraph."""
