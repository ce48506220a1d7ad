"""Our own sampler in tensor operations on the device. It needs only torch."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from lightning_fastload.core.errors import BackendUnavailableError
from lightning_fastload.core.log import log
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.graph.backends.host import take_into
from lightning_fastload.graph.backends.native_sampler import NativeSamplerBackend
from lightning_fastload.graph.batching.packed import PackedBatch, Tables, attach_data
from lightning_fastload.graph.sampling.neighbourhood import Hop, Neighbourhood
from lightning_fastload.graph.sampling.on_device import sample_neighbours
from lightning_fastload.graph.storage.adjacency import Adjacency
from lightning_fastload.graph.task import GraphTask, Request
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

    def __init__(self, adjacency: Adjacency, tables: Tables, edge_weights: str | None, device: torch.device) -> None:
        weights = adjacency.data.get(edge_weights or "")
        needed = {id(each): each for each in (adjacency.starts, adjacency.sources, weights) if each is not None}
        free, total = free_bytes(device), sum(array.nbytes for array in needed.values())
        if total > free:
            raise BackendUnavailableError(
                f"The graph's edges need {total / 1e9:.3g} GB, and {device} has {free / 1e9:.3g} GB free. Use backend "
                "'cpu', which samples on the host."
            )
        moved = {key: as_tensor(array).to(device) for key, array in needed.items()}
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
        self.starts, self.sources = moved[id(adjacency.starts)], moved[id(adjacency.sources)]
        self.weights = None if weights is None else moved[id(weights)]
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
        place = partial(
            _DeviceGraph, self._adjacency, self._tables, task.store.read_options.edge_weights, settings.device
        )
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

    def _sample(self, request: Request, allocate: Allocate) -> Neighbourhood[Tensor]:
        graph, device = self._graph, self.settings.device
        return sample_neighbours(
            graph.starts,
            graph.sources,
            torch.tensor(request.seeds[self._kind[0]], device=device),
            request.fanouts,
            request.neighbour_key,
            weights=graph.weights,
            excluded=None if request.positive is None else torch.tensor(request.positive[self._kind], device=device),
            once=self._as_pyg,
        )

    def _edge_index(self, hops: list[Hop[Tensor]], allocate: Allocate) -> Tensor:
        sources, degrees = torch.cat([hop.sources for hop in hops]), torch.cat([hop.starts.diff() for hop in hops])
        return torch.stack([sources, torch.repeat_interleave(degrees, output_size=len(sources))])

    def _gather(self, packed: PackedBatch, allocate: Allocate) -> None:
        take_on_host = take_into(allocate)

        def take(table: Any, rows: Tensor) -> Tensor:
            return take_on_host(table, rows.cpu()) if isinstance(table, np.ndarray) else table.index_select(0, rows)

        attach_data(packed, self._graph.tables, take)
