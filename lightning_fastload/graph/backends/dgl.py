"""DGL's own samplers, with the graph on the host, on the GPU, or pinned for the GPU to read."""

import weakref
from collections.abc import Callable, Generator, Iterator
from itertools import repeat
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.core.errors import BackendUnavailableError, ConfigError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.graph.backends.dgl_sampling import DglSampling, HostProducer, build_graph
from lightning_fastload.graph.backends.host import buffer_pool, host_tables, take_into
from lightning_fastload.graph.batching.assemble import assemble
from lightning_fastload.graph.batching.dgl_graphs import owned_by_torch
from lightning_fastload.graph.batching.packed import PackedBatch, Tables
from lightning_fastload.graph.dgl_import import import_dgl, require_cuda
from lightning_fastload.graph.structure.adjacency import Adjacency
from lightning_fastload.graph.structure.content import EdgeType
from lightning_fastload.graph.structure.gather import gather_rows
from lightning_fastload.graph.task import GraphTask, Request, describe_seed
from lightning_fastload.graph.tensors import as_tensor
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.runtime.executors.stage import Stage
from lightning_fastload.runtime.executors.threads import Inline
from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.settings import Settings


class _Placed:
    """The graph where a backend samples it, and how rows of its tables are read there. All splits share one."""

    def __init__(self, sampling: DglSampling, tables: Tables, take: Callable[[Any, Tensor], Tensor]) -> None:
        self.sampling = sampling
        self.tables = tables
        self.take = take


class _DglBackend(Backend[GraphTask]):
    name: ClassVar[str]

    def __init__(self, task: GraphTask, settings: Settings) -> None:
        super().__init__(task, settings)
        dgl, as_blocks = import_dgl(), task.batching.batch_format == "dgl"
        if self.needs_gpu or (as_blocks and settings.device.type != "cpu"):
            require_cuda(dgl, self.name, settings.side_stream)
        read_options = task.store.read_options
        unsupported = {
            "time_attr": read_options.time_attr,
            "disjoint=True": task.batching.disjoint,
            'a heterogeneous graph in batch_format="pyg"': task.store.content.heterogeneous and not as_blocks,
            # They are drawn with replacement, and DGL's samplers take each seed once.
            "sample_weights for nodes": read_options.sample_weights is not None and read_options.task == "node",
        }
        for option, is_set in unsupported.items():
            if is_set:
                raise ConfigError(f"Backend {self.name!r} cannot take {option}. Use 'cpu' or 'torch-gpu'.")
        if self.needs_gpu:
            self.workers = 0
        self._counts = task.store.content.counts
        self._placed: Any = None
        self._lazy: Tables | None = None

    def start(self) -> None:
        store = self.task.store
        adjacencies = store.adjacencies(for_dgl=True, local_ranks=self.settings.local_ranks)
        tables = host_tables(store.content, adjacencies)
        with store.files.unchanged():
            self._placed = store.shared_while_used((self.name, self.settings), lambda: self._place(adjacencies, tables))
        if not self.task.batching.prefetch_features:
            self._lazy = getattr(self._placed, "tables", tables).mapped(as_tensor)
        # Jobs go to the workers in turn, so this waits for each of them.
        for _ in self.run(repeat(self.task.rehearsal(), max(1, self.workers))):
            pass

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        if isinstance(self._placed, Stage):
            results = self._placed.run(map(self._request, batches))
        else:
            results = Stage(self, Inline(self.settings)).run(batches)
        return (Produced(packed, len(planned), spans) for planned, packed, spans in results)

    def finish(self, payload: PackedBatch, planned: PlannedBatch) -> Any:
        with self.task.store.files.unchanged():
            return assemble(payload, self.task, self._lazy)

    def close(self) -> None:
        self._placed = self._lazy = None

    def _place(self, adjacencies: dict[EdgeType, Adjacency], tables: Tables) -> Any:
        raise NotImplementedError

    def _sampling(self, graph: Any, device: torch.device) -> DglSampling:
        return DglSampling(graph, device, self.task.batching, self.task.store.read_options.edge_weights)

    def describe(self, sample_id: int) -> str:
        return describe_seed(sample_id)

    def produce(self, planned: PlannedBatch, job: Job) -> PackedBatch:
        placed = self._placed
        with self.task.store.files.unchanged():
            return placed.sampling.produce(self.task.request(planned), placed.tables, placed.take, job)

    def _request(self, planned: PlannedBatch) -> Request:
        with self.task.store.files.unchanged():
            return self.task.request(planned)


class DglCpuBackend(_DglBackend):
    """Samples and gathers in worker processes. Threads would not do: DGL holds the GIL while it samples."""

    name = "dgl-cpu"

    def _place(self, adjacencies: dict[EdgeType, Adjacency], tables: Tables) -> Stage | _Placed:
        gather_rows(np.zeros(1), np.zeros(1, np.int64))  # Compiled here once, and not by every worker.
        batching, weights = self.task.batching, self.task.store.read_options.edge_weights
        producer = HostProducer(self._counts, adjacencies, tables, batching, weights, self.task.store.files)
        if self.settings.workers:
            stage = Stage(producer, in_processes(self.settings))
            self.settings.on_close.append(stage.close)  # All splits share it.
            return stage
        return _Placed(producer.sampling, tables, take_into(buffer_pool(self.settings).empty))


class DglGpuBackend(_DglBackend):
    """The graph and its data move to the device once. The training thread launches the kernels."""

    name = "dgl-gpu"
    needs_gpu = True

    def _place(self, adjacencies: dict[EdgeType, Adjacency], tables: Tables) -> _Placed:
        device = self.settings.device
        try:
            moved = tables.mapped(lambda table: as_tensor(table).to(device))
            graph = build_graph(self._counts, adjacencies, moved, device)
        except (torch.cuda.OutOfMemoryError, import_dgl().DGLError) as error:
            if "out of memory" not in str(error).lower():
                raise
            raise BackendUnavailableError(f"The graph does not fit on {device}. Use 'dgl-uva' or 'cpu'.") from error
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()  # The other splits read it on streams of their own.
        return _Placed(self._sampling(graph, device), moved, lambda table, rows: table.index_select(0, rows))


class DglUvaBackend(_DglBackend):
    """The graph and its data stay on the host, pinned, and the GPU's kernels read them there."""

    name = "dgl-uva"
    needs_gpu = True

    def __init__(self, task: GraphTask, settings: Settings) -> None:
        super().__init__(task, settings)
        if not settings.pin_memory:
            raise ConfigError("Backend 'dgl-uva' reads pinned memory, so it needs pin_memory=True. 'dgl-gpu' does not.")

    def _place(self, adjacencies: dict[EdgeType, Adjacency], tables: Tables) -> _Placed:
        dgl, device = import_dgl(), self.settings.device
        pinned: list[Any] = []

        def pin(array: np.ndarray) -> Tensor:
            tensor = as_tensor(_pinnable(array))
            if tensor.numel() and not tensor.is_pinned():
                pinned.append(dgl.utils.pin_memory_inplace(_as_bytes(tensor)))
            return tensor

        def take(table: Tensor, rows: Tensor) -> Tensor:
            if not len(rows):
                return torch.empty((0, *table.shape[1:]), dtype=table.dtype, device=device)
            return owned_by_torch(dgl.utils.gather_pinned_tensor_rows(_as_bytes(table), rows)).view(table.dtype)

        tables = tables.mapped(pin)
        own = {
            kind: Adjacency(_pinnable(each.starts), _pinnable(each.sources), {}) for kind, each in adjacencies.items()
        }
        graph = build_graph(self._counts, own, tables)
        if self.task.batching.dgl_sampler is not None:
            graph.create_formats_()  # A pinned graph cannot add a format, and this sampler may want another.
        placed = _Placed(self._sampling(graph.pin_memory_(), device), tables, take)
        weakref.finalize(placed, _unpin, graph, pinned, device).atexit = False
        return placed


def _unpin(graph: Any, pinned: list[Any], device: torch.device) -> None:
    torch.cuda.synchronize(device)
    graph.unpin_memory_()
    for array in pinned:
        array.unpin_memory_()


def _pinnable(array: np.ndarray) -> np.ndarray:
    """CUDA cannot pin a mapped file."""
    return np.array(array) if isinstance(array, np.memmap) or not array.flags.writeable else array


def _as_bytes(tensor: Tensor) -> Tensor:
    """DGL would copy a boolean tensor, and the copy would not be pinned."""
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor
