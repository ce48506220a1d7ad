"""NVIDIA DALI on the CPU or the GPU. Our workers read the files; DALI decodes and resizes them."""

from typing import Any

import torch

from lightning_fastload.image.backends.dali_pipeline import define_pipeline, pipeline_inputs
from lightning_fastload.image.backends.packed import PackedBackend
from lightning_fastload.image.backends.packer import Packed
from lightning_fastload.image.draws import draws_ops
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.dali_import import import_dali
from lightning_fastload.runtime.settings import Settings


class DaliCpuBackend(PackedBackend):
    name = "dali-cpu"

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        self._dali = import_dali(self.name)
        recipe = task.recipe
        self._pads = not task.training and (recipe.crop_mode == "border" or recipe.crop_pct > 1)
        # Pixel ops come before normalisation, and uint8 is less to copy to a device.
        has_ops = task.training and draws_ops(recipe)
        self._normalises = settings.device.type == "cpu" and recipe.dtype != "uint8" and not has_ops
        self._pipeline: Any = None

    def close(self) -> None:
        super().close()
        self._pipeline = None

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
        try:
            (output,) = self._pipeline.run(**pipeline_inputs(self._dali, packed, self._pads))
        except RuntimeError:
            self._pipeline = None  # An error ends a pipeline for good.
            raise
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
