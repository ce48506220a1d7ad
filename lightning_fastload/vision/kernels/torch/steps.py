"""The kernel of each step for a whole batch of tensors, on any device. Every step that can follow a head has one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning_fastload.vision.geometry import as_table
from lightning_fastload.vision.kernels.arrays import erase, mixed_part
from lightning_fastload.vision.kernels.torch.ops import apply_ops
from lightning_fastload.vision.kernels.torch.resize import crop_batch, gather_batch, unscaled_sources
from lightning_fastload.vision.steps.base import Step
from lightning_fastload.vision.steps.conversions import Cast, ChannelsFirst, Normalise, OneChannel
from lightning_fastload.vision.steps.erasing import Erase, fills
from lightning_fastload.vision.steps.framing import Extend, Framing, Reframe
from lightning_fastload.vision.steps.mixing import Mix, Mixture
from lightning_fastload.vision.steps.ops import Ops, PixelOps
from lightning_fastload.vision.steps.sequence import Steps

Kernel = Callable[[Tensor, Any], Tensor]
"""From a batch, which it may overwrite, and the step's draws to the batch. All frames of a clip get the same."""


def _reframe(step: Reframe, steps: Steps, device: torch.device) -> Kernel:
    def kernel(pixels: Tensor, framing: Framing) -> Tensor:
        geometry = as_table(framing.geometries)
        if not step.scales:
            columns, rows = unscaled_sources(geometry)
            return gather_batch(pixels, columns, rows, step.padding)
        frames = pixels.flatten(0, -4).movedim(-1, 1)
        result = crop_batch(list(frames), geometry.repeat(len(frames) // len(pixels)), step.padding)
        return result.unflatten(0, pixels.shape[:-3])

    return kernel


def _extend(step: Extend, steps: Steps, device: torch.device) -> Kernel:
    def kernel(pixels: Tensor, framing: Framing) -> Tensor:
        columns, rows = step.sources(framing, slice(None))
        return gather_batch(pixels, columns, rows)

    return kernel


def _pixel_ops(pixels: Tensor, ops: Ops) -> Tensor:
    frames = pixels.flatten(0, -4)
    apply_ops(frames, ops.repeat(len(frames) // len(pixels), axis=0))
    return frames.unflatten(0, pixels.shape[:-3])


def _normalise(step: Normalise, steps: Steps, device: torch.device) -> Kernel:
    scale, shift = torch.from_numpy(step.scale_and_shift()).to(device)

    def kernel(pixels: Tensor, _: None) -> Tensor:
        channels = -1 if steps.channels_last else 1
        result = pixels.new_empty(pixels.movedim(-1, channels).shape, dtype=torch.float32).movedim(channels, -1)
        return torch.addcmul(shift, pixels, scale, out=result)

    return kernel


def _erase(step: Erase, steps: Steps, device: torch.device) -> Kernel:
    table = torch.from_numpy(fills(step, steps.shape)).to(device)
    return lambda pixels, erasures: erase(pixels, step, erasures, table)


def _partners(batch: Tensor, mixture: Mixture) -> Tensor:
    return batch.roll(1, 0) if mixture.rolled else batch.flip(0)


def _mix(pixels: Tensor, mixture: Mixture) -> Tensor:
    part = mixed_part(pixels, mixture)
    if mixture.box is not None:
        part.copy_(_partners(part, mixture))
    elif mixture.kept < 1:
        part.lerp_(_partners(part, mixture), 1 - mixture.kept)
    return pixels


def _mix_targets(targets: Tensor, mixture: Mixture, classes: int) -> Tensor:
    if targets.ndim == 1:
        targets = targets.new_zeros(len(targets), classes, dtype=torch.float32).scatter_(1, targets[:, None], 1.0)
    return targets.lerp(_partners(targets, mixture), 1 - mixture.kept)


def _cast(step: Cast, steps: Steps, device: torch.device) -> Kernel:
    return lambda pixels, _: pixels.to(getattr(torch, step.dtype))


def _channels_first(step: ChannelsFirst, steps: Steps, device: torch.device) -> Kernel:
    if steps.channels_last:
        return lambda pixels, _: pixels.contiguous().movedim(-1, 1)
    return lambda pixels, _: pixels.movedim(-1, 1).contiguous()


KERNELS: dict[type[Step], Callable[[Any, Steps, torch.device], Kernel]] = {
    Reframe: _reframe,
    Extend: _extend,
    PixelOps: lambda *_: _pixel_ops,
    Normalise: _normalise,
    Erase: _erase,
    Mix: lambda *_: _mix,
    Cast: _cast,
    ChannelsFirst: _channels_first,
    OneChannel: lambda *_: lambda pixels, _: pixels[:, :1].contiguous(),
}
"""Each makes a step's kernel once, and moves its constants to the device."""

TARGET_KERNELS: dict[type[Step], Callable[[Tensor, Any, int], Tensor]] = {Mix: _mix_targets}
"""For the steps that change targets: from those, the draws and the number of classes to the new ones."""
