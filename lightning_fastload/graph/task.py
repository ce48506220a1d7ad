"""One split of a graph as a backend sees it, and what it is asked to sample at each step."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_fastload.core.keys import derive_key, uniforms
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.graph.options import Batching
from lightning_fastload.graph.storage.content import EdgeType, Seeds, take_seeds

if TYPE_CHECKING:  # Workers unpickle requests, and should not pay for importing the readers.
    from lightning_fastload.graph.storage.shared import GraphStore


@dataclass(frozen=True, slots=True, kw_only=True)
class Request(PlannedBatch):
    """A planned batch with all that does not depend on the backend. On a heterogeneous graph, `ids` are by type."""

    seeds: dict[str, np.ndarray]
    """Distinct nodes, by node type."""
    fanouts: tuple[Any, ...]
    neighbour_key: int
    positive: dict[EdgeType, np.ndarray] | None = None
    """The batch's links, (K, 2), as indices into `seeds`."""
    negative: dict[EdgeType, np.ndarray] | None = None


@dataclass(frozen=True, eq=False)
class GraphTask:
    store: "GraphStore"
    split: str
    fanouts: tuple[Any, ...]
    seed: int
    batching: Batching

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
        taken = take_seeds(self.seeds, planned.ids)
        order = np.concatenate([where for where, _ in taken.values()])
        # The rank is no part of the key, nor in evaluation the step, so a node's neighbours do not depend on how the
        # samples are divided.
        moment = (planned.epoch, planned.step) if self.split == "train" else ()
        values: dict[str, Any] = {field.name: getattr(planned, field.name) for field in fields(planned)} | {
            "ids": planned.ids[order],
            "keys": planned.keys[order],
            "fanouts": self.fanouts,
            "neighbour_key": derive_key(self.seed, "neighbours", *moment),
        }
        if self.store.read_options.task == "node":
            return Request(**values, seeds={kind: nodes for kind, (_, nodes) in taken.items()})
        positive = {kind: links for kind, (_, links) in taken.items()}
        negative = {kind: self._negatives(kind, links, planned.keys[where]) for kind, (where, links) in taken.items()}
        ends: dict[str, list[np.ndarray]] = {kind: [np.empty(0, np.int64)] for kind in self.store.content.nodes}
        for kind, links in (*positive.items(), *negative.items()):
            ends[kind[0]].append(links[:, 0])
            ends[kind[2]].append(links[:, 1])
        seeds = {kind: np.unique(np.concatenate(parts)) for kind, parts in ends.items()}
        return Request(**values, seeds=seeds, positive=_local(positive, seeds), negative=_local(negative, seeds))

    def _negatives(self, kind: EdgeType, links: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """Each link's source, paired with uniformly drawn targets."""
        count = self.batching.negatives
        targets = uniforms(keys, "negative", count).ravel() * self.store.content.nodes[kind[2]].count
        return np.stack([links[:, 0].repeat(count), targets.astype(np.int64)], axis=1)


def describe_seed(sample_id: int) -> str:
    return f"seed {sample_id} of its split"


def _local(links: dict[EdgeType, np.ndarray], seeds: dict[str, np.ndarray]) -> dict[EdgeType, np.ndarray]:
    return {
        kind: np.stack([seeds[kind[0]].searchsorted(each[:, 0]), seeds[kind[2]].searchsorted(each[:, 1])], axis=1)
        for kind, each in links.items()
    }
