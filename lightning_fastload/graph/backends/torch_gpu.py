"""Our own sampler in tensor operations on the device. It needs only torch."""

from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from lightning_fastload.core.errors import BackendUnavailableError
from lightning_fastload.core.log import log
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.graph.backends.host import take_into
from lightning_fastload.graph.backends.native_sampler import NativeSamplerBackend
from lightning_fastload.graph.batching.packed import PackedBatch, Tables, attach_data
from lightning_fastload.graph.sampling import on_device
from lightning_fastload.graph.sampling.neighbourhood import Drawn, Neighbourhood, Query, Topology
from lightning_fastload.graph.task import GraphTask
from lightning_fastload.graph.tensors import as_tensor
from lightning_fastload.runtime.job import Allocate, Job
from lightning_fastload.runtime.settings import Settings

SHARE_OF_FREE_MEMORY = 0.5
"""What the graph and its tables may take of the device. The rest is for the model and the batches."""
MOST_THREADS = 4
"""Threads launch kernels under the GIL, which the training thread needs too."""


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


class _DeviceGraph:
    """The structure on the device, with as many tables as fit, smallest first. All splits share one."""

    def __init__(self, graph: Topology, tables: Tables, device: torch.device) -> None:
        arrays = [
            (each.starts, each.sources, graph.weights(kind), each.times) for kind, each in graph.adjacencies.items()
        ]
        free, total = free_bytes(device), sum(array.nbytes for each in arrays for array in each if array is not None)
        if total > free:
            raise BackendUnavailableError(
                f"The graph's edges need {total / 1e9:.3g} GB, and {device} has {free / 1e9:.3g} GB free. Use backend "
                "'cpu', which samples on the host."
            )
        self.topology = on_device.DeviceTopology(graph, device)
        weights = ((graph.weights(kind), each.weights) for kind, each in self.topology.incoming.items())
        moved = {id(on_host): there for on_host, there in weights if there is not None}
        left = []
        for name, table in sorted(tables.named(), key=lambda item: item[1].nbytes):
            if id(table) in moved:
                continue
            if (total := total + table.nbytes) <= free * SHARE_OF_FREE_MEMORY:
                moved[id(table)] = as_tensor(table).to(device)
            else:
                left.append(name)
        if left:
            log.info("Backend 'torch-gpu' has no room on %s for %s, and gathers on the host.", device, ", ".join(left))
        self.tables = tables.mapped(lambda table: moved.get(id(table), table))
        self.is_whole = not left
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()  # The other splits read it on streams of their own.


class TorchGpuBackend(NativeSamplerBackend[Tensor]):
    """With all tables on the device, the training thread launches the kernels.

    Otherwise threads do, since each then also gathers rows on the host, into pinned buffers.
    """

    name = "torch-gpu"
    needs_gpu = True
    runs_on_any_device = True

    def __init__(self, task: GraphTask, settings: Settings) -> None:
        super().__init__(task, settings)
        place = partial(_DeviceGraph, self._topology, self._tables, settings.device)
        with task.store.files.unchanged():
            self._graph = task.store.shared_while_used((self.name, settings), place)
        self._stream: torch.cuda.Stream | None = None
        self.workers = 0 if self._graph.is_whole else min(settings.workers, MOST_THREADS)

    def start(self) -> None:
        if self.settings.device.type == "cuda":
            self._stream = torch.cuda.current_stream(self.settings.device)
        super().start()

    def close(self) -> None:
        super().close()
        if self._stream is not None:
            self._stream.synchronize()  # Its kernels may still read the graph, which is freed next.
        vars(self).pop("_graph", None)

    def produce(self, planned: PlannedBatch, job: Job) -> PackedBatch:
        # The current stream is per thread. Sharing the loader's orders this work before the batch's hand-over.
        with nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            return super().produce(planned, job)

    def _sample(self, query: Query, allocate: Allocate) -> Neighbourhood[Tensor]:
        return on_device.sample_neighbours(self._graph.topology, query)

    def _edge_index(self, hops: list[Drawn[Tensor]], allocate: Allocate) -> Tensor:
        return on_device.edge_index(hops)

    def _numbers(self, count: int, allocate: Allocate) -> Tensor:
        return torch.arange(count, device=self.settings.device)

    def _joined(self, parts: list[Tensor], allocate: Allocate) -> Tensor:
        return torch.cat(parts)

    def _gather(self, packed: PackedBatch, allocate: Allocate) -> None:
        take_on_host, read_back = take_into(allocate), cache(Tensor.cpu)

        def take(table: Any, rows: Tensor) -> Tensor:
            return (
                take_on_host(table, read_back(rows)) if isinstance(table, np.ndarray) else table.index_select(0, rows)
            )

        attach_data(packed, self._graph.tables, take)
