"""The base of backends that decode a whole batch at once, from files that our workers have read."""

import weakref
from abc import abstractmethod
from collections.abc import Generator, Iterator
from typing import Any, ClassVar

import torch

from lightning_fastload.core.errors import WorkerError
from lightning_fastload.core.log import log
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.packer import Packed, Packer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.backend import Produced
from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.runtime.executors.threads import in_threads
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

    def start(self) -> None:
        self._reading = self.stage(self._packer(), in_processes(self.settings))
        thread = in_threads(self.settings, self.name, min(1, self.settings.workers), capacity=_DECODED_AHEAD)
        self._decoding = self.stage(weakref.proxy(self), thread)

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        results = self._decoding.follow(self._reading.run(batches))
        return (self.produced(*decoded, *spans) for _, decoded, spans in results)

    def describe(self, sample_id: int) -> str:
        return self._packer().describe(sample_id)

    def _packer(self) -> Any:
        return Packer(self.task)

    @abstractmethod
    def _execute(self, packed: Packed, batch_size: int) -> torch.Tensor:
        """The batch's (N, H, W, 3) pixels. It must be done with `packed` on return. May raise RuntimeError."""

    def produce(self, planned: Any, job: Job) -> Any:
        packed, job.delegates = planned.earlier, True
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
        job.lap("decode")
        return images, packed.reading
