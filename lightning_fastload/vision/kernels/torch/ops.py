"""The pixel operations on a whole (N, H, W, 3) uint8 batch, on any device. They round as Pillow does.

Which sample gets which op is known on the host, so nothing here waits for the device.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.vision.steps.ops import WARPS, Op, Ops, warp_matrix

# Bounds the float and index tensors that an op makes on its way.
_MOST_PIXELS_AT_ONCE = 1 << 22


def apply_ops(images: Tensor, ops: Ops, fill: tuple[int, ...]) -> None:
    """Apply each sample's ops in place."""
    _, height, width, _ = images.shape
    most = max(1, _MOST_PIXELS_AT_ONCE // (height * width))

    def on_device(values: object, dtype: torch.dtype) -> Tensor:
        return torch.tensor(values, dtype=dtype).to(images.device, non_blocking=True)

    for codes, amounts, bicubic in zip(ops.codes.T, ops.amounts.T, ops.bicubic.T, strict=True):
        # All warps differ only in their matrix, so they form one group per filter.
        groups = np.where(np.isin(codes, WARPS), -1 - bicubic, codes)
        for group in np.unique(groups[codes != Op.NONE]).tolist():
            members = np.flatnonzero(groups == group)
            for start in range(0, len(members), most):
                rows = members[start : start + most]
                index = on_device(rows, torch.int64)
                if group < 0:
                    matrices = [warp_matrix(codes[row], amounts[row], width, height) for row in rows]
                    colour = on_device(fill, torch.uint8)
                    images[index] = _warp(images[index], on_device(matrices, torch.float32), group == -2, colour)
                else:
                    amount = on_device(amounts[rows], torch.float32).view(-1, 1, 1, 1)
                    images[index] = _OPS[group](images[index], amount)


def _truncate(values: Tensor) -> Tensor:
    return values.clamp_(0, 255).to(torch.uint8)


def _blend(base: Tensor, images: Tensor, factor: Tensor) -> Tensor:
    return _truncate(base + factor * (images - base))


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.int().split(1, dim=3)
    return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16


def _contrast(images: Tensor, factor: Tensor) -> Tensor:
    pixels = images.shape[1] * images.shape[2]
    mean = (2 * _grey(images).sum(dim=(1, 2), keepdim=True) + pixels) // (2 * pixels)
    return _blend(mean.float(), images, factor)


def _sharpen(images: Tensor, factor: Tensor) -> Tensor:
    smooth = images.float()
    columns = smooth[:, :-2] + smooth[:, 1:-1] + smooth[:, 2:]
    total = columns[:, :, :-2] + columns[:, :, 1:-1] + columns[:, :, 2:] + 4 * smooth[:, 1:-1, 1:-1]
    smooth[:, 1:-1, 1:-1] = (total / 13).round_()
    return _blend(smooth, images, factor)


def _autocontrast(images: Tensor, _: Tensor) -> Tensor:
    low, high = images.amin(dim=(1, 2), keepdim=True).int(), images.amax(dim=(1, 2), keepdim=True).int()
    stretched = (images - low) * 255 // (high - low).clamp(min=1)
    return torch.where(high > low, stretched.to(torch.uint8), images)


def _equalize(images: Tensor, _: Tensor) -> Tensor:
    levels = images.flatten(1, 2).long()
    counts = levels.new_zeros(len(images), 256, 3).scatter_add_(1, levels, levels.new_ones(1).expand_as(levels))
    brightest = counts.gather(1, levels.amax(dim=1, keepdim=True))
    step = (levels.shape[1] - brightest) // 255
    table = ((counts.cumsum(1) - counts + step // 2) // step.clamp(min=1)).clamp_(max=255).to(torch.uint8)
    return torch.where(step[:, None] > 0, table.gather(1, levels).view_as(images), images)


def _posterize(images: Tensor, bits: Tensor) -> Tensor:
    return images & (0xFF00 >> bits.clamp(0, 8).int() & 0xFF).to(torch.uint8)


def _shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """By way of 8-bit HSV, as Pillow goes."""
    red, green, blue = images.float().split(1, dim=3)
    value = images.amax(dim=3, keepdim=True).float()
    spread = value - images.amin(dim=3, keepdim=True)
    sixths = torch.where(
        red == value, green - blue, torch.where(green == value, 2 * spread + blue - red, 4 * spread + red - green)
    )
    hue = (sixths + 6 * spread * (sixths < 0)) * 255 // (6 * spread).clamp(min=1)
    hue = (hue + (turns * 255).trunc()) % 256 * (6 / 255)
    saturation = spread * 255 // value.clamp(min=1) / 255
    sector = torch.cat([hue + 5, hue + 3, hue + 1], dim=3) % 6
    return _truncate((value * (1 - saturation * torch.minimum(sector, 4 - sector).clamp(0, 1))).round_())


def _warp(images: Tensor, matrices: Tensor, bicubic: bool, fill: Tensor) -> Tensor:
    count, height, width, _ = images.shape
    a, b, c, d, e, f = matrices.T.reshape(6, count, 1, 1)
    x = torch.arange(width, dtype=torch.float32, device=images.device) + 0.5
    y = torch.arange(height, dtype=torch.float32, device=images.device)[:, None] + 0.5
    across, down = a * x + b * y + c, d * x + e * y + f
    inside = (across >= 0) & (across < width) & (down >= 0) & (down < height)
    # By hand, because grid_sample's cubic is not the one that Pillow warps with.
    interpolate, taps = (_cubic, range(-1, 3)) if bicubic else (_linear, range(2))
    column, row = (across - 0.5).floor(), (down - 0.5).floor()
    dx, dy = (across - 0.5 - column)[..., None], (down - 0.5 - row)[..., None]
    columns = [(column.long() + tap).clamp_(0, width - 1) for tap in taps]
    first_row = torch.arange(count, device=images.device).view(-1, 1, 1) * height
    starts = (((row.long() + tap).clamp_(0, height - 1) + first_row) * width for tap in taps)
    flat = images.reshape(-1, 3)
    lines = [interpolate(dx, *(flat[start + each].float() for each in columns)) for start in starts]
    return torch.where(inside[..., None], _truncate(interpolate(dy, *lines)), fill)


def _linear(t: Tensor, *values: Tensor) -> Tensor:
    return values[0] + t * (values[1] - values[0])


def _cubic(t: Tensor, *values: Tensor) -> Tensor:
    v0, v1, v2, v3 = values
    outer = (v1 - v0) + (v3 - v2)
    return v1 + t * ((v2 - v0) + t * ((v0 - v1) - outer + t * outer))


_OPS: dict[int, Callable[[Tensor, Tensor], Tensor]] = {
    Op.AUTOCONTRAST: _autocontrast,
    Op.EQUALIZE: _equalize,
    Op.INVERT: lambda images, _: 255 - images,
    Op.POSTERIZE: _posterize,
    Op.SOLARIZE: lambda images, limit: torch.where(images < limit, images, 255 - images),
    Op.SOLARIZE_ADD: lambda images, add: torch.where(images < 128, _truncate(images + add), images),
    Op.SATURATION: lambda images, factor: _blend(_grey(images).float(), images, factor),
    Op.CONTRAST: _contrast,
    Op.BRIGHTNESS: lambda images, factor: _truncate(images * factor),
    Op.SHARPNESS: _sharpen,
    Op.HUE: _shift_hue,
}
