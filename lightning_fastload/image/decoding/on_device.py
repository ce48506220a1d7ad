"""Decoding whole JPEGs to (3, h, w) tensors, as they are stored: `torch-gpu`'s decoders.

They must be made and called with the same stream as the current one, on which their results are ready. They raise
`RuntimeError` if they fail on any file.
"""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import simplejpeg
import torch
from torch import Tensor

from lightning_fastload.core.errors import BackendUnavailableError, FastloadWarning
from lightning_fastload.runtime.device.streams import current_stream, on_stream

Decoder = Callable[[list[np.ndarray]], list[Tensor]]

_FILL_SWITCH = threading.Lock()


def open_decoder(device: torch.device, threads: int) -> Decoder:
    """The best that works. Creating nvJPEG's handles belongs to set-up, so each is tried on a small file."""
    if device.type != "cuda":
        return _on_host
    try:
        return _tried(ImageCodec(device.index, threads, torch.cuda.current_stream(device).cuda_stream))
    except (ImportError, OSError, RuntimeError) as error:
        lack = "is not installed" if isinstance(error, ModuleNotFoundError) else f"fails here ({error})"
    advice = f"nvImageCodec {lack}. Run `{install_command(torch.version.cuda)}`"
    try:
        decoder = _tried(Torchvision(device))
    except (ImportError, RuntimeError) as error:
        raise BackendUnavailableError(
            f"Backend 'torch-gpu' has no JPEG decoder for {device}: torchvision's fails ({error}), and {advice}. "
            "Backend 'cpu' needs none."
        ) from error
    warnings.warn(
        "Backend 'torch-gpu' decodes with torchvision, which repeats chroma instead of interpolating it. Pixels are "
        f"then up to a mean of 0.9 grey levels off the other backends'. {advice}.",
        FastloadWarning,
        stacklevel=2,
    )
    return decoder


def install_command(cuda: str | None) -> str:
    return f'pip install "nvidia-nvimgcodec-cu{13 if (cuda or "").startswith("13") else 12}[nvjpeg]"'


class ImageCodec:
    """nvJPEG through nvImageCodec, which allocates, fills and frees its results in the order of our stream."""

    def __init__(self, device_id: int, threads: int, stream: int) -> None:
        from nvidia import nvimgcodec  # type: ignore[attr-defined, unused-ignore]

        # Its CPU decoders are left out, or a missing nvJPEG would only show as a slow run.
        kinds = nvimgcodec.BackendKind
        backends = [nvimgcodec.Backend(kind) for kind in (kinds.HW_GPU_ONLY, kinds.GPU_ONLY, kinds.HYBRID_CPU_GPU)]
        self._decoder = nvimgcodec.Decoder(device_id, max(1, threads), backends, ":fancy_upsampling=1")
        self._parameters = nvimgcodec.DecodeParams(apply_exif_orientation=False, color_spec=nvimgcodec.ColorSpec.SRGB)
        self._stream = stream

    def __call__(self, files: list[np.ndarray]) -> list[Tensor]:
        images = self._decoder.decode(files, params=self._parameters, cuda_stream=self._stream)
        if len(images) != len(files) or any(image is None for image in images):
            raise RuntimeError("nvImageCodec could not decode a file")
        return [torch.from_dlpack(image).permute(2, 0, 1) for image in images]


class Torchvision:
    """nvJPEG through a function that torchvision is removing."""

    def __init__(self, device: torch.device) -> None:
        from torchvision.io import ImageReadMode, decode_jpeg

        self._decode: Any = lambda files: decode_jpeg(files, ImageReadMode.RGB, device)
        self._own = current_stream(device)
        # It writes on a private stream that waits for no other. Allocating its output on a stream that never runs a
        # kernel keeps it from overwriting freed memory which a queued kernel has yet to read.
        self._idle = None if self._own is None else torch.cuda.Stream(device)

    def __call__(self, files: list[np.ndarray]) -> list[Tensor]:
        deterministic: Any = torch.utils.deterministic
        # In deterministic mode torch fills new memory with 255, by a kernel that nvJPEG does not wait for.
        with _FILL_SWITCH, on_stream(self._idle):
            fills, deterministic.fill_uninitialized_memory = deterministic.fill_uninitialized_memory, False
            try:
                images = self._decode(list(map(torch.from_numpy, files)))
            finally:
                deterministic.fill_uninitialized_memory = fills
        if self._own is not None and self._idle is not None:
            self._own.wait_stream(self._idle)
        return images


def _on_host(files: list[np.ndarray]) -> list[Tensor]:
    try:
        return [torch.from_numpy(simplejpeg.decode_jpeg(file.data)).permute(2, 0, 1) for file in files]
    except ValueError as error:
        raise RuntimeError(error) from error


def _tried(decoder: Decoder) -> Decoder:
    tiny = simplejpeg.encode_jpeg(np.zeros((64, 64, 3), np.uint8), colorsubsampling="420")
    decoder([np.frombuffer(bytearray(tiny), np.uint8)])[0].cpu()
    return decoder
