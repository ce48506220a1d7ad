"""From a graph's content to the adjacencies that are sampled, with the edges that the options add or remove."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.graph.options import Structure
from lightning_fastload.graph.splits.holdout import are_among
from lightning_fastload.graph.structure.adjacency import Adjacency, EdgeRun, sort_by_time, sort_edges
from lightning_fastload.graph.structure.content import ID, Content, Edges, EdgeType
from lightning_fastload.graph.structure.gather import gather_rows
from lightning_fastload.graph.tensors import BFLOAT16

_BFLOAT16_ONE = 0x3F80


def sampled_types(content: Content, structure: Structure) -> dict[EdgeType, EdgeType]:
    """Each edge type that is sampled, and the source's type whose edges it has."""
    kinds = {}
    for kind in content.edges:
        kinds[kind] = kind
        if kind[0] != kind[2] and _goes_both_ways(content, structure):
            if (mirrored := (kind[2], f"rev_{kind[1]}", kind[0])) in content.edges:
                raise ConfigError(f"reverse_edges=True would add the edge type {mirrored}, which the graph has.")
            kinds[mirrored] = kind
    return kinds


def _goes_both_ways(content: Content, structure: Structure) -> bool:
    return content.undirected if structure.reverse_edges is None else structure.reverse_edges


@dataclass(frozen=True)
class Builder:
    content: Content
    structure: Structure
    source_type: type[np.signedinteger]
    keeps_ids: bool
    threads: int

    def adjacencies(self) -> dict[EdgeType, Adjacency]:
        kinds = sampled_types(self.content, self.structure)
        return {kind: self._adjacency(kind, origin) for kind, origin in kinds.items()}

    def _adjacency(self, kind: EdgeType, origin: EdgeType) -> Adjacency:
        edges, counts = self.content.edges[origin], self.content.counts
        given, also, added = self._runs(kind, origin)
        starts, sources, ids = sort_edges(
            given,
            added,
            counts[kind[0]],
            counts[kind[2]],
            source_type=self.source_type,
            with_ids=self.keeps_ids or bool(edges.data),
            threads=self.threads,
            also=also,
        )
        times = None if edges.times is None else _in_order(edges, edges.times, ids)
        of_sources = self.content.nodes[kind[0]].times
        if of_sources is not None:
            times = of_sources[sources] if times is None else np.maximum(times, of_sources[sources])
        if times is not None:
            sort_by_time(starts, times, sources, ids, self.threads)
        shared = edges.times if of_sources is None else None
        data: dict[str, Any] = {
            name: times if table is shared else _in_order(edges, table, ids) for name, table in edges.data.items()
        }
        return Adjacency(starts, sources, data | ({ID: ids} if self.keeps_ids else {}), times)

    def _runs(self, kind: EdgeType, origin: EdgeType) -> tuple[EdgeRun, list[EdgeRun], list[EdgeRun]]:
        """The arguments `given`, `also` and `added` of `sort_edges`."""
        edges, loops = self.content.edges[origin], self.structure.self_loops
        src, dst, kept = edges.src, edges.dst, edges.kept
        if kind[0] != kind[2]:
            return EdgeRun(src, dst, kept) if kind == origin else EdgeRun(dst, src, kept), [], []
        if loops == "remove":
            kept = src != dst if kept is None else kept & (src != dst)
        also, added, count = [], [], self.content.nodes[kind[0]].count
        if _goes_both_ways(self.content, self.structure) and edges.times is None:
            added.append(EdgeRun(dst, src, kept))
        elif _goes_both_ways(self.content, self.structure) and edges.times is not None:
            # Only an edge of the same time is the reverse of another.
            counted = slice(None) if kept is None else kept
            forwards, backwards = src.astype(np.int64) * count + dst, dst.astype(np.int64) * count + src
            lacking = ~are_among(backwards, edges.times, forwards[counted], edges.times[counted])
            also.append(EdgeRun(dst, src, lacking if kept is None else lacking & kept))
        if loops == "add":
            nodes = np.arange(count, dtype=src.dtype)
            added.append(EdgeRun(nodes, nodes, first_id=None))
        return EdgeRun(src, dst, kept), also, added


def _in_order(edges: Edges, table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The rows of the edges `ids`. Added self-loops get ones, as in DGL, and a time before all others."""
    rows = gather_rows(table, np.maximum(ids, 0)) if len(table) else np.empty((len(ids), *table.shape[1:]), table.dtype)
    if table is edges.times:
        rows[ids < 0] = table.min() - 1 if len(table) else 0
    else:
        rows[ids < 0] = _BFLOAT16_ONE if rows.dtype == BFLOAT16 else 1
    return rows
