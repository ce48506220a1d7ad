"""What the backends that gather on the host have in common."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from torch import Tensor

from lightning_fastload.graph.backends.buffers import BufferPool
from lightning_fastload.graph.batching.packed import Tables
from lightning_fastload.graph.structure.adjacency import Adjacency
from lightning_fastload.graph.structure.content import Content, EdgeType
from lightning_fastload.graph.structure.gather import gather_rows
from lightning_fastload.graph.tensors import as_tensor
from lightning_fastload.runtime.job import Allocate
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.runtime.workers.memory.pinning import pin_in_place


def host_tables(content: Content, adjacencies: Mapping[EdgeType, Adjacency]) -> Tables:
    nodes = {kind: each.data for kind, each in content.nodes.items()}
    return Tables(nodes, {kind: each.data for kind, each in adjacencies.items()})


def take_into(allocate: Allocate) -> Callable[[np.ndarray, Tensor], Tensor]:
    return lambda table, rows: as_tensor(gather_rows(table, rows.numpy(), allocate))


def buffer_pool(settings: Settings) -> BufferPool:
    pin = partial(pin_in_place, device=settings.device) if settings.pin_memory else None
    return BufferPool(settings.buffer_bytes, pin)
