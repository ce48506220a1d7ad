"""A graph once it has been read and checked: flat arrays, with nodes as row numbers."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.tables.labels import kind_of

EdgeType = tuple[str, str, str]
"""Source node type, relation and target node type."""

# DGL's names for the only type of a homogeneous graph, and for the ids of sampled nodes and edges.
NODES = "_N"
EDGES: EdgeType = (NODES, "_E", NODES)
ID = "_ID"
UNNAMED_TYPES = (NODES, "_V")
"""The second is that of DGL's folders."""

FEATURES = "feat"
LABELS = "label"
SUBGRAPH = "batch"
"""PyG's name for the number of each node's subgraph."""

Seeds = dict[Any, np.ndarray]
"""The samples of a split: sorted nodes (K,) by node type, or links (K, 2) by edge type."""


@dataclass(frozen=True, eq=False)
class Nodes:
    count: int
    ids: np.ndarray | StringTable | None
    """The user's own ids, unless those are the row numbers."""
    data: dict[str, np.ndarray]
    times: np.ndarray | None = None
    """A graph's times are all int64, or all float64."""

    def name(self, row: int) -> str:
        return str(row if self.ids is None else self.ids[row])


@dataclass(frozen=True, eq=False)
class Edges:
    src: np.ndarray
    dst: np.ndarray
    data: dict[str, np.ndarray]
    kept: np.ndarray | None = None
    """A mask of the edges that may be sampled: those that are not held out and have a weight above zero."""
    times: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Details:
    """What is known about a split's seeds of one type. All but the negatives have a row per seed."""

    times: np.ndarray | None = None
    labels: np.ndarray | None = None
    """Of links."""
    weights: np.ndarray | None = None
    negatives: np.ndarray | None = None
    """(M, 2): those that the source brings."""
    negatives_per_link: int | None = None
    """None if they belong to no link in particular."""


@dataclass(frozen=True, eq=False)
class Content:
    nodes: dict[str, Nodes]
    edges: dict[EdgeType, Edges]
    seeds: dict[str, Seeds]
    class_names: list[str] | None
    """None if the classes are only numbers."""
    undirected: bool
    """The source's format lists each edge once, and means both directions."""
    details: dict[str, dict[Any, Details]] = field(default_factory=dict)
    """By split and type, where there are any."""
    dated: bool = False
    """Times are seconds since 1970."""
    shares_nodes: bool = False
    """It is one of several graphs of the same nodes, each with the links to score in its split."""

    def details_of(self, split: str, kind: Any) -> Details:
        return self.details.get(split, {}).get(kind) or Details()

    @property
    def counts(self) -> dict[str, int]:
        return {kind: nodes.count for kind, nodes in self.nodes.items()}

    @property
    def times(self) -> list[np.ndarray]:
        """Those of each type of node or edge that has any."""
        parts: list[Nodes | Edges] = [*self.nodes.values(), *self.edges.values()]
        return [part.times for part in parts if part.times is not None]

    @property
    def heterogeneous(self) -> bool:
        return len(self.nodes) > 1 or len(self.edges) > 1

    @property
    def labels(self) -> list[np.ndarray]:
        """Those of each node type that has any, or of each split's links."""
        of_links = [
            each.labels for split in self.details.values() for each in split.values() if each.labels is not None
        ]
        return of_links or [nodes.data[LABELS] for nodes in self.nodes.values() if LABELS in nodes.data]

    @cached_property
    def target_kind(self) -> str | None:
        if not self.labels:
            return None
        return "class" if self.labels[0].ndim == 1 else kind_of(*self.labels)

    def sample_names(self, split: str, ids: np.ndarray) -> list[str]:
        def name(kind: str, row: int) -> str:
            return f"{kind}:{self.nodes[kind].name(row)}" if len(self.nodes) > 1 else self.nodes[kind].name(row)

        names = [""] * len(ids)
        for kind, (where, _, seeds) in take_seeds(self.seeds[split], ids).items():
            for at, seed in zip(where.tolist(), seeds.tolist(), strict=True):
                is_link = isinstance(seed, list)
                names[at] = f"{name(kind[0], seed[0])} -> {name(kind[2], seed[1])}" if is_link else name(kind, seed)
        return names


def edge_type_named(name: Any, kinds: Collection[EdgeType], subject: str) -> EdgeType:
    """An edge type goes by its three parts, by those joined with two underscores as in PyG, or by its relation."""
    wanted = tuple(name) if isinstance(name, list) else name
    matches = [kind for kind in kinds if wanted in (kind, "__".join(kind), kind[1])]
    if len(matches) != 1:
        problem = f"could be any of {matches}" if matches else f"is not one of {list(kinds)}"
        raise ConfigError(f"{subject} names the edge type {name!r}, which {problem}.")
    return matches[0]


def count_classes(labels: np.ndarray) -> int:
    return int(labels.max(initial=UNLABELLED)) + 1 if labels.ndim == 1 else labels.shape[1]


class Taken(NamedTuple):
    where: np.ndarray
    """Which of the ids are of this type."""
    rows: np.ndarray
    """Their places among the split's seeds of this type."""
    seeds: np.ndarray


def take_seeds(seeds: Seeds, ids: np.ndarray) -> dict[Any, Taken]:
    """By type. A split's index runs through the types in turn."""
    taken, first = {}, 0
    for kind, members in seeds.items():
        where = np.flatnonzero((ids >= first) & (ids < first + len(members)))
        taken[kind] = Taken(where, rows := ids[where] - first, np.asarray(members[rows], np.int64))
        first += len(members)
    return taken
