"""The kernel of each step for a whole batch of tensors, on any device. Every step that is not geometric has one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning_fastload.vision.kernels.arrays import erase, mixed_part
from lightning_fastload.vision.kernels.torch.ops import apply_ops
from lightning_fastload.vision.steps.base import Step, Steps
from lightning_fastload.vision.steps.conversions import Cast, ChannelsFirst, Normalise
from lightning_fastload.vision.steps.erasing import Erase, noise_table
from lightning_fastload.vision.steps.mixing import Mix, Mixture
from lightning_fastload.vision.steps.ops import Ops
from lightning_fastload.vision.steps.policies import PixelOps

Kernel = Callable[[Tensor, Any], Tensor]
"""From a batch, which it may overwrite, and the step's draws to the batch. All frames of a clip get the same."""


def _pixel_ops(step: PixelOps, steps: Steps, device: torch.device) -> Kernel:
    def kernel(pixels: Tensor, ops: Ops) -> Tensor:
        frames = pixels.view(-1, *pixels.shape[-3:])
        apply_ops(frames, Ops._make(each.repeat(len(frames) // len(pixels), axis=0) for each in ops), step.fill)
        return pixels

    return kernel


def _normalise(step: Normalise, steps: Steps, device: torch.device) -> Kernel:
    scale, shift = torch.from_numpy(step.scale_and_shift()).to(device)

    def kernel(pixels: Tensor, _: None) -> Tensor:
        channels = -1 if steps.channels_last else 1
        result = pixels.new_empty(pixels.movedim(-1, channels).shape, dtype=torch.float32).movedim(channels, -1)
        return torch.addcmul(shift, pixels, scale, out=result)

    return kernel


def _erase(step: Erase, steps: Steps, device: torch.device) -> Kernel:
    noise = torch.from_numpy(noise_table(steps.shape)).to(device)
    return lambda pixels, erasures: erase(pixels, step, erasures, noise)


def _mix(pixels: Tensor, mixture: Mixture) -> Tensor:
    part = mixed_part(pixels, mixture)
    if mixture.box is None:
        part.lerp_(part.flip(0), 1 - mixture.kept)
    else:
        part.copy_(part.flip(0))
    return pixels


def _mix_targets(targets: Tensor, mixture: Mixture, classes: int) -> Tensor:
    if targets.ndim == 1:
        targets = targets.new_zeros(len(targets), classes, dtype=torch.float32).scatter_(1, targets[:, None], 1.0)
    return targets.lerp(targets.flip(0), 1 - mixture.kept)


def _cast(step: Cast, steps: Steps, device: torch.device) -> Kernel:
    return lambda pixels, _: pixels.to(getattr(torch, step.dtype))


def _channels_first(step: ChannelsFirst, steps: Steps, device: torch.device) -> Kernel:
    if steps.channels_last:
        return lambda pixels, _: pixels.contiguous().movedim(-1, 1)
    return lambda pixels, _: pixels.movedim(-1, 1).contiguous()


KERNELS: dict[type[Step], Callable[[Any, Steps, torch.device], Kernel]] = {
    PixelOps: _pixel_ops,
    Normalise: _normalise,
    Erase: _erase,
    Mix: lambda *_: _mix,
    Cast: _cast,
    ChannelsFirst: _channels_first,
}
"""Each makes a step's kernel once, and moves its constants to the device."""

TARGET_KERNELS: dict[type[Step], Callable[[Tensor, Any, int], Tensor]] = {Mix: _mix_targets}
"""For the steps that change targets: from those, the draws and the number of classes to the new ones."""
