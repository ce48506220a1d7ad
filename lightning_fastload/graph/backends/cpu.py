"""Our own sampler, in threads that each make whole batches in reused buffers."""

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.graph.backends.host import take_into
from lightning_fastload.graph.backends.native_sampler import NativeSamplerBackend
from lightning_fastload.graph.batching.packed import PackedBatch, attach_data
from lightning_fastload.graph.sampling import drawing, on_host
from lightning_fastload.graph.sampling.neighbourhood import Drawn, Neighbourhood, Query
from lightning_fastload.runtime.job import Allocate


class CpuBackend(NativeSamplerBackend[np.ndarray]):
    """It calls no operation of torch on large tensors, whose threads would then spin on the cores that sample."""

    name = "cpu"

    def _sample(self, query: Query, allocate: Allocate) -> Neighbourhood[np.ndarray]:
        return on_host.sample_neighbours(self._topology, query, allocate)

    def _edge_index(self, hops: list[Drawn[np.ndarray]], allocate: Allocate) -> Tensor:
        return torch.from_numpy(on_host.edge_index(hops, allocate))

    def _numbers(self, count: int, allocate: Allocate) -> Tensor:
        drawing.count_up(numbers := allocate((count,), np.int64))
        return torch.from_numpy(numbers)

    def _joined(self, parts: list[np.ndarray], allocate: Allocate) -> Tensor:
        return torch.from_numpy(np.concatenate(parts, out=allocate((sum(map(len, parts)),), np.int64)))

    def _gather(self, packed: PackedBatch, allocate: Allocate) -> None:
        attach_data(packed, self._tables, take_into(allocate))
