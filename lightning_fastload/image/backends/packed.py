"""The base of backends that decode a whole batch at once, from files that our workers have read."""

from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import ClassVar

import torch

from lightning_fastload.core.errors import FastloadError, WorkerError
from lightning_fastload.core.log import log
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import PhaseTimer, Span
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.packer import Packed, Packer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.backend import Produced
from lightning_fastload.runtime.executors.prefetch import Prefetcher
from lightning_fastload.runtime.job import Job, produce
from lightning_fastload.runtime.settings import Settings

_DECODED_AHEAD = 2


class PackedBackend(ImageBackend):
    """One batch at a time is decoded on a thread of ours, so each error and each span belongs to a known batch."""

    name: ClassVar[str]

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_transform(self.name)
        task.refuse_tiled_cache(self.name)
        self._thread = ThreadPoolExecutor(1, "fastload-decode", initializer=settings.confine_to_worker_cpus)

    def start(self) -> None:
        self._prefetcher = Prefetcher(Packer(self.task), self.settings)

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        decoding: deque[Future[Produced]] = deque()
        ahead = min(_DECODED_AHEAD, self.settings.prefetch_batches) if self.settings.workers else 0
        failure = None
        try:
            with closing(self._prefetcher.run(batches)) as packed_batches:
                while failure is None:
                    try:
                        decoding.append(self._thread.submit(self._decode, *next(packed_batches)))
                    except StopIteration:
                        break
                    except FastloadError as error:
                        failure = error  # It is raised at its own step, after the batches before it.
                    if len(decoding) > ahead:
                        yield decoding.popleft().result()
            while decoding:
                yield decoding.popleft().result()
            if failure is not None:
                raise failure
        finally:
            for future in decoding:
                future.cancel()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    @abstractmethod
    def _execute(self, packed: Packed, batch_size: int) -> torch.Tensor:
        """The batch's (N, H, W, 3) pixels. It must be done with `packed` on return. May raise RuntimeError."""

    def _decode(self, planned: PlannedBatch, packed: Packed, read: Span) -> Produced:
        timer = PhaseTimer()
        try:
            images = self._execute(packed, len(planned))
        except RuntimeError as first_error:
            # One bad file fails the batch, without its name. Our own decoder names it, replaces it, or can read it.
            packed = produce(Packer(self.task, decodes_all=True), planned, Job())
            try:
                images = self._execute(packed, len(planned))
            except RuntimeError as error:
                raise WorkerError(f"Backend {self.name!r} failed, and not because of a file: {error}") from error
            if not packed.reading.skipped:
                log.warning(
                    "%s failed on batch %d, which was decoded on the CPU: %s", self.name, planned.step, first_error
                )
        timer.lap("decode")
        # Other threads or the device do the work, so this thread's CPU time says nothing.
        return self.produced(images, packed.reading, read, timer.span(self.name)._replace(cpu_s=None))
