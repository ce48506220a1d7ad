"""Decoding with nvJPEG, and the whole recipe on the GPU, with nothing but torch and torchvision."""

import numpy as np
import simplejpeg
import torch
from torch import Tensor
from torchvision.io import ImageReadMode, decode_jpeg

from lightning_fastload.core.errors import BackendUnavailableError
from lightning_fastload.image.backends.packed import PackedBackend
from lightning_fastload.image.backends.packer import Packed, is_jpeg
from lightning_fastload.vision.kernels.torch.resize import crop_batch


class TorchGpuBackend(PackedBackend):
    name = "torch-gpu"
    needs_gpu = True
    runs_on_any_device = True

    def start(self) -> None:
        super().start()
        device = self.settings.device
        # nvJPEG writes on a private stream that waits for no other. Allocating its output on a stream that never runs
        # a kernel keeps it from overwriting freed memory which a queued kernel has yet to read.
        self._streams = (
            (torch.cuda.current_stream(device), torch.cuda.Stream(device)) if device.type == "cuda" else None
        )
        self._warm_up()

    def _execute(self, packed: Packed, batch_size: int) -> Tensor:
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
        return decode_jpeg(jpegs, ImageReadMode.RGB, self.settings.device) if jpegs else []

    def _crop(self, packed: Packed, decoded: list[Tensor]) -> Tensor:
        jpegs, images = iter(decoded), []
        for file, (width, height) in zip(packed.files(), packed.sizes(), strict=True):
            if is_jpeg(file):
                images.append(next(jpegs))
            else:
                pixels = torch.from_numpy(file[-3 * width * height :]).to(self.settings.device, non_blocking=True)
                images.append(pixels.view(height, width, 3).permute(2, 0, 1))
        return crop_batch(images, packed.crops, self.task.recipe)

    def _warm_up(self) -> None:
        """Creating nvJPEG's handles belongs to set-up, and a build without it must fail here, not file by file."""
        tiny = np.frombuffer(bytearray(simplejpeg.encode_jpeg(np.zeros((16, 16, 3), np.uint8))), np.uint8)
        try:
            self._decode_jpegs([tiny])
        except RuntimeError as error:
            raise BackendUnavailableError(
                f"Backend {self.name!r} needs a torchvision that decodes JPEG on {self.settings.device}, and this "
                f"one fails: {error}. `fastload doctor` says more; backend 'cpu' needs none."
            ) from error
