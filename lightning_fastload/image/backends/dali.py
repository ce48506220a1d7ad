"""NVIDIA DALI on the CPU or the GPU. Our workers read the files; DALI decodes and resizes them."""

import logging
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import torch

from lightning_fastload.core.errors import FastloadError, WorkerError
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import PhaseTimer, Span
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.dali_pipeline import define_pipeline, pipeline_inputs
from lightning_fastload.image.draws import draws_ops
from lightning_fastload.image.packing import Packed, Packer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.backend import Produced
from lightning_fastload.runtime.dali_import import import_dali
from lightning_fastload.runtime.job import Job, produce
from lightning_fastload.runtime.prefetch import Prefetcher
from lightning_fastload.runtime.settings import Settings

log = logging.getLogger("lightning_fastload")

_DECODED_AHEAD = 2


class DaliCpuBackend(ImageBackend):
    """DALI runs one batch at a time on a thread of ours, so each error and each span belongs to a known batch."""

    name = "dali-cpu"

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_transform(self.name)
        self._dali = import_dali(self.name)
        recipe = task.recipe
        self._pads = not task.training and (recipe.crop_mode == "border" or recipe.crop_pct > 1)
        # Pixel ops come before normalisation, and uint8 is less to copy to a device.
        has_ops = task.training and draws_ops(recipe)
        self._normalises = settings.device.type == "cpu" and recipe.dtype != "uint8" and not has_ops
        self._pipeline: Any = None
        self._thread = ThreadPoolExecutor(1, "fastload-dali")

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
        self._pipeline = None

    def _decode(self, planned: PlannedBatch, packed: Packed, read: Span) -> Produced:
        timer = PhaseTimer()
        try:
            images = self._execute(packed, len(planned))
        except RuntimeError as first_error:
            # One bad file ends a pipeline, without its name. Our own decoder names it, replaces it, or can read it.
            self._pipeline = None
            log.debug("DALI failed on batch %d, which is decoded without it: %s", planned.step, first_error)
            packed = produce(Packer(self.task, decodes_all=True), planned, Job())
            try:
                images = self._execute(packed, len(planned))
            except RuntimeError as error:
                self._pipeline = None
                raise WorkerError(f"Backend {self.name!r} failed, and not because of a file: {error}") from error
            if not packed.reading.skipped:
                log.warning("DALI failed on batch %d, so it was decoded on the CPU: %s", planned.step, first_error)
        timer.lap("decode")
        # DALI's threads do the work, so this thread's CPU time says nothing.
        return self.produced(images, packed.reading, read, timer.span("dali")._replace(cpu_s=None))

    def _execute(self, packed: Packed, batch_size: int) -> torch.Tensor:
        if self._pipeline is None or self._pipeline.max_batch_size < batch_size:
            self._pipeline = define_pipeline(
                self._dali,
                self.task.recipe,
                gpu=self.needs_gpu,
                pads=self._pads,
                normalises=self._normalises,
                batch_size=batch_size,
                num_threads=max(1, self.settings.workers),
                device_id=self.settings.device.index if self.needs_gpu else None,
            )
            self._pipeline.build()
        (output,) = self._pipeline.run(**pipeline_inputs(self._dali, packed, self._pads))
        images = self._to_torch(output.as_tensor())
        return images.permute(0, 2, 3, 1) if self._normalises and not self.task.recipe.channels_last else images

    def _to_torch(self, tensor: Any) -> torch.Tensor:
        return torch.from_dlpack(tensor)


class DaliGpuBackend(DaliCpuBackend):
    name = "dali-gpu"
    needs_gpu = True

    def start(self) -> None:
        super().start()
        self._stream = torch.cuda.current_stream(self.settings.device)

    def _to_torch(self, tensor: Any) -> torch.Tensor:
        with torch.cuda.stream(self._stream):
            # DLPack makes our stream wait for DALI's. The copy moves the pixels to memory that record_stream guards.
            images = torch.from_dlpack(tensor).clone()
            copied = torch.cuda.Event(blocking=True)
            copied.record()
        copied.synchronize()  # Only this thread waits. After it, DALI may reuse its output and we our files' buffer.
        return images
