"""Decoding with nvJPEG, and the whole recipe on the GPU, without DALI."""

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.batch_decoder import BatchDecoder
from lightning_fastload.image.backends.packer import Packer, is_jpeg, ppm_pixels
from lightning_fastload.image.decoding.on_device import open_decoder
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.device.streams import current_stream, on_stream, wait_for
from lightning_fastload.runtime.device.upload import Upload
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.backends.base import TUNED
from lightning_fastload.vision.backends.packed import BatchRefusedError, Packed
from lightning_fastload.vision.finisher import joined, kernels_of
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask


class TorchGpuBackend(ImageBackend):
    """Its decoding thread does all steps, so that the training thread launches next to nothing."""

    name = "torch-gpu"
    needs_gpu = True
    runs_on_any_device = True

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_transform(self.name)
        task.refuse_tiled_cache(self.name)

    @classmethod
    def own_places(cls, task: VisionTask, steps: Steps, device: torch.device) -> list[str]:
        places = [f"on {device.type}, {kernels}" for kernels in kernels_of(steps, device)]
        return [TUNED] * steps.head + places[steps.head :] if task.has_long_heads else places

    def start(self) -> None:
        self._stream = current_stream(self.settings.device)
        self._decoder = open_decoder(self.settings.device, self.settings.workers)
        self.read_then_decode(self.name, Packer(self.task), BatchDecoder(self.name, self.task, self._decode))

    def _decode(self, packed: Packed, batch_size: int) -> list[Tensor]:
        *earlier, last = packed.parts()
        with on_stream(self._stream):
            parts = [self._crops(packed, rows, Upload(self.settings.device)) for rows in earlier]
            upload = Upload(self.settings.device)
            finishes = self.finishing(upload, packed.info)
            parts.append(self._crops(packed, last, upload))
            views = [joined(crops) for crops in zip(*parts, strict=True)]
            views = [finish(pixels) for finish, pixels in zip(finishes, views, strict=True)]
        for view, steps in enumerate(self.task.views):
            packed.info.advance(view, len(steps))
        return views

    def _crops(self, packed: Packed, rows: slice, upload: Upload) -> list[Tensor]:
        """Each view's first geometry for some rows. It sends `upload`."""
        try:
            images = self._images(packed.files()[rows])
            geometries = zip(self.finishers, packed.geometry[rows].T, strict=True)
            crops = [finisher.cropping(upload, images, geometry) for finisher, geometry in geometries]
            upload.send()
            return [crop() for crop in crops]
        finally:
            wait_for(self._stream)  # After it, the decoded images and the files' buffer may be reused.

    def _images(self, files: list[np.ndarray]) -> list[Tensor]:
        jpegs, upload = [file for file in files if is_jpeg(file)], Upload(self.settings.device)
        others = iter([upload.add(ppm_pixels(file)) for file in files if not is_jpeg(file)])
        upload.send()
        try:
            decoded = iter(self._decoder(jpegs) if jpegs else ())
        except RuntimeError as error:
            raise BatchRefusedError(error) from error
        return [next(decoded) if is_jpeg(file) else next(others)().permute(2, 0, 1) for file in files]
