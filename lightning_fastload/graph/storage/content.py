"""A graph once it has been read and checked: flat arrays, with nodes as row numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.tables.labels import kind_of

EdgeType = tuple[str, str, str]
"""Source node type, relation and target node type."""

# DGL's names for the only type of a homogeneous graph, and for the ids of sampled nodes and edges.
NODES = "_N"
EDGES: EdgeType = (NODES, "_E", NODES)
ID = "_ID"

FEATURES = "feat"
LABELS = "label"

Seeds = dict[Any, np.ndarray]
"""The samples of a split: sorted nodes (K,) by node type, or links (K, 2) by edge type."""


@dataclass(frozen=True, eq=False)
class Nodes:
    count: int
    ids: np.ndarray | StringTable | None
    """The user's own ids, unless those are the row numbers."""
    data: dict[str, np.ndarray]

    def name(self, row: int) -> str:
        return str(row if self.ids is None else self.ids[row])


@dataclass(frozen=True, eq=False)
class Edges:
    src: np.ndarray
    dst: np.ndarray
    data: dict[str, np.ndarray]
    kept: np.ndarray | None = None
    """A mask of the edges that may be sampled: those that are not held out and have a weight above zero."""


@dataclass(frozen=True, eq=False)
class Content:
    nodes: dict[str, Nodes]
    edges: dict[EdgeType, Edges]
    seeds: dict[str, Seeds]
    class_names: list[str] | None
    """None if the classes are only numbers."""
    undirected: bool
    """The source's format lists each edge once, and means both directions."""

    @property
    def heterogeneous(self) -> bool:
        return len(self.nodes) > 1 or len(self.edges) > 1

    @property
    def labels(self) -> list[np.ndarray]:
        """Those of each node type that has any."""
        return [nodes.data[LABELS] for nodes in self.nodes.values() if LABELS in nodes.data]

    @cached_property
    def target_kind(self) -> str | None:
        if not self.labels:
            return None
        return "class" if self.labels[0].ndim == 1 else kind_of(*self.labels)

    def sample_names(self, split: str, ids: np.ndarray) -> list[str]:
        def name(kind: str, row: int) -> str:
            return f"{kind}:{self.nodes[kind].name(row)}" if len(self.nodes) > 1 else self.nodes[kind].name(row)

        names = [""] * len(ids)
        for kind, (where, seeds) in take_seeds(self.seeds[split], ids).items():
            for at, seed in zip(where.tolist(), seeds.tolist(), strict=True):
                is_link = isinstance(seed, list)
                names[at] = f"{name(kind[0], seed[0])} -> {name(kind[2], seed[1])}" if is_link else name(kind, seed)
        return names


def count_classes(labels: np.ndarray) -> int:
    return int(labels.max(initial=UNLABELLED)) + 1 if labels.ndim == 1 else labels.shape[1]


def take_seeds(seeds: Seeds, ids: np.ndarray) -> dict[Any, tuple[np.ndarray, np.ndarray]]:
    """Per type, which of `ids` are of that type, and their seeds. A split's index runs through the types in turn."""
    taken, first = {}, 0
    for kind, members in seeds.items():
        where = np.flatnonzero((ids >= first) & (ids < first + len(members)))
        taken[kind] = where, np.asarray(members[ids[where] - first], np.int64)
        first += len(members)
    return taken
