"""Decoding with nvJPEG, and the whole recipe on the GPU, with nothing but torch and torchvision."""

import numpy as np
import simplejpeg
import torch
from torch import Tensor
from torchvision.io import ImageReadMode, decode_jpeg

from lightning_fastload.core.errors import BackendUnavailableError
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.batch_decoder import BatchDecoder
from lightning_fastload.image.backends.packer import Packer, is_jpeg, ppm_pixels
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.backends.base import TUNED
from lightning_fastload.vision.backends.packed import BatchRefusedError, Packed
from lightning_fastload.vision.kernels.torch.resize import crop_batch
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask


class TorchGpuBackend(ImageBackend):
    name = "torch-gpu"
    needs_gpu = True
    runs_on_any_device = True

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_transform(self.name)
        task.refuse_tiled_cache(self.name)

    @classmethod
    def own_places(cls, task: VisionTask, steps: Steps, device: torch.device) -> list[str]:
        return [TUNED if task.has_long_heads else f"decoder on {device.type}, torch"] * steps.head

    def start(self) -> None:
        decoder = _Decoder(self.task.views, self.settings.device)
        self.read_then_decode(self.name, Packer(self.task), BatchDecoder(self.name, self.task, decoder.decode))


class _Decoder:
    """It must be made while the loader's stream is the current one."""

    def __init__(self, views: tuple[Steps, ...], device: torch.device) -> None:
        self._views, self._device = views, device
        # nvJPEG writes on a private stream that waits for no other. Allocating its output on a stream that never runs
        # a kernel keeps it from overwriting freed memory which a queued kernel has yet to read.
        self._streams = (
            (torch.cuda.current_stream(device), torch.cuda.Stream(device)) if device.type == "cuda" else None
        )
        self._warm_up()

    def decode(self, packed: Packed, batch_size: int) -> list[Tensor]:
        try:
            return self._execute(packed)
        except RuntimeError as error:
            raise BatchRefusedError(error) from error

    def _execute(self, packed: Packed) -> list[Tensor]:
        if self._streams is None:
            return self._crop(packed, self._decode_jpegs(packed.files()))
        own, idle = self._streams
        with torch.cuda.stream(idle):
            decoded = self._decode_jpegs(packed.files())
            written = idle.record_event()
        with torch.cuda.stream(own):
            own.wait_event(written)
            done = torch.cuda.Event(blocking=True)
            try:
                return self._crop(packed, decoded)
            finally:
                done.record()
                done.synchronize()  # Only this thread waits. After it, `decoded` and the files' buffer may be reused.

    def _decode_jpegs(self, files: list[np.ndarray]) -> list[Tensor]:
        jpegs = [torch.from_numpy(file) for file in files if is_jpeg(file)]
        return decode_jpeg(jpegs, ImageReadMode.RGB, self._device) if jpegs else []

    def _crop(self, packed: Packed, decoded: list[Tensor]) -> list[Tensor]:
        jpegs, images = iter(decoded), []
        for file in packed.files():
            if is_jpeg(file):
                images.append(next(jpegs))
            else:
                images.append(torch.from_numpy(ppm_pixels(file)).to(self._device, non_blocking=True).permute(2, 0, 1))
        views = zip(packed.geometry.T, self._views, strict=True)
        return [crop_batch(images, geometry, steps.first.padding) for geometry, steps in views]

    def _warm_up(self) -> None:
        """Creating nvJPEG's handles belongs to set-up, and a build without it must fail here, not file by file."""
        tiny = np.frombuffer(bytearray(simplejpeg.encode_jpeg(np.zeros((16, 16, 3), np.uint8))), np.uint8)
        try:
            self._decode_jpegs([tiny])
        except RuntimeError as error:
            raise BackendUnavailableError(
                f"Backend 'torch-gpu' needs a torchvision that decodes JPEG on {self._device}, and this "
                f"one fails: {error}. `fastload doctor` says more; backend 'cpu' needs none."
            ) from error
