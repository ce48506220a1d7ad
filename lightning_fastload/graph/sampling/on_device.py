"""The algorithm of `on_host` in tensor operations, for any device. Both draw the same neighbours from the same key.

The host must know how large each result is, and waits for the device whenever it asks. So it asks once per hop: for
what the hop has found, together with how many edges the next will draw. For the first hop it counts them itself.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.graph.sampling import device_drawing as drawing
from lightning_fastload.graph.sampling import on_host
from lightning_fastload.graph.sampling.neighbourhood import Drawn, Hop, Neighbourhood, Query, Topology
from lightning_fastload.graph.structure.content import EdgeType
from lightning_fastload.graph.tensors import as_tensor

_NONE = np.empty(0, np.int64)


class _Incoming(NamedTuple):
    starts: Tensor
    sources: Tensor
    weights: Tensor | None
    moments: np.ndarray | None
    """The distinct times of the edges, sorted."""
    timeline: Tensor | None
    """Per edge, its target * len(moments) + the index of its time. That is sorted, so one search finds all limits."""


class DeviceTopology:
    def __init__(self, graph: Topology, device: torch.device) -> None:
        def move(array: np.ndarray) -> Tensor:
            return as_tensor(array).to(device)

        self.host, self.device, self.incoming = graph, device, {}
        for kind, adjacency in graph.adjacencies.items():
            weights, moments, timeline = graph.weights(kind), None, None
            if adjacency.times is not None:
                moments, indices = np.unique(adjacency.times, return_inverse=True)
                firsts = np.arange(graph.counts[kind[2]]) * len(moments)
                timeline = move(firsts.repeat(np.diff(adjacency.starts)) + indices)
            on_device = None if weights is None else move(weights)
            self.incoming[kind] = _Incoming(
                move(adjacency.starts), move(adjacency.sources), on_device, moments, timeline
            )


class _Choice(NamedTuple):
    """Per node of a frontier: the range of positions that it chooses from, and how many it takes."""

    begins: Tensor
    degrees: Tensor
    counts: Tensor


def sample_neighbours(graph: DeviceTopology, query: Query) -> Neighbourhood[Tensor]:
    return _Sampling(graph, query).run()


class _Sampling:
    """Nodes are kept as codes: subgraph * number of nodes + node."""

    def __init__(self, graph: DeviceTopology, query: Query) -> None:
        self.graph, self.query, self.counts = graph, query, graph.host.counts
        arrays: dict[tuple[str, Any], np.ndarray] = {("salts", None): _NONE if query.salts is None else query.salts}
        for node_type, count in self.counts.items():
            nodes, subgraphs = self._seeds(node_type)
            arrays["codes", node_type] = nodes if query.subgraphs is None else subgraphs * count + nodes
        for kind, incoming in graph.incoming.items():
            arrays["excluded", kind] = query.excluded.get(kind, _NONE)
            if incoming.moments is not None and query.limits is not None:
                arrays["limits", kind] = incoming.moments.searchsorted(query.limits, "right")
        together = torch.from_numpy(np.concatenate(list(arrays.values()))).to(graph.device, non_blocking=True)
        self.sent = dict(zip(arrays, together.split([len(each) for each in arrays.values()]), strict=True))
        self.codes = {node_type: self.sent["codes", node_type] for node_type in self.counts}
        self.firsts = dict.fromkeys(self.counts, 0)

    def run(self) -> Neighbourhood[Tensor]:
        graph, query = self.graph, self.query
        sizes: dict[tuple[str, Any], int] = {}
        for kind in graph.incoming:
            counted = on_host.choices(graph.host, query, 0, kind, *self._seeds(kind[2]))
            sizes["edges", kind], sizes["candidates", kind] = counted.edges, int(counted.ranges[:, 1].sum())
        choices, hops = {kind: self._choice(0, kind) for kind in graph.incoming}, []
        for number in range(len(query.fanouts)):
            drawn = {kind: self._draw(number, kind, choice, sizes) for kind, choice in choices.items()}
            asked: dict[tuple[str, Any], Tensor] = {("kept", kind): edges.starts[-1] for kind, edges in drawn.items()}
            for node_type in self.counts:
                asked["nodes", node_type] = self._reach(node_type, drawn)
            if number + 1 < len(query.fanouts):
                choices = {kind: self._choice(number + 1, kind, asked["nodes", kind[2]]) for kind in graph.incoming}
                for kind, choice in choices.items():
                    asked["edges", kind], asked["candidates", kind] = choice.counts.sum(), choice.degrees.sum()
            sizes = dict(zip(asked, torch.stack(list(asked.values())).tolist(), strict=True))
            reached = {node_type: sizes["nodes", node_type] for node_type in self.counts}
            self.codes = {node_type: codes[: reached[node_type]] for node_type, codes in self.codes.items()}
            kept = {kind: _first(edges, sizes["kept", kind]) for kind, edges in drawn.items()}
            hops.append(Hop(kept, reached))
        if query.subgraphs is None:
            return Neighbourhood(self.codes, hops)
        subgraphs, nodes = zip(*(self._parts(kind, codes) for kind, codes in self.codes.items()), strict=True)
        return Neighbourhood(
            dict(zip(self.codes, nodes, strict=True)), hops, dict(zip(self.codes, subgraphs, strict=True))
        )

    def _seeds(self, node_type: str) -> tuple[np.ndarray, np.ndarray]:
        given = self.query.seeds, self.query.subgraphs or {}
        nodes, subgraphs = (np.array(each.get(node_type, _NONE), np.int64) for each in given)
        return nodes, subgraphs

    def _parts(self, node_type: str, codes: Tensor) -> tuple[Any, Tensor]:
        """Subgraphs and nodes. Without subgraphs, all nodes belong to number 0."""
        count = max(1, self.counts[node_type])
        return (0, codes) if self.query.subgraphs is None else (codes // count, codes % count)

    def _frontier(self, node_type: str) -> tuple[Any, Tensor]:
        return self._parts(node_type, self.codes[node_type][self.firsts[node_type] :])

    def _choice(self, hop: int, kind: EdgeType, reached: Tensor | None = None) -> _Choice:
        """Until the host knows how many nodes were `reached`, the frontier goes on beyond them."""
        incoming, fanout = self.graph.incoming[kind], self.query.fanouts[-1 - hop][kind]
        subgraphs, nodes = self._frontier(kind[2])
        begins = incoming.starts[nodes]
        if incoming.timeline is None or incoming.moments is None or self.query.limits is None:
            ends = incoming.starts[nodes + 1]
        else:
            ends = torch.searchsorted(
                incoming.timeline, nodes * len(incoming.moments) + self.sent["limits", kind][subgraphs]
            )
            if self.query.latest and fanout >= 0:
                begins = begins.maximum(ends - fanout)
        degrees = ends - begins
        if reached is not None:
            first = self.firsts[kind[2]]
            degrees = degrees * (torch.arange(first, first + len(nodes), device=nodes.device) < reached)
        return _Choice(begins, degrees, degrees if fanout < 0 else degrees.clamp(max=fanout))

    def _draw(self, hop: int, kind: EdgeType, choice: _Choice, sizes: Mapping[tuple[str, Any], int]) -> Drawn[Tensor]:
        """With the sources as codes. Behind the edges that stay, each that is excluded stands as a copy of a seed."""
        incoming, fanout = self.graph.incoming[kind], self.query.fanouts[-1 - hop][kind]
        subgraphs, nodes = self._frontier(kind[2])
        begins, degrees, counts = (each[: len(nodes)] for each in choice)
        starts, targets, offsets = drawing.runs(counts, sizes["edges", kind])
        if not len(targets):
            return Drawn(starts, targets, targets)
        if sizes["edges", kind] < sizes["candidates", kind]:
            names = nodes if self.query.subgraphs is None else nodes + self.sent["salts", None][subgraphs]
            states = drawing.states_of(names, self.graph.host.hop_key(self.query.key, hop, kind))
            if incoming.weights is None:
                spare = (degrees - counts)[targets]
                # Subgraphs may share a node, so its place in the adjacency does not set a range apart.
                apart = drawing.running_total(degrees)[targets]
                offsets = drawing.draw_uniform(states[targets], apart, spare, offsets, fanout)
            else:
                candidates = sizes["candidates", kind]
                arrivals, firsts = drawing.draw_weighted(states, begins, degrees, candidates, incoming.weights, fanout)
                offsets = arrivals[firsts[targets] + offsets]
        positions = begins[targets] + offsets
        ends, num_src = incoming.sources[positions].long(), self.counts[kind[0]]
        codes = ends if self.query.subgraphs is None else subgraphs[targets] * num_src + ends
        if len(excluded := self.sent["excluded", kind]):
            edges = nodes[targets] * num_src + ends
            kept = excluded[torch.searchsorted(excluded, edges).clamp(max=len(excluded) - 1)] != edges
            places, codes = drawing.places_in_front(kept), torch.where(kept, codes, self.codes[kind[0]][:1])
            starts = drawing.running_total(kept)[starts]
            codes, positions = drawing.moved(codes, places), drawing.moved(positions, places)
        return Drawn(starts, codes, positions)

    def _reach(self, node_type: str, drawn: dict[EdgeType, Drawn[Tensor]]) -> Tensor:
        """Add the sources of one type to the nodes, put their indices into `drawn`, and count the nodes."""
        kinds, known = self.graph.host.leaving(node_type), self.codes[node_type]
        self.firsts[node_type] = len(known) if self.query.once else 0
        parts = [drawn[kind].sources for kind in kinds]
        if not any(map(len, parts)):
            return known.new_full((), len(known))
        self.codes[node_type], new, local = drawing.relabel(known, torch.cat(parts), self.query.subgraphs is None)
        for kind, sources in zip(kinds, local.split([len(part) for part in parts]), strict=True):
            drawn[kind] = Drawn(drawn[kind].starts, sources, drawn[kind].positions)
        return new + len(known)


def edge_index(hops: list[Drawn[Tensor]]) -> Tensor:
    """See `on_host.edge_index`."""
    sources, degrees = torch.cat([hop.sources for hop in hops]), torch.cat([hop.starts.diff() for hop in hops])
    return torch.stack([sources, torch.repeat_interleave(degrees, output_size=len(sources))])


def _first(edges: Drawn[Tensor], count: int) -> Drawn[Tensor]:
    return Drawn(edges.starts, edges.sources[:count], edges.positions[:count])
