"""One split of a graph as a backend sees it, and what it is asked to sample at each step."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_fastload.core.keys import derive_key
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.graph.options import Batching
from lightning_fastload.graph.sampling.fanouts import for_each_type
from lightning_fastload.graph.sampling.negatives import Negatives
from lightning_fastload.graph.sampling.neighbourhood import Query
from lightning_fastload.graph.structure.content import EdgeType, Seeds, take_seeds

if TYPE_CHECKING:  # Workers unpickle requests, and should not pay for importing the readers.
    from lightning_fastload.graph.storage.shared import GraphStore

Links = dict[EdgeType, np.ndarray]


@dataclass(frozen=True, slots=True, kw_only=True)
class Request(PlannedBatch):
    """A planned batch with all that does not depend on the backend. On a heterogeneous graph, `ids` are by type."""

    seeds: dict[str, np.ndarray]
    """By node type. The ends of links are distinct, within each subgraph if there are any."""
    fanouts: tuple[Any, ...]
    neighbour_key: int
    subgraphs: dict[str, np.ndarray] | None = None
    """For each seed, the place in `ids` of the sample whose subgraph it starts."""
    times: np.ndarray | None = None
    """One for each of `ids`."""
    positive: Links | None = None
    """The batch's links, (K, 2), as indices into `seeds`."""
    negative: Links | None = None
    link_labels: Links | None = None
    hides_links: bool = False
    """Whether the edges between the ends of `positive` are left out of the neighbourhoods."""


@dataclass(frozen=True, eq=False)
class GraphTask:
    store: "GraphStore"
    split: str
    fanouts: tuple[Any, ...]
    """Each a number, or a number for every edge type."""
    seed: int
    batching: Batching
    negatives: Negatives | None = None
    """None if the samples are nodes."""

    @property
    def seeds(self) -> Seeds:
        return self.store.content.seeds[self.split]

    def __len__(self) -> int:
        return sum(map(len, self.seeds.values()))

    def rehearsal(self) -> PlannedBatch:
        """A batch of one sample, to be made in set-up so that imports and compilation do not delay the first step."""
        first = np.zeros(1, np.int64)
        return PlannedBatch(0, 0, first, first.view(np.uint64), 0)

    def request(self, planned: PlannedBatch) -> Request:
        content, taken = self.store.content, take_seeds(self.seeds, planned.ids)
        order = np.concatenate([each.where for each in taken.values()])
        details = {kind: content.details_of(self.split, kind) for kind in taken}
        times = [each.times[taken[kind].rows] for kind, each in details.items() if each.times is not None]
        # The rank is no part of the key, nor in evaluation the step, so a node's neighbours do not depend on how the
        # samples are divided.
        moment = (planned.epoch, planned.step) if self.split == "train" else ()
        values: dict[str, Any] = {field.name: getattr(planned, field.name) for field in fields(planned)} | {
            "ids": planned.ids[order],
            "keys": planned.keys[order],
            "fanouts": self.fanouts,
            "neighbour_key": derive_key(self.seed, "neighbours", *moment),
            "times": np.concatenate(times) if times else None,
        }
        bounds = np.cumsum([len(each.where) for each in taken.values()])[:-1]
        places = dict(zip(taken, np.split(np.arange(len(order)), bounds), strict=True))
        if self.negatives is None:
            seeds = {kind: each.seeds for kind, each in taken.items()}
            return Request(**values, seeds=seeds, subgraphs=places if self.batching.disjoint else None)
        positive, negative = {}, {}
        for kind, (where, rows, links) in taken.items():
            drawn, owners = self.negatives.of(kind, rows, planned.keys[where])
            # A link and its negatives have one time, and so can share a subgraph.
            positive[kind] = self._as_codes(kind, links, places[kind])
            negative[kind] = self._as_codes(kind, drawn, places[kind][owners])
        labels = {kind: each.labels[taken[kind].rows] for kind, each in details.items() if each.labels is not None}
        values |= self._around(positive, negative)
        return Request(**values, link_labels=labels or None, hides_links=self.split not in self.store.held_out)

    def query(self, request: Request) -> Query:
        """What our own samplers draw for a request."""
        return Query(
            request.seeds,
            [for_each_type(fanout, self.store.edge_types) for fanout in request.fanouts],
            request.neighbour_key,
            once=self.batching.batch_format == "pyg",
            excluded=self._excluded(request) if request.hides_links else {},
            subgraphs=request.subgraphs,
            salts=None if request.subgraphs is None else request.keys.view(np.int64),
            limits=None if request.times is None else self.limits(request.times, strict=request.positive is not None),
            latest=self.batching.temporal_strategy == "last",
        )

    def limits(self, times: np.ndarray, strict: bool = False) -> np.ndarray:
        """In the type of the graph's times, the latest that is no later than each of `times`, or `strict`ly earlier."""
        if self.store.content.times[0].dtype.kind == "f":
            return np.nextafter(times.astype(np.float64), -np.inf) if strict else times.astype(np.float64)
        if times.dtype.kind == "f":
            times = (np.ceil if strict else np.floor)(times.clip(-(2.0**63) + 1024, 2.0**63 - 1024))
        return times.astype(np.int64) - strict

    def _as_codes(self, kind: EdgeType, links: np.ndarray, subgraphs: np.ndarray) -> np.ndarray:
        """Each end as subgraph * number of nodes + node."""
        counts = np.array([self.store.content.nodes[end].count for end in kind[::2]])
        return links + subgraphs[:, None] * counts if self.batching.disjoint else links

    def _around(self, positive: Links, negative: Links) -> dict[str, Any]:
        """The fields of a request for links."""
        counts = self.store.content.counts
        ends: dict[str, list[np.ndarray]] = {kind: [np.empty(0, np.int64)] for kind in counts}
        for kind, links in (*positive.items(), *negative.items()):
            ends[kind[0]].append(links[:, 0])
            ends[kind[2]].append(links[:, 1])
        codes = {kind: np.unique(np.concatenate(parts)) for kind, parts in ends.items()}
        local: dict[str, Any] = {"positive": _local(positive, codes), "negative": _local(negative, codes)}
        if not self.batching.disjoint:
            return local | {"seeds": codes}
        return local | {
            "seeds": {kind: each % max(1, counts[kind]) for kind, each in codes.items()},
            "subgraphs": {kind: each // max(1, counts[kind]) for kind, each in codes.items()},
        }

    def _excluded(self, request: Request) -> Links:
        """The edges between the two ends of any of the links, in either direction and of any type."""
        content, excluded = self.store.content, {}
        ends = {
            kind: (request.seeds[kind[0]][links[:, 0]], request.seeds[kind[2]][links[:, 1]])
            for kind, links in (request.positive or {}).items()
        }
        for kind, origin in self.store.edge_types.items():
            # An edge with a time is drawn only if it is earlier than the link, and is then the pair's history.
            if content.edges[origin].times is None:
                count = content.nodes[kind[0]].count
                along = [dst * count + src for other, (src, dst) in ends.items() if other[::2] == kind[::2]]
                against = [src * count + dst for other, (src, dst) in ends.items() if other[::-2] == kind[::2]]
                if any(map(len, along + against)):
                    excluded[kind] = np.sort(np.concatenate(along + against))
        return excluded


def describe_seed(sample_id: int) -> str:
    return f"seed {sample_id} of its split"


def _local(links: Links, seeds: dict[str, np.ndarray]) -> Links:
    return {
        kind: np.stack([seeds[kind[0]].searchsorted(each[:, 0]), seeds[kind[2]].searchsorted(each[:, 1])], axis=1)
        for kind, each in links.items()
    }
