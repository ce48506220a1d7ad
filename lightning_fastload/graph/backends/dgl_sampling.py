"""Sampling with DGL's own samplers. The same code runs in worker processes, on a GPU and through UVA."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.keys import derive_key
from lightning_fastload.core.spans import PhaseTimer
from lightning_fastload.graph.backends.host import take_into
from lightning_fastload.graph.batching import dgl_graphs
from lightning_fastload.graph.batching.packed import PackedBatch, PackedGraph, Tables, attach_data, merge_blocks
from lightning_fastload.graph.dgl_import import DglFirst, import_dgl
from lightning_fastload.graph.options import Batching
from lightning_fastload.graph.storage.mapped_files import MappedFiles
from lightning_fastload.graph.structure.adjacency import Adjacency
from lightning_fastload.graph.structure.content import ID, EdgeType
from lightning_fastload.graph.task import Request, describe_seed
from lightning_fastload.graph.tensors import as_tensor
from lightning_fastload.runtime.job import Job


def build_graph(
    counts: Mapping[str, int],
    adjacencies: Mapping[EdgeType, Adjacency],
    tables: Tables,
    device: torch.device | None = None,
) -> Any:
    """A DGLGraph of our own over the arrays, with the data that a sampler may read, which is on `device` already."""
    graph = dgl_graphs.whole_graph(counts, adjacencies).to(device)
    for kind, data in tables.nodes.items():
        graph.nodes[kind].data.update({name: as_tensor(table) for name, table in data.items()})
    for relation, data in tables.edges.items():
        graph.edges[relation].data.update({name: as_tensor(table) for name, table in data.items() if name != ID})
    return graph


class DglSampling:
    """Draws the neighbourhoods of requests from `graph`, with seeds on `device`."""

    def __init__(self, graph: Any, device: torch.device, batching: Batching, edge_weights: str | None) -> None:
        self.graph = graph
        self._dgl = import_dgl()
        self._device = device
        self._batching = batching
        self._edge_weights = edge_weights
        self._scratch: dict[str, Any] = {}

    def produce(
        self, request: Request, tables: Tables, take: Callable[[Any, Tensor], Tensor], timer: PhaseTimer
    ) -> PackedBatch:
        self._dgl.seed(derive_key(request.key, "dgl") >> 33)
        seeds = {kind: torch.from_numpy(nodes).to(self._device) for kind, nodes in request.seeds.items()}
        excluded = self._edges_joining(request.positive, seeds) if request.positive and request.hides_links else None
        result = self._sample(seeds if len(self.graph.ntypes) > 1 else next(iter(seeds.values())), request, excluded)
        timer.lap("sample")
        graphs, hop_sizes = self._packed(result, seeds), None
        if self._batching.batch_format == "pyg" and graphs[0].dst is not None:
            merged, hop_sizes = merge_blocks(graphs)
            graphs = [merged]
        packed = PackedBatch.of(request, graphs, hop_sizes=hop_sizes)
        timer.lap("collate")
        attach_data(packed, tables, take, lazy=not self._batching.prefetch_features)
        timer.lap("gather")
        return packed

    def _sample(self, seeds: Any, request: Request, excluded: Any) -> Any:
        if request.fanouts == ():
            return self._batching.dgl_sampler.sample(self.graph, seeds, *([] if excluded is None else [excluded]))
        # With a fanout of 0, DGL's fused sampling loses the nodes that it was asked about.
        if self._device.type != "cpu" or any(map(_has_zero, request.fanouts)):
            sampler = self._dgl.dataloading.NeighborSampler(list(request.fanouts), prob=self._edge_weights, fused=False)
            return sampler.sample(self.graph, seeds, excluded)
        # NeighborSampler takes this path only with several threads, but it is a fifth quicker on a worker's one too.
        nodes, blocks = seeds, []
        for fanout in reversed(request.fanouts):
            options = {"prob": self._edge_weights, "exclude_edges": excluded, "mapping": self._scratch}
            blocks.append(self.graph.sample_neighbors_fused(nodes, fanout, **options))
            nodes = blocks[-1].srcdata[ID]
        return nodes, seeds, blocks[::-1]

    def _edges_joining(self, links: Mapping[EdgeType, Any], seeds: Mapping[str, Tensor]) -> Any:
        """The ids of all edges between the two nodes of any link, in either direction and of any type."""
        graph, joining = self.graph, {}
        none = torch.empty(2, 0, dtype=torch.int64, device=self._device)
        pairs = {}
        for kind, local in links.items():
            ends = torch.from_numpy(local).to(self._device)
            pairs[kind] = torch.stack([seeds[kind[0]][ends[:, 0]], seeds[kind[2]][ends[:, 1]]])
        for kind in graph.canonical_etypes:
            along = [each for other, each in pairs.items() if other[::2] == kind[::2]]
            against = [each.flip(0) for other, each in pairs.items() if other[::-2] == kind[::2]]
            banned, count = torch.cat([none, *along, *against], dim=1), graph.num_nodes(kind[0])
            # Taking all incoming edges is the one query that needs only the sampling format, also through UVA.
            fanouts = {other: -1 if other == kind else 0 for other in graph.canonical_etypes}
            incoming = graph.sample_neighbors({kind[2]: banned[1].unique()}, fanouts, copy_ndata=False)
            sources, targets = incoming.edges(etype=kind)
            is_banned = torch.isin(targets * count + sources, banned[1] * count + banned[0])
            joining[kind] = incoming.edges[kind].data[ID][is_banned]
        return joining if len(joining) > 1 else next(iter(joining.values()))

    def _packed(self, result: Any, seeds: Mapping[str, Tensor]) -> list[PackedGraph]:
        sampled = result[2] if isinstance(result, tuple | list) and len(result) == 3 else None
        graphs = list(sampled) if isinstance(sampled, list | tuple) else [sampled]
        if not graphs or not all(isinstance(graph, self._dgl.DGLGraph) for graph in graphs):
            raise ConfigError(
                "dgl_sampler must take seed nodes and return (input_nodes, output_nodes, blocks or a subgraph), as "
                f"NeighborSampler, LaborSampler and ShaDowKHopSampler do. It returned {result!r:.200}."
            )
        packed = [dgl_graphs.pack(graph, self.graph) for graph in graphs]
        if self._batching.dgl_sampler is not None:
            outputs = packed[-1].dst or packed[-1].src
            if not all(torch.equal(outputs[kind][ID][: len(nodes)], nodes) for kind, nodes in seeds.items()):
                raise ConfigError("dgl_sampler must put the seeds first among its output nodes, in the order given.")
        return packed


def _has_zero(fanout: int | Mapping[Any, int]) -> bool:
    return 0 in fanout.values() if isinstance(fanout, Mapping) else fanout == 0


@dataclass(eq=False)
class HostProducer:
    """Samples and gathers on the CPU. A worker process gets the arrays through shared memory or mapped files."""

    counts: dict[str, int]
    adjacencies: dict[EdgeType, Adjacency]
    tables: Tables
    batching: Batching
    edge_weights: str | None
    files: MappedFiles

    @cached_property
    def sampling(self) -> DglSampling:
        graph = build_graph(self.counts, self.adjacencies, self.tables)
        return DglSampling(graph, torch.device("cpu"), self.batching, self.edge_weights)

    def produce(self, planned: Any, job: Job) -> PackedBatch:
        with self.files.unchanged():
            return self.sampling.produce(planned, self.tables, take_into(job.empty), job)

    def describe(self, sample_id: int) -> str:
        return describe_seed(sample_id)

    def __getstate__(self) -> dict[str, Any]:
        return {"_dgl": DglFirst()} | {name: value for name, value in vars(self).items() if name != "sampling"}
