"""The end of every image backend's work: what is left of the recipe, on the device, and the batch object."""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.image.batch import ImageBatch
from lightning_fastload.image.draws import Mix
from lightning_fastload.image.erase_mix import erase, mix_tensors, noise_table
from lightning_fastload.image.read import Reading
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.vision.draws.ops import Ops
from lightning_fastload.vision.kernels.torch.ops import apply_ops


class _Payload(NamedTuple):
    images: Any
    targets: Tensor
    ids: Tensor
    reading: Reading


class ImageBackend(Backend[ImageTask]):
    """Subclasses yield `self.produced(...)` with (N, H, W, 3) pixels: uint8, or float32 if normalised already."""

    applies_ops = False
    """Whether the pixels have had their RandAugment or colour jitter."""
    erases_and_mixes = False
    _warned = False

    def produced(self, images: Any, reading: Reading, *spans: Span) -> Produced:
        ids = np.array(reading.ids, np.int64)
        targets = torch.from_numpy(np.asarray(self.task.split.targets[ids]))
        images = torch.from_numpy(images) if isinstance(images, np.ndarray) else images
        payload = _Payload(images, targets, torch.from_numpy(ids), reading)
        return Produced(payload, len(ids), list(spans), reading.skipped)

    def finish(self, payload: _Payload, planned: PlannedBatch) -> ImageBatch:
        images, targets, ids, reading = payload
        if reading.warning is not None and not self._warned:
            self._warned = True
            warnings.warn(reading.warning, FastloadWarning, stacklevel=2)
        if self.task.transform is None:
            images = self._finish_images(images, reading)
        if reading.draws.mix is not None:
            targets = self._mix_targets(targets, reading.draws.mix)
        batch = ImageBatch(images, targets, ids)
        batch.paths = reading.paths
        return batch

    def _finish_images(self, pixels: Tensor, reading: Reading) -> Tensor:
        """Takes (N, H, W, 3) images, or (N, T, H, W, 3) clips whose frames all get their sample's draws."""
        recipe, draws, are_clips = self.task.recipe, reading.draws, pixels.ndim == 5
        channels_last = torch.channels_last_3d if are_clips else torch.channels_last
        layout = channels_last if recipe.channels_last else torch.contiguous_format
        if draws.ops is not None and not self.applies_ops:
            ops = Ops._make(each.repeat(pixels.shape[1], axis=0) for each in draws.ops) if are_clips else draws.ops
            apply_ops(pixels.view(-1, *pixels.shape[-3:]), ops, recipe.mean_colour)
        images = pixels.movedim(-1, 1)
        if recipe.dtype != "uint8" and images.dtype == torch.uint8:
            scale, shift = (each[..., None] if are_clips else each for each in self._normalisation)
            normalised = torch.empty_like(images, dtype=torch.float32, memory_format=layout)
            images = torch.addcmul(shift, images, scale, out=normalised)
        if not self.erases_and_mixes:
            if draws.erasures:
                for frames in images.unbind(2) if are_clips else (images,):
                    erase(frames, draws.erasures, recipe.re_mode, self._noise)
            if draws.mix is not None:
                mix_tensors(images, draws.mix)
        dtype = getattr(torch, recipe.dtype)
        return (images if images.dtype == dtype else images.to(dtype)).contiguous(memory_format=layout)

    def _mix_targets(self, targets: Tensor, mix: Mix) -> Tensor:
        if targets.ndim == 1:
            one_hot = torch.zeros(len(targets), self.task.num_classes, dtype=torch.float32, device=targets.device)
            targets = one_hot.scatter_(1, targets[:, None], 1.0)
        return targets.lerp(targets.flip(0), 1 - mix.kept)

    @cached_property
    def _normalisation(self) -> tuple[Tensor, Tensor]:
        mean, std = np.array(self.task.recipe.mean), np.array(self.task.recipe.std)
        both = torch.tensor(np.stack([1 / (255 * std), -mean / std]), dtype=torch.float32, device=self.settings.device)
        return both[0].view(3, 1, 1), both[1].view(3, 1, 1)

    @cached_property
    def _noise(self) -> Tensor:
        return torch.from_numpy(noise_table(self.task.recipe.shape)).to(self.settings.device)
