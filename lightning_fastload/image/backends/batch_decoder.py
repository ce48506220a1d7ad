"""The stage that has a library decode a whole batch of images."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lightning_fastload.core.log import log
from lightning_fastload.image.backends.packer import Packer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job, produce
from lightning_fastload.vision.backends.packed import BatchRefusedError, Packed
from lightning_fastload.vision.rows import BatchInfo


@dataclass(frozen=True)
class BatchDecoder:
    backend: str
    task: ImageTask
    decode: Callable[[Packed, int], list[Tensor]]
    """Takes the planned batch size too, and must be done with the files on return. Raises `BatchRefusedError`."""

    def describe(self, sample_id: int) -> str:
        return self.task.describe(sample_id)

    def produce(self, planned: Any, job: Job) -> tuple[list[Tensor], BatchInfo]:
        job.delegates = True
        packed = planned.earlier
        try:
            pixels = self.decode(packed, len(planned))
        except BatchRefusedError as first:
            # Our own decoder names the bad file, replaces it, or can read it.
            packed = produce(Packer(self.task, decodes_all=True), planned, Job())
            try:
                pixels = self.decode(packed, len(planned))
            except BatchRefusedError as second:
                raise second.without_culprit(self.backend) from second
            if not packed.info.skipped:
                log.warning(
                    "%s failed on batch %d, which was decoded on the CPU: %s", self.backend, planned.step, first
                )
        job.lap("decode")
        return pixels, packed.info
