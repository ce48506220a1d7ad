"""What a backend is told about the run, once every "auto" is resolved."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch

from lightning_fastload.core.checks import check_int
from lightning_fastload.runtime.host.growth import Allowance
from lightning_fastload.runtime.host.limits import buffer_budget
from lightning_fastload.runtime.workers.memory.pinning import pin_in_place
from lightning_fastload.runtime.workers.pool import WorkerPool

WORKER_TIMEOUT_S = 300.0


@dataclass(eq=False)
class Settings:
    """Shared by the backends of all splits of one DataModule."""

    device: torch.device
    workers: int
    """Processes or threads that produce batches. With 0 the training thread does."""
    prefetch_batches: int
    """How many batches may be in the making, or ready, ahead of the training loop."""
    buffer_bytes: int
    """The most that the batches of all of this rank's loaders should occupy, with those in the loop's hands."""
    pin_memory: bool
    """True only when the device is a CUDA device."""
    side_stream: bool
    worker_timeout: float | None
    local_rank: int = 0
    local_ranks: int = 1
    worker_cpus: list[tuple[int, ...]] = field(default_factory=list)
    """The CPUs that each worker is to stay on. Empty unless the user asked for pinning."""
    pins_in_place: bool = False
    """Whether the workers' buffers are pinned, which is safe only if the loader makes every copy from them."""
    growth: Allowance | None = None
    """How far the pool may grow. None unless the user left the number of workers open."""
    keeps_prefetch: bool = False
    """Whether `prefetch_batches` is the user's own number, which does not follow the workers."""
    on_close: list[Callable[[], None]] = field(default_factory=list)
    _pool: WorkerPool | None = None

    @classmethod
    def for_host(cls, workers: int) -> "Settings":
        """For work outside a DataModule, such as scanning files."""
        check_int("The number of workers", workers, 0)
        return cls(torch.device("cpu"), workers, 2 * workers, buffer_budget(), False, False, WORKER_TIMEOUT_S)

    def pool(self) -> WorkerPool:
        """The worker processes, started on first use."""
        if self._pool is None:
            pin = partial(pin_in_place, device=self.device) if self.pin_memory and self.pins_in_place else None
            self._pool = WorkerPool(self.workers, self.worker_timeout, pin, self.worker_cpus)
        return self._pool

    def add_workers(self, workers: int) -> None:
        """Fork more workers while loaders run, or with a negative number retire some. No batch changes by it."""
        self.pool().grow(workers)
        if not self.keeps_prefetch:
            self.prefetch_batches += -(-self.prefetch_batches * workers // self.workers)
        self.workers += workers

    def worker_pids(self) -> list[int]:
        return [] if self._pool is None else self._pool.pids()

    def close(self) -> None:
        while self.on_close:
            self.on_close.pop()()
        if self._pool is not None:
            self._pool.close()
            self._pool = None
