"""Making batches in threads, ahead of the training loop. The work runs without the GIL, so processes are not needed."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait

from lightning_fastload.core.errors import WorkerError
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import MAIN_LANE
from lightning_fastload.runtime.backend import Produced
from lightning_fastload.runtime.settings import Settings

Produce = Callable[[PlannedBatch, str], tuple[Produced, int]]
"""Makes a batch on the named lane. Also returns the bytes that the batch occupies."""


class ThreadedProducer:
    def __init__(self, settings: Settings, threads: int) -> None:
        self._settings = settings
        self._pool = (
            ThreadPoolExecutor(threads, "graph thread", _pin, (deque(settings.worker_cpus),)) if threads else None
        )
        self._batch_bytes = 0
        self._stuck = False

    def run(self, produce: Produce, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        if self._pool is None:
            for planned in batches:
                yield produce(planned, MAIN_LANE)[0]
            return
        pool, timeout = self._pool, self._settings.worker_timeout
        pending: deque[tuple[int, Future[tuple[Produced, int]]]] = deque()

        def top_up() -> None:
            while len(pending) < self._depth() and (planned := next(batches, None)):
                pending.append((planned.step, pool.submit(_on_this_lane, produce, planned)))

        def take() -> Produced:
            step, future = pending.popleft()
            if not wait([future], timeout).done:
                self._stuck = True
                raise WorkerError(
                    f"Sampling batch {step} and gathering its features took over worker_timeout={timeout:g} s. If "
                    "the features are memory-mapped, their disk may have stalled."
                )
            produced, nbytes = future.result()
            self._batch_bytes = max(self._batch_bytes, nbytes)
            top_up()
            return produced

        try:
            top_up()
            while pending:
                yield take()  # Not through a variable, which would hold the batch's buffers while we are suspended.
        finally:
            for _, future in pending:
                future.cancel()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=not self._stuck, cancel_futures=True)

    def _depth(self) -> int:
        settings = self._settings
        # Until a batch has been seen, nothing says that more than a few fit into memory.
        affordable = settings.buffer_bytes // self._batch_bytes if self._batch_bytes else 2
        return max(1, min(settings.prefetch_batches, affordable))


def _pin(unclaimed: deque[tuple[int, ...]]) -> None:
    if unclaimed:
        os.sched_setaffinity(0, unclaimed.popleft())  # On Linux, 0 is the calling thread alone.


def _on_this_lane(produce: Produce, planned: PlannedBatch) -> tuple[Produced, int]:
    return produce(planned, threading.current_thread().name.replace("_", " "))
