"""What the backends with a sampler of our own have in common: all but where they sample and gather."""

import weakref
from abc import abstractmethod
from collections.abc import Generator, Iterator
from itertools import pairwise
from typing import Any, ClassVar, Generic

from torch import Tensor

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.graph.backends.host import buffer_pool, host_tables
from lightning_fastload.graph.batching.assemble import assemble
from lightning_fastload.graph.batching.packed import Frame, HopSizes, PackedBatch, PackedGraph, Relation
from lightning_fastload.graph.dgl_import import import_dgl, require_cuda
from lightning_fastload.graph.sampling.neighbourhood import ArrayT, Drawn, Neighbourhood, Query
from lightning_fastload.graph.structure.content import ID, SUBGRAPH, EdgeType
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
        self._topology = task.store.topology(adjacencies)
        self._tables = host_tables(content, adjacencies)

    @abstractmethod
    def _sample(self, query: Query, allocate: Allocate) -> Neighbourhood[ArrayT]: ...

    @abstractmethod
    def _edge_index(self, hops: list[Drawn[ArrayT]], allocate: Allocate) -> Tensor:
        """The (2, E) edges of hops that each drew for the nodes which the one before reached."""

    @abstractmethod
    def _numbers(self, count: int, allocate: Allocate) -> Tensor:
        """From 0 on."""

    @abstractmethod
    def _joined(self, parts: list[ArrayT], allocate: Allocate) -> Tensor: ...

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
        with self.task.store.files.unchanged():
            request = self.task.request(planned)
            sampled = self._sample(self.task.query(request), job.empty)
            job.lap("sample")
            packed = (self._as_subgraph if self._as_pyg else self._as_blocks)(request, sampled, job.empty)
            job.lap("collate")
            self._gather(packed, job.empty)
            job.lap("gather")
        return packed

    def _as_blocks(self, request: Request, sampled: Neighbourhood[ArrayT], allocate: Allocate) -> PackedBatch:
        # DGL sorts types by name. The seeds are copied, so that keeping them holds no buffer.
        seeds = _node_frames(sampled, {kind: len(request.seeds.get(kind, ())) for kind in sorted(sampled.nodes)})
        targets = {kind: {name: column.clone() for name, column in frame.items()} for kind, frame in seeds.items()}
        blocks = []
        for hop in sampled.hops:
            relations = []
            for kind, drawn in sorted(hop.edges.items()):
                csc = [as_tensor(drawn.starts), as_tensor(drawn.sources), self._numbers(len(drawn.sources), allocate)]
                relations.append(Relation(kind, csc=csc, data=self._edge_frame(kind, [drawn], allocate)))
            reached = dict(sorted(hop.reached.items()))
            blocks.append(PackedGraph(_node_frames(sampled, reached), targets, relations))
            targets = _node_frames(sampled, reached)
        return PackedBatch.of(request, blocks[::-1])

    def _as_subgraph(self, request: Request, sampled: Neighbourhood[ArrayT], allocate: Allocate) -> PackedBatch:
        relations, sizes = [], HopSizes()
        node_type: str
        for node_type in self._topology.counts:
            reached = [0, len(request.seeds.get(node_type, ())), *(hop.reached[node_type] for hop in sampled.hops)]
            sizes[node_type] = [after - before for before, after in pairwise(reached)]
        for kind in self._topology.adjacencies:
            hops = [hop.edges[kind] for hop in sampled.hops]
            relations.append(
                Relation(kind, coo=self._edge_index(hops, allocate), data=self._edge_frame(kind, hops, allocate))
            )
            sizes[kind] = [len(hop.sources) for hop in hops]
        graph = PackedGraph(_node_frames(sampled, sampled.hops[-1].reached), None, relations)
        return PackedBatch.of(request, [graph], hop_sizes=sizes)

    def _edge_frame(self, kind: EdgeType, hops: list[Drawn[ArrayT]], allocate: Allocate) -> Frame:
        if not self._topology.adjacencies[kind].data:
            return {}
        return {
            ID: as_tensor(hops[0].positions)
            if len(hops) == 1
            else self._joined([hop.positions for hop in hops], allocate)
        }


def _node_frames(sampled: Neighbourhood[ArrayT], counts: dict[str, int]) -> dict[str, Frame]:
    columns = {ID: sampled.nodes} | ({} if sampled.subgraphs is None else {SUBGRAPH: sampled.subgraphs})
    return {
        kind: {name: as_tensor(column[kind][:count]) for name, column in columns.items()}
        for kind, count in counts.items()
    }
