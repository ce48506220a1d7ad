"""The steps that a backend has left of one view, run where the batch has arrived."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.runtime.device.upload import Upload
from lightning_fastload.vision.kernels.torch.resize import crop_batch
from lightning_fastload.vision.kernels.torch.steps import KERNELS, TARGET_KERNELS, Kernel
from lightning_fastload.vision.kernels.triton.ending import covered, ending_of
from lightning_fastload.vision.kernels.triton.support import obstacle
from lightning_fastload.vision.steps.framing import Reframe
from lightning_fastload.vision.steps.ops import PixelOps
from lightning_fastload.vision.steps.sequence import Steps

Call = Callable[[Tensor], Tensor]


def kernels_of(steps: Steps, device: torch.device) -> list[str]:
    """Whose kernel the finisher has for each step."""
    if reason := obstacle(device):
        return [f"torch ({reason})" if device.type == "cuda" else "torch"] * len(steps)
    return ["Triton" if is_covered else "torch" for is_covered in covered(steps)]


def joined(parts: Sequence[Any]) -> Any:
    """One view of a batch that was decoded in parts."""
    if isinstance(parts[0], list):
        return [sample for part in parts for sample in part]
    return torch.cat(list(parts)) if len(parts) > 1 else parts[0]


class Finisher:
    """Its methods add draws to an `Upload`, and return what to call once that is sent.

    Args:
        frames: Of a clip.
    """

    def __init__(self, steps: Steps, classes: int, device: torch.device, frames: int = 1) -> None:
        self._steps, self._classes, self._device, self._frames = steps, classes, device, frames
        self._kernels: dict[int, Kernel] = {}
        self._ending, self._covered = ending_of(steps), covered(steps)
        self._launches: Any = None
        self._finishing: Any = None
        if any(self._covered) and obstacle(device) is None:
            from lightning_fastload.vision.kernels.triton import steps as launches

            self._launches = launches

    def cropping(self, upload: Upload, images: Sequence[Tensor], geometry: np.ndarray) -> Callable[[], Any]:
        """The first geometry, for (3, h, w) images of any sizes on the device."""
        if self._steps.ragged:
            crops = [self._cropping(upload, [image], geometry[[row]]) for row, image in enumerate(images)]
            return lambda: [crop() for crop in crops]
        return self._cropping(upload, images, geometry)

    def _cropping(self, upload: Upload, images: Sequence[Tensor], geometry: np.ndarray) -> Callable[[], Tensor]:
        crop = partial(crop_batch, list(images), geometry, self._steps.first.padding)
        return crop if self._launches is None else self._launches.cropping(upload, *crop.args)

    def finishing(self, upload: Upload, draws: list[Any], done: int, samples: int) -> Call:
        """For a batch that has had `done` steps, among them the head."""
        calls, at = [], done
        while at < len(self._steps):
            step, fused = self._steps.steps[at], self._launches is not None and self._covered[at]
            if fused and self._ending is not None and at == self._ending.places.start:
                self._finishing = self._finishing or self._launches.Finishing(self._ending, self._steps, self._device)
                calls.append(self._finishing.prepared(upload, draws, samples))
                at = self._ending.places.stop
                continue
            if fused and isinstance(step, Reframe):
                calls.append(self._launches.reframing(upload, step, draws[at], self._frames))
            elif fused and isinstance(step, PixelOps):
                calls.append(self._launches.applying(upload, draws[at]))
            else:
                calls.append(partial(self._in_torch, at, draws[at]))
            at += 1
        return lambda pixels: reduce(lambda pixels, call: call(pixels), calls, pixels)

    def finishing_each(self, upload: Upload, own_draws: list[list[Any]], done: int, samples: int) -> Callable:
        """For a ragged batch, whose samples come with their own draws unless they have had the head."""
        calls = [
            self.finishing(upload, [*draws, *[None] * len(self._steps)], done, 1)
            for draws in own_draws or [[]] * samples
        ]
        return lambda images: [call(image) for call, image in zip(calls, images, strict=True)]

    def targets(self, targets: Tensor, draws: list[Any]) -> Tensor:
        """No backend touches targets, so they get all steps."""
        for step, drawn in zip(self._steps.steps, draws, strict=True):
            if type(step) in TARGET_KERNELS:
                targets = TARGET_KERNELS[type(step)](targets, drawn, self._classes)
        return targets

    def _in_torch(self, at: int, drawn: Any, pixels: Tensor) -> Tensor:
        if at not in self._kernels:
            step = self._steps.steps[at]
            self._kernels[at] = KERNELS[type(step)](step, self._steps, self._device)
        return self._kernels[at](pixels, drawn)
