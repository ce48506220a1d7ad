"""Our own sampler, in threads that each make whole batches in reused buffers."""

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.graph.backends.host import take_into
from lightning_fastload.graph.backends.native_sampler import NativeSamplerBackend
from lightning_fastload.graph.batching.packed import PackedBatch, attach_data
from lightning_fastload.graph.sampling.neighbourhood import Hop, Neighbourhood
from lightning_fastload.graph.sampling.on_host import sample_neighbours
from lightning_fastload.graph.task import Request
from lightning_fastload.runtime.job import Allocate


class CpuBackend(NativeSamplerBackend[np.ndarray]):
    name = "cpu"

    def _sample(self, request: Request, allocate: Allocate) -> Neighbourhood[np.ndarray]:
        return sample_neighbours(
            self._adjacency,
            request.seeds[self._kind[0]],
            request.fanouts,
            request.neighbour_key,
            weights=self._adjacency.data.get(self.task.store.read_options.edge_weights or ""),
            excluded=None if request.positive is None else request.positive[self._kind],
            once=self._as_pyg,
            allocate=allocate,
        )

    def _edge_index(self, hops: list[Hop[np.ndarray]], allocate: Allocate) -> Tensor:
        edge_index = allocate((2, sum(len(hop.sources) for hop in hops)), np.int64)
        np.concatenate([hop.sources for hop in hops], out=edge_index[0])
        degrees = np.concatenate([np.diff(hop.starts) for hop in hops])
        edge_index[1] = np.arange(len(degrees)).repeat(degrees)
        return torch.from_numpy(edge_index)

    def _gather(self, packed: PackedBatch, allocate: Allocate) -> None:
        attach_data(packed, self._tables, take_into(allocate))
