"""What the backends with a sampler of our own have in common: all but where they sample and gather."""

import weakref
from abc import abstractmethod
from collections.abc import Generator, Iterator
from typing import Any, ClassVar, Generic

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.graph.backends.host import buffer_pool, host_tables
from lightning_fastload.graph.batching.assemble import assemble
from lightning_fastload.graph.batching.packed import Frame, PackedBatch, PackedGraph, Relation
from lightning_fastload.graph.dgl_import import import_dgl, require_cuda
from lightning_fastload.graph.sampling.neighbourhood import ArrayT, Hop, Neighbourhood
from lightning_fastload.graph.storage.content import ID
from lightning_fastload.graph.task import GraphTask, Request, describe_seed
from lightning_fastload.graph.tensors import as_tensor
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.runtime.executors.threads import in_threads
from lightning_fastload.runtime.job import NO_SAMPLE, Allocate, Job
from lightning_fastload.runtime.settings import Settings


class NativeSamplerBackend(Backend[GraphTask], Generic[ArrayT]):
    name: ClassVar[str]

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
                raise ConfigError(f"Backend {self.name!r} cannot take {option}. Use 'dgl-cpu', 'dgl-gpu' or 'dgl-uva'.")
        self._as_pyg = batching.batch_format == "pyg"
        if not self._as_pyg:
            dgl = import_dgl()
            if settings.device.type != "cpu":
                require_cuda(dgl, self.name, settings.side_stream)
        adjacencies = task.store.adjacencies(local_ranks=settings.local_ranks)
        ((self._kind, self._adjacency),) = adjacencies.items()
        self._tables = host_tables(content, adjacencies)

    @abstractmethod
    def _sample(self, request: Request, allocate: Allocate) -> Neighbourhood[ArrayT]: ...

    @abstractmethod
    def _edge_index(self, hops: list[Hop[ArrayT]], allocate: Allocate) -> Tensor:
        """The (2, E) edges of hops that each drew for the nodes which the one before reached."""

    @abstractmethod
    def _gather(self, packed: PackedBatch, allocate: Allocate) -> None: ...

    def start(self) -> None:
        buffers = self.task.store.shared_while_used(("buffers", self.settings), lambda: buffer_pool(self.settings))
        self.produce(self.task.rehearsal(), Job(buffers.empty))
        threads = in_threads(self.settings, "graph thread", self.workers, buffers.empty)
        # Weakly, or a backend that is dropped would wait for the garbage collector.
        self.stage(weakref.proxy(self), threads)

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        return (Produced(packed, len(planned), spans) for planned, packed, spans in self.run_stages(batches))

    def finish(self, payload: PackedBatch, planned: PlannedBatch) -> Any:
        return assemble(payload, self.task)

    def describe(self, sample_id: int) -> str:
        return describe_seed(sample_id)

    def produce(self, planned: PlannedBatch, job: Job) -> PackedBatch:
        job.working_on(NO_SAMPLE)
        request = self.task.request(planned)
        sampled = self._sample(request, job.empty)
        job.lap("sample")
        packed = self._as_subgraph(request, sampled, job.empty) if self._as_pyg else self._as_blocks(request, sampled)
        job.lap("collate")
        self._gather(packed, job.empty)
        job.lap("gather")
        return packed

    def _as_blocks(self, request: Request, sampled: Neighbourhood[ArrayT]) -> PackedBatch:
        kind, blocks, nodes = self._kind[0], [], as_tensor(sampled.nodes)
        # The seeds are copied, so that keeping them holds no buffer.
        targets = nodes[: len(request.seeds[kind])].clone()
        for hop in sampled.hops:
            csc = [as_tensor(hop.starts), as_tensor(hop.sources), nodes.new_empty(0)]
            sources, relation = nodes[: hop.reached], Relation(self._kind, csc=csc, data=self._edge_frame([hop]))
            blocks.append(PackedGraph({kind: {ID: sources}}, {kind: {ID: targets}}, [relation]))
            targets = sources
        return PackedBatch.of(request, blocks[::-1])

    def _as_subgraph(self, request: Request, sampled: Neighbourhood[ArrayT], allocate: Allocate) -> PackedBatch:
        kind = self._kind[0]
        hops: list[Hop[ArrayT]] = sampled.hops
        node_counts = np.diff([0, len(request.seeds[kind]), *(hop.reached for hop in hops)]).tolist()
        relation = Relation(self._kind, coo=self._edge_index(hops, allocate), data=self._edge_frame(hops))
        graph = PackedGraph({kind: {ID: as_tensor(sampled.nodes)}}, None, [relation])
        return PackedBatch.of(request, [graph], hop_sizes=(node_counts, [len(hop.sources) for hop in hops]))

    def _edge_frame(self, hops: list[Hop[ArrayT]]) -> Frame:
        return {ID: torch.cat([as_tensor(hop.positions) for hop in hops])} if self._adjacency.data else {}
