"""The pixel operations on a whole (N, H, W, 3) uint8 batch, on any device. They round as their `Dialect` does.

Which sample gets which op is known on the host, so nothing here waits for the device.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.vision.kernels.numba.filters import blur_weights
from lightning_fastload.vision.steps.base import Filter
from lightning_fastload.vision.steps.framing import within
from lightning_fastload.vision.steps.ops import WARPS, Dialect, Op, Ops

# Bounds the float and index tensors that an op makes on its way.
_MOST_PIXELS_AT_ONCE = 1 << 22


class _Group:
    """The ops of one kind that some samples get in one layer."""

    def __init__(self, ops: Ops, device: torch.device) -> None:
        self.ops, self._device = ops, device
        self.dialect = Dialect(ops["dialect"][0])
        self.bias = 0.5 * (self.dialect == Dialect.FLOATS)

    def send(self, values: np.ndarray, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.tensor(np.ascontiguousarray(values), dtype=dtype).to(self._device, non_blocking=True)

    def field(self, name: str, dtype: torch.dtype = torch.float32) -> Tensor:
        """Shaped to broadcast over images."""
        return self.send(self.ops[name], dtype).view(len(self.ops), 1, 1, -1)

    @property
    def amount(self) -> Tensor:
        return self.field("amount")


def apply_ops(images: Tensor, ops: Ops) -> None:
    """Apply each sample's ops in place."""
    _, height, width, _ = images.shape
    most = max(1, _MOST_PIXELS_AT_ONCE // (height * width))
    for layer in ops.T:
        codes = layer["code"]
        # All warps differ only in their matrix, so they form one group per filter.
        kinds = np.where(np.isin(codes, list(WARPS)), -1 - layer["filter"], codes)
        for kind in np.unique(kinds[codes != Op.NONE]).tolist():
            members = np.flatnonzero(kinds == kind)
            for start in range(0, len(members), most):
                rows = members[start : start + most]
                group = _Group(layer[rows], images.device)
                index = group.send(rows, torch.int64)
                images[index] = (_warp if kind < 0 else _OPS[kind])(images[index], group)


def _truncate(values: Tensor) -> Tensor:
    return values.clamp_(0, 255).to(torch.uint8)


def _blend(base: Tensor | float, images: Tensor, group: _Group) -> Tensor:
    return _truncate(base + group.bias + group.amount * (images.float() - base))


def _grey(images: Tensor, rounds: bool = True) -> Tensor:
    red, green, blue = images.int().split(1, dim=3)
    return (red * 19595 + green * 38470 + blue * 7471 + 0x8000 * rounds) >> 16


def _contrast(images: Tensor, group: _Group) -> Tensor:
    pixels = images.shape[1] * images.shape[2]
    mean = (2 * _grey(images).sum(dim=(1, 2), keepdim=True) + pixels) // (2 * pixels)
    return _blend(mean.float(), images, group)


def _sharpen(images: Tensor, group: _Group) -> Tensor:
    smooth = images.float()
    columns = smooth[:, :-2] + smooth[:, 1:-1] + smooth[:, 2:]
    total = columns[:, :, :-2] + columns[:, :, 1:-1] + columns[:, :, 2:] + 4 * smooth[:, 1:-1, 1:-1]
    smooth[:, 1:-1, 1:-1] = (total / 13).round_()
    return _blend(smooth, images, group)


def _autocontrast(images: Tensor, group: _Group) -> Tensor:
    low, high = images.amin(dim=(1, 2), keepdim=True).int(), images.amax(dim=(1, 2), keepdim=True).int()
    spread = (high - low).clamp(min=1)
    stretched = ((images - low) * 255 + (spread // 2 if group.bias else 0)) // spread
    return torch.where(high > low, stretched.to(torch.uint8), images)


def _equalize(images: Tensor, _: _Group) -> Tensor:
    levels = images.flatten(1, 2).long()
    counts = levels.new_zeros(len(images), 256, 3).scatter_add_(1, levels, levels.new_ones(1).expand_as(levels))
    brightest = counts.gather(1, levels.amax(dim=1, keepdim=True))
    step = (levels.shape[1] - brightest) // 255
    table = ((counts.cumsum(1) - counts + step // 2) // step.clamp(min=1)).clamp_(max=255).to(torch.uint8)
    return torch.where(step[:, None] > 0, table.gather(1, levels).view_as(images), images)


def _posterize(images: Tensor, group: _Group) -> Tensor:
    return images & (0xFF00 >> group.amount.clamp(0, 8).int() & 0xFF).to(torch.uint8)


def _shift_hue(images: Tensor, group: _Group) -> Tensor:
    red, green, blue = images.float().split(1, dim=3)
    value = images.amax(dim=3, keepdim=True).float()
    spread = value - images.amin(dim=3, keepdim=True)
    sixths = torch.where(
        red == value, green - blue, torch.where(green == value, 2 * spread + blue - red, 4 * spread + red - green)
    )
    if group.dialect == Dialect.PILLOW:  # By way of 8-bit HSV.
        hue = (sixths + 6 * spread * (sixths < 0)) * 255 // (6 * spread).clamp(min=1)
        hue = (hue + group.send(np.trunc(group.ops["amount"] * 255)).view(-1, 1, 1, 1)) % 256 * (6 / 255)
        spread = value * (spread * 255 // value.clamp(min=1)) / 255
    else:
        hue = sixths / spread.clamp(min=1) + 6 * group.amount
    sector = torch.cat([hue + 5, hue + 3, hue + 1], dim=3) % 6
    turned = value - spread * torch.minimum(sector, 4 - sector).clamp(0, 1)
    return _truncate(turned * (255.999 / 255) if group.dialect == Dialect.BYTES else turned + 0.5)


def _blur(images: Tensor, group: _Group) -> Tensor:
    boxes, blurred = group.ops["code"][0] == Op.BOX_BLUR, images
    for axis, reaches in zip((2, 1), group.ops["reach"].T.tolist(), strict=True):
        rows = [blur_weights(sigma, reach, boxes) for sigma, reach in zip(group.ops["amount"], reaches, strict=True)]
        margin, extent = max(map(len, rows)) // 2, images.shape[axis]
        weights = group.send(np.stack([np.pad(row, margin - len(row) // 2) for row in rows], axis=1))
        places = within(np.arange(-margin, extent + margin), extent, "edge" if boxes else "reflect")
        padded = blurred.index_select(axis, group.send(places, torch.int64)).float()
        blurred = padded.new_zeros(images.shape)
        for tap, weight in enumerate(weights):
            blurred.addcmul_(padded.narrow(axis, tap, extent), weight.view(-1, 1, 1, 1))
    return _truncate(blurred + 0.5)


def _blot(images: Tensor, group: _Group) -> Tensor:
    left, top, right, bottom = group.field("box", torch.int64).split(1, dim=3)
    x = torch.arange(images.shape[2], device=images.device).view(-1, 1)
    y = torch.arange(images.shape[1], device=images.device).view(-1, 1, 1)
    return torch.where(
        (x >= left) & (x < right) & (y >= top) & (y < bottom), group.field("colour", torch.uint8), images
    )


def _warp(images: Tensor, group: _Group) -> Tensor:
    (count, height, width, _), resampling = images.shape, group.ops["filter"][0]
    a, b, c, d, e, f, g, h = group.send(group.ops["matrix"].T).view(8, count, 1, 1)
    x = torch.arange(width, dtype=torch.float32, device=images.device) + 0.5
    y = torch.arange(height, dtype=torch.float32, device=images.device)[:, None] + 0.5
    across, down = a * x + (b * y + c), d * x + (e * y + f)
    if group.ops["matrix"][:, 6:].any():
        across, down = ((each / (g * x + h * y + 1)).nan_to_num_(-1, -1, -1) for each in (across, down))
    inside = (across >= 0) & (across < width) & (down >= 0) & (down < height)
    # By hand, because grid_sample's cubic is not the one that Pillow warps with.
    interpolate, taps, lead = _FILTERS[resampling]
    column, row = (across - lead).floor(), (down - lead).floor()
    dx, dy = (across - lead - column)[..., None], (down - lead - row)[..., None]
    columns = [(column.long() + tap).clamp_(0, width - 1) for tap in taps]
    first_row = torch.arange(count, device=images.device).view(-1, 1, 1) * height
    starts = (((row.long() + tap).clamp_(0, height - 1) + first_row) * width for tap in taps)
    flat = images.reshape(-1, 3)
    lines = [interpolate(dx, *(flat[start + each].float() for each in columns)) for start in starts]
    warped, fill = interpolate(dy, *lines), group.field("colour")
    if group.dialect == Dialect.PILLOW or resampling == Filter.NEAREST:
        return _truncate(torch.where(inside[..., None], warped, fill))
    from_side, from_end = (
        torch.minimum(at, end - at).add_(0.5).clamp_(0, 1) for at, end in ((across, width), (down, height))
    )
    cover = (from_side * from_end)[..., None]
    return _truncate(fill + 0.5 + (warped * cover - fill) * cover)


def _linear(t: Tensor, *values: Tensor) -> Tensor:
    return values[0] + t * (values[1] - values[0])


def _cubic(t: Tensor, *values: Tensor) -> Tensor:
    v0, v1, v2, v3 = values
    outer = (v1 - v0) + (v3 - v2)
    return v1 + t * ((v2 - v0) + t * ((v0 - v1) - outer + t * outer))


_FILTERS: dict[int, tuple[Callable[..., Tensor], range, float]] = {
    Filter.NEAREST: (lambda _, value: value, range(1), 0.0),
    Filter.BILINEAR: (_linear, range(2), 0.5),
    Filter.BICUBIC: (_cubic, range(-1, 3), 0.5),
}

_OPS: dict[int, Callable[[Tensor, _Group], Tensor]] = {
    Op.AUTOCONTRAST: _autocontrast,
    Op.EQUALIZE: _equalize,
    Op.INVERT: lambda images, _: 255 - images,
    Op.POSTERIZE: _posterize,
    Op.SOLARIZE: lambda images, group: torch.where(images < group.amount, images, 255 - images),
    Op.SOLARIZE_ADD: lambda images, group: torch.where(images < 128, _truncate(images + group.amount), images),
    Op.SATURATION: lambda images, group: _blend(_grey(images, group.dialect != Dialect.BYTES).float(), images, group),
    Op.CONTRAST: _contrast,
    Op.BRIGHTNESS: lambda images, group: _blend(0.0, images, group),
    Op.SHARPNESS: _sharpen,
    Op.HUE: _shift_hue,
    Op.BLUR: _blur,
    Op.BOX_BLUR: _blur,
    Op.BLOT: _blot,
    Op.PERMUTE: lambda images, group: images.gather(3, group.field("colour", torch.int64).expand_as(images)),
}
