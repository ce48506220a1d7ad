"""Pools that tests borrow. The workers are real: only the template's start, which takes seconds, is saved."""

from lightning_fastload.runtime.settings import WORKER_TIMEOUT_S
from lightning_fastload.runtime.workers.pool import WorkerPool
from lightning_fastload.runtime.workers.protocol import Shared


class SharedPools:
    def __init__(self):
        self._by_size = {}

    def lend(self, size, timeout, pin=None, cpus=()):
        """Stands in for the constructor."""
        if timeout != WORKER_TIMEOUT_S or pin or cpus:
            return WorkerPool(size, timeout, pin, cpus)
        if size not in self._by_size:
            pool = self._by_size[size] = WorkerPool(size, timeout)
            pool.really_close, pool.close = pool.close, lambda: None
        return self._by_size[size]

    def tidy(self):
        """Leave only pools that are as good as new, and that fork no worker during the next test."""
        for size, pool in list(self._by_size.items()):
            pool.settle()
            if pool.size != size or pool._crew.template._shared != Shared.PRODUCERS:
                self._by_size.pop(size).really_close()

    def close(self):
        while self._by_size:
            self._by_size.popitem()[1].really_close()
