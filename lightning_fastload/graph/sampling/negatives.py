"""The negative links that go with the links of a batch: the source's own, or drawn from each link's key."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lightning_fastload.core.errors import DataError
from lightning_fastload.core.keys import keys_at, uniforms
from lightning_fastload.graph.structure.content import Content, EdgeType

_ROUNDS = 8
"""How often a refused target is drawn again, before those that are allowed are listed."""


class _Candidates(NamedTuple):
    """The nodes of one type that a negative may end in."""

    nodes: np.ndarray | None
    """None for all. With times, they are sorted by those."""
    times: np.ndarray | None
    exists: np.ndarray | None
    """A mask of `nodes`, unless times decide."""
    total: int

    def existing(self, times: np.ndarray | None) -> np.ndarray | int:
        """How many of them there are at each time."""
        return self.total if self.times is None or times is None else self.times.searchsorted(times, "right")

    def at(self, places: np.ndarray) -> np.ndarray:
        places = places.astype(np.int64)
        return places if self.nodes is None else self.nodes[places]


@dataclass(eq=False)
class Negatives:
    """Of one split. What it needs of the graph is worked out for the first batch.

    Args:
        count: How many are drawn per link.
        prefers_own: Whether those that the split brings take the place of drawn ones.
        ids_from_edges: Whether only edges tell the nodes, so that a number which none of them names is no node.
        others: The other splits' graphs, if they have the same nodes.
    """

    content: Content
    split: str
    count: int
    prefers_own: bool = True
    ids_from_edges: bool = False
    others: Sequence[Content] = ()
    _candidates: dict[str, _Candidates] = field(default_factory=dict, init=False)
    _true_links: dict[EdgeType, np.ndarray] = field(default_factory=dict, init=False)

    @cached_property
    def per_link(self) -> int | None:
        """How many go with each link; None if the split's negatives belong to no link in particular."""
        details = [self.content.details_of(self.split, kind) for kind in self.content.seeds[self.split]]
        counts = {
            each.negatives_per_link if self.prefers_own and each.negatives is not None else self.count
            for each in details
        }
        return counts.pop() if len(counts) == 1 else None

    def of(self, kind: EdgeType, rows: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The negatives (M, 2) for some of the split's links of one type, and which of those each goes with."""
        links, details = self.content.seeds[self.split][kind], self.content.details_of(self.split, kind)
        if self.prefers_own and details.negatives is not None:
            # Each link takes its share, so that a pass sees each negative once on any number of ranks.
            begins, ends = (each * len(details.negatives) // max(1, len(links)) for each in (rows, rows + 1))
            owners = np.arange(len(rows)).repeat(ends - begins)
            places = np.arange(len(owners)) + (ends - (ends - begins).cumsum())[owners]
            return details.negatives[places].astype(np.int64), owners
        owners = np.arange(len(rows)).repeat(self.count)
        negatives = np.array(links[rows[owners]], np.int64)
        if self.count and len(links):
            self._draw_targets(kind, negatives, keys, None if details.times is None else details.times[rows[owners]])
        return negatives, owners

    def _draw_targets(self, kind: EdgeType, links: np.ndarray, keys: np.ndarray, times: np.ndarray | None) -> None:
        """Each target is uniform among those allowed. One that is refused is drawn again, and moves no other."""
        candidates, draws = self._candidates_of(kind[2]), uniforms(keys, "negative", self.count).ravel()
        # A link's own target is there at its time, whatever that node's own time says.
        existing = np.broadcast_to(np.maximum(1, candidates.existing(times)), len(links))
        true_targets = links[:, 1].copy()
        if candidates.exists is None:
            links[:, 1] = candidates.at(draws * existing)
            refused = np.flatnonzero(self._are_true(kind, links))
        else:
            links[:, 1] = draws * len(candidates.exists)
            refused = np.flatnonzero(~candidates.exists[links[:, 1]] | self._are_true(kind, links))
        own_keys = (keys[:, None] + keys_at(0, np.arange(self.count) + 1)).ravel()
        for number in range(_ROUNDS):
            if not len(refused):
                return
            again = uniforms(own_keys[refused], f"negative {number}", 1)[:, 0]
            links[refused, 1] = candidates.at(again * existing[refused])
            refused = refused[self._are_true(kind, links[refused])]
        for index, draw in zip(refused, uniforms(own_keys[refused], "last negative", 1)[:, 0], strict=True):
            links[index, 1] = true_targets[index]
            self._replace_an_end(kind, links[index], None if times is None else times[index], draw)

    def _replace_an_end(self, kind: EdgeType, link: np.ndarray, time: np.ndarray | None, draw: float) -> None:
        """The target; or, of a source that is linked with every node, the source."""
        for end, node_type in ((1, kind[2]), (0, kind[0])):
            candidates = self._candidates_of(node_type)
            tried = np.tile(link, (int(candidates.existing(time)), 1))
            tried[:, end] = candidates.at(np.arange(len(tried)))
            if end == 1:
                allowed = tried[~self._are_true(kind, tried), 1]
            else:
                linked = np.concatenate([src[dst == link[1]] for src, dst in self._all_links(kind)])
                allowed = np.setdiff1d(tried[:, 0], linked)
            if len(allowed):
                link[end] = allowed[int(draw * len(allowed))]
                return
        names = [self.content.nodes[node_type].name(row) for node_type, row in zip(kind[::2], link, strict=True)]
        raise DataError(
            f"The {self.split} link {' -> '.join(names)} can have no negative: each of its ends is linked with every "
            "node that could take the other's place. Set eval_negatives=0."
        )

    def _are_true(self, kind: EdgeType, links: np.ndarray) -> np.ndarray:
        """Training takes the chance, as DGL and PyG do."""
        if self.split == "train":
            return np.zeros(len(links), bool)
        count = self.content.nodes[kind[2]].count
        if kind not in self._true_links:
            scored = np.zeros(self.content.nodes[kind[0]].count, bool)
            scored[self.content.seeds[self.split][kind][:, 0]] = True
            masked = ((src, dst, scored[src]) for src, dst in self._all_links(kind))
            parts = [src[mask].astype(np.int64) * count + dst[mask] for src, dst, mask in masked]
            self._true_links[kind] = np.sort(np.concatenate([*parts, [np.iinfo(np.int64).max]]))
        true, codes = self._true_links[kind], links[:, 0] * count + links[:, 1]
        return true[true.searchsorted(codes)] == codes

    def _all_links(self, kind: EdgeType) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The ends of all edges and links of a type, at any time; within one node type, also backwards."""
        for content in (self.content, *self.others):
            listed: list[Any] = [
                each[kind].T for split, each in content.seeds.items() if split != "predict" and kind in each
            ]
            edges = [(content.edges[kind].src, content.edges[kind].dst)] if kind in content.edges else []
            for src, dst in (*edges, *listed):
                yield src, dst
                if kind[0] == kind[2]:
                    yield dst, src

    def _candidates_of(self, node_type: str) -> _Candidates:
        if node_type not in self._candidates:
            nodes = self.content.nodes[node_type]
            found = _Candidates(None, None, None, nodes.count)
            if nodes.times is not None:
                order = nodes.times.argsort(kind="stable")
                found = _Candidates(order, nodes.times[order], None, nodes.count)
            elif self.ids_from_edges and not (exists := self._mentioned(node_type)).all():
                found = _Candidates(np.flatnonzero(exists), None, exists, int(exists.sum()))
            self._candidates[node_type] = found
        return self._candidates[node_type]

    def _mentioned(self, node_type: str) -> np.ndarray:
        mentioned = np.zeros(self.content.nodes[node_type].count, bool)
        for kind in self.content.edges:
            for ends in self._all_links(kind):
                for end_type, rows in zip(kind[::2], ends, strict=True):
                    if end_type == node_type:
                        mentioned[rows] = True
        return mentioned
