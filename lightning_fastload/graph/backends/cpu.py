"""Our own sampler, in threads that each make whole batches in reused buffers."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import torch

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import PhaseTimer
from lightning_fastload.graph.assemble import assemble
from lightning_fastload.graph.backends.host import buffer_pool, host_tables, take_into
from lightning_fastload.graph.backends.threads import ThreadedProducer
from lightning_fastload.graph.content import ID
from lightning_fastload.graph.dgl_import import import_dgl, require_cuda
from lightning_fastload.graph.gather import Allocate
from lightning_fastload.graph.packed import Frame, PackedBatch, PackedGraph, Relation, attach_data
from lightning_fastload.graph.sampler import Neighbourhood, sample_neighbours
from lightning_fastload.graph.task import GraphTask, Request
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.runtime.settings import Settings


class CpuBackend(Backend[GraphTask]):
    def __init__(self, task: GraphTask, settings: Settings) -> None:
        super().__init__(task, settings)
        content, batching = task.store.content, task.batching
        unsupported = {
            f"a heterogeneous graph (it has the edge types {list(content.edges)})": content.heterogeneous,
            "fanouts by edge type": not all(isinstance(fanout, int) for fanout in task.fanouts),
            "dgl_sampler": batching.dgl_sampler is not None,
            "prefetch_features=False": not batching.prefetch_features,
        }
        for option, is_set in unsupported.items():
            if is_set:
                raise ConfigError(f"Backend 'cpu' cannot take {option}. Use 'dgl-cpu', 'dgl-gpu' or 'dgl-uva'.")
        if batching.batch_format == "dgl":
            dgl = import_dgl()
            if settings.device.type != "cpu":
                require_cuda(dgl, "cpu", settings.side_stream)
        self._threads = ThreadedProducer(settings)

    def start(self) -> None:
        store = self.task.store
        adjacencies = store.adjacencies(local_ranks=self.settings.local_ranks)
        ((self._kind, self._adjacency),) = adjacencies.items()
        self._tables = host_tables(store.content, adjacencies)
        self._weights = self._adjacency.data.get(store.reading.edge_weights or "")
        self._buffers = store.shared_while_used(("buffers", self.settings), lambda: buffer_pool(self.settings))
        # Compile the kernels now, so that their cost is reported as set-up.
        first = np.zeros(1, np.int64)
        self._produce(PlannedBatch(0, 0, first, first.view(np.uint64), 0), "")

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        return self._threads.run(self._produce, batches)

    def finish(self, payload: PackedBatch, planned: PlannedBatch) -> Any:
        return assemble(payload, self.task)

    def close(self) -> None:
        self._threads.close()
        vars(self).pop("_buffers", None)

    def _produce(self, planned: PlannedBatch, lane: str) -> tuple[Produced, int]:
        timer, nbytes = PhaseTimer(), 0

        def allocate(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
            nonlocal nbytes
            array = self._buffers.empty(shape, dtype)
            nbytes += array.nbytes
            return array

        request, as_pyg = self.task.request(planned), self.task.batching.batch_format == "pyg"
        sampled = sample_neighbours(
            self._adjacency,
            request.seeds[self._kind[0]],
            request.fanouts,
            request.neighbour_key,
            weights=self._weights,
            excluded=None if request.positive is None else request.positive[self._kind],
            once=as_pyg,
            allocate=allocate,
        )
        timer.lap("sample")
        packed = self._as_subgraph(request, sampled, allocate) if as_pyg else self._as_blocks(request, sampled)
        timer.lap("collate")
        attach_data(packed, self._tables, take_into(allocate))
        timer.lap("gather")
        return Produced(packed, len(planned), [timer.span(lane)]), nbytes

    def _as_blocks(self, request: Request, sampled: Neighbourhood) -> PackedBatch:
        kind, blocks = self._kind[0], []
        nodes, no_numbers = torch.from_numpy(sampled.nodes), torch.empty(0, dtype=torch.int64)
        # The seeds are copied, so that keeping them holds no buffer.
        targets = nodes[: len(request.seeds[kind])].clone()
        for hop in sampled.hops:
            csc = [torch.from_numpy(hop.starts), torch.from_numpy(hop.sources), no_numbers]
            relation, sources = (
                Relation(self._kind, csc=csc, data=self._edge_frame(hop.positions)),
                nodes[: hop.reached],
            )
            blocks.append(PackedGraph({kind: {ID: sources}}, {kind: {ID: targets}}, [relation]))
            targets = sources
        return PackedBatch.of(request, blocks[::-1])

    def _as_subgraph(self, request: Request, sampled: Neighbourhood, allocate: Allocate) -> PackedBatch:
        kind, hops = self._kind[0], sampled.hops
        edge_counts = [len(hop.sources) for hop in hops]
        node_counts = np.diff([0, len(request.seeds[kind]), *(hop.reached for hop in hops)]).tolist()
        edge_index = allocate((2, sum(edge_counts)), np.int64)
        np.concatenate([hop.sources for hop in hops], out=edge_index[0])
        degrees = np.concatenate([np.diff(hop.starts) for hop in hops])
        edge_index[1] = np.arange(len(degrees)).repeat(degrees)
        data = self._edge_frame(*(hop.positions for hop in hops))
        relation = Relation(self._kind, coo=torch.from_numpy(edge_index), data=data)
        graph = PackedGraph({kind: {ID: torch.from_numpy(sampled.nodes)}}, None, [relation])
        return PackedBatch.of(request, [graph], hop_sizes=(node_counts, edge_counts))

    def _edge_frame(self, *positions: np.ndarray) -> Frame:
        return {ID: torch.from_numpy(np.concatenate(positions))} if self._adjacency.data else {}
