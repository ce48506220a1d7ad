"""Neighbour sampling on arrays. It knows nothing of features, batches or threads.

A node's neighbours are a pure function of the key, the hop, the edge type, the node and its subgraph, so neither the
thread that draws them nor the other nodes of the batch have any influence.
"""

from typing import NamedTuple

import numpy as np

from lightning_fastload.graph.sampling import drawing
from lightning_fastload.graph.sampling.neighbourhood import Drawn, Hop, Neighbourhood, Query, Topology
from lightning_fastload.graph.sampling.relabel import relabel, relabel_apart
from lightning_fastload.graph.structure.adjacency import readable
from lightning_fastload.graph.structure.content import EdgeType
from lightning_fastload.runtime.job import Allocate

_NONE = np.empty(0, np.int64)


class _Frontier(NamedTuple):
    """The nodes of one type that a hop draws for."""

    nodes: np.ndarray
    subgraphs: np.ndarray
    """Empty without subgraphs."""
    names: np.ndarray
    seeds: np.ndarray
    """Its first nodes, as far as any of them may be a seed."""


class Choice(NamedTuple):
    """What each node of a frontier has to choose from, and how many edges it takes."""

    ranges: np.ndarray
    starts: np.ndarray
    edges: int


def sample_neighbours(graph: Topology, query: Query, allocate: Allocate = np.empty) -> Neighbourhood[np.ndarray]:
    """Draw incoming edges without replacement, hop by hop."""
    nodes = {kind: np.array(query.seeds.get(kind, _NONE), np.int64) for kind in graph.counts}
    subgraphs = {kind: np.array((query.subgraphs or {}).get(kind, _NONE), np.int64) for kind in nodes}
    firsts, hops = dict.fromkeys(nodes, 0), []
    for number in range(len(query.fanouts)):
        frontiers = {kind: _frontier(query, kind, nodes[kind], subgraphs[kind], firsts[kind]) for kind in nodes}
        edges: dict[EdgeType, Drawn[np.ndarray]] = {}
        for kind, known in nodes.items():
            drawn, ends, theirs = _draw_from(kind, graph, query, number, frontiers, allocate)
            edges |= drawn
            firsts[kind] = len(known) if query.once else 0
            if len(ends) and query.salts is None:
                nodes[kind] = relabel(known, ends, graph.counts[kind], allocate)
            elif len(ends) and query.salts is not None:
                count = len(query.salts)
                nodes[kind], subgraphs[kind] = relabel_apart(known, subgraphs[kind], ends, theirs, count, allocate)
        hops.append(Hop(edges, {kind: len(each) for kind, each in nodes.items()}))
    return Neighbourhood(nodes, hops, None if query.subgraphs is None else subgraphs)


def choices(
    graph: Topology,
    query: Query,
    hop: int,
    kind: EdgeType,
    nodes: np.ndarray,
    subgraphs: np.ndarray,
    allocate: Allocate = np.empty,
) -> Choice:
    adjacency, fanout = graph.adjacencies[kind], query.fanouts[-1 - hop][kind]
    if not len(nodes):
        return Choice(np.empty((0, 2), np.int64), np.zeros(1, np.int64), 0)
    ranges, starts = allocate((len(nodes), 2), np.int64), allocate((len(nodes) + 1,), np.int64)
    times = None if adjacency.times is None else readable(adjacency.times)
    given = readable(adjacency.starts), times, query.limits, nodes, subgraphs, fanout, query.latest
    return Choice(ranges, starts, drawing.choose(*given, ranges, starts))


def edge_index(hops: list[Drawn[np.ndarray]], allocate: Allocate = np.empty) -> np.ndarray:
    """The (2, E) edges of hops that each drew for the nodes which the one before reached."""
    index, edge, node = allocate((2, sum(len(hop.sources) for hop in hops)), np.int64), 0, 0
    for hop in hops:
        if len(hop.sources):
            drawing.list_edges(hop.starts, hop.sources, node, index, edge)
        edge, node = edge + len(hop.sources), node + len(hop.starts) - 1
    return index


def _frontier(query: Query, kind: str, nodes: np.ndarray, subgraphs: np.ndarray, first: int) -> _Frontier:
    run, theirs = nodes[first:], subgraphs[first:]
    if query.salts is not None:
        return _Frontier(run, theirs, run + query.salts[theirs], run)  # Any node may be another subgraph's seed.
    return _Frontier(run, theirs, run, nodes[first : len(query.seeds.get(kind, ()))])


def _draw_from(
    node_type: str, graph: Topology, query: Query, hop: int, frontiers: dict[str, _Frontier], allocate: Allocate
) -> tuple[dict[EdgeType, Drawn[np.ndarray]], np.ndarray, np.ndarray]:
    """The edges that leave one type of node, the array of which their sources are parts, and each one's subgraph."""
    chosen = {
        kind: choices(graph, query, hop, kind, *frontiers[kind[2]][:2], allocate) for kind in graph.leaving(node_type)
    }
    most = sum(choice.edges for choice in chosen.values())
    ends, theirs = allocate((most,), np.int64), allocate((0 if query.salts is None else most,), np.int64)
    drawn, first = {}, 0
    for kind, (ranges, starts, count) in chosen.items():
        if not count:
            drawn[kind] = Drawn(starts, ends[:0], ends[:0])
            continue
        frontier, weights = frontiers[kind[2]], graph.weights(kind)
        key, positions = np.uint64(graph.hop_key(query.key, hop, kind)), allocate((count,), np.int64)
        tables = None if weights is None else readable(weights), readable(graph.adjacencies[kind].sources)
        drawing.draw(frontier.names, ranges, starts, key, *tables, positions, ends[first:])
        if kind in query.excluded and len(frontier.seeds):
            excluded, num_src = query.excluded[kind], graph.counts[node_type]
            count = drawing.drop_excluded(frontier.seeds, excluded, num_src, starts, ends[first:], positions)
        if query.salts is not None:
            drawing.spread(starts, frontier.subgraphs, 0, theirs[first:])
        drawn[kind], first = Drawn(starts, ends[first : first + count], positions[:count]), first + count
    return drawn, ends[:first], theirs[:first]
