"""Crop, Pillow's antialiased resize, flip and padding for a batch of images of many sizes, on any device.

All of it is linear along each axis, so two batched matrix products do it, instead of several kernels per image.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_fastload.vision.steps.base import Steps

# Bounds the float copy of the windows, which are padded to the largest of their group.
_MOST_PIXELS_AT_ONCE = 1 << 24


class _Axis(NamedTuple):
    """What happens along an upright axis. All of it reaches the device as one table, in this order."""

    start: Any
    end: Any
    length: Any
    flipped: Any
    offset: Any
    extent: Any
    bicubic: Any


def crop_batch(images: list[Tensor], geometry: np.ndarray, steps: Steps) -> Tensor:
    """(N, H, W, 3) uint8 from (3, h, w) images and a table of their geometries."""
    device, (height, width), transposed = images[0].device, steps.shape, geometry["transpose"]
    windows = []
    for image, (left, top, right, bottom), turned in zip(images, geometry["window"].tolist(), transposed, strict=True):
        windows.append(image[:, top:bottom, left:right].mT if turned else image[:, top:bottom, left:right])
    extents = np.array([window.shape[:0:-1] for window in windows], np.float32)

    def upright(pairs: np.ndarray) -> np.ndarray:
        return np.where(transposed[:, None], pairs[:, ::-1], pairs)

    axes = _Axis(
        start=upright(geometry["region"][:, :2]),
        end=upright(geometry["region"][:, 2:]),
        length=upright(geometry["size"]),
        flipped=upright(geometry["flips"]),
        offset=geometry["offset"],
        extent=extents,
        bicubic=geometry["bicubic"][:, None].repeat(2, axis=1),
    )
    table = np.stack(axes, axis=1, dtype=np.float32)
    colour = torch.tensor(steps.padding or (0, 0, 0), dtype=torch.uint8).to(device, non_blocking=True)
    result = torch.empty((len(images), height, width, 3), dtype=torch.uint8, device=device)
    for rows in _groups(extents):
        widest, tallest = extents[rows].max(axis=0).astype(int).tolist()
        padded = torch.zeros((len(rows), 3, tallest, widest), dtype=torch.float32, device=device)
        for target, row in zip(padded, rows, strict=True):
            target[:, : windows[row].shape[1], : windows[row].shape[2]].copy_(windows[row])
        along_x, along_y = torch.from_numpy(table[rows]).to(device, non_blocking=True).unbind(2)
        (across, x_inside), (down, y_inside) = _weights(along_x, width, widest), _weights(along_y, height, tallest)
        narrow = _to_levels(padded.flatten(1, 2) @ across.mT).view(len(rows), 3, tallest, width)
        resized = _to_levels(down @ narrow.permute(0, 2, 3, 1).flatten(2)).view(len(rows), height, width, 3)
        inside = y_inside[:, :, None] & x_inside[:, None]
        result[torch.tensor(rows).to(device, non_blocking=True)] = torch.where(inside, resized.to(torch.uint8), colour)
    return result


def _groups(extents: NDArray[np.float32]) -> Iterator[list[int]]:
    """Rows with windows of similar size."""
    rows: list[int] = []
    largest = np.zeros(2)
    for row in extents.max(axis=1).argsort().tolist():
        largest = np.maximum(largest, extents[row])
        if rows and (len(rows) + 1) * largest.prod() > _MOST_PIXELS_AT_ONCE:
            yield rows
            rows, largest = [], extents[row]
        rows.append(row)
    yield rows


def _weights(table: Tensor, outputs: int, inputs: int) -> tuple[Tensor, Tensor]:
    """Per image the (outputs, inputs) matrix of one axis, and which outputs are not padding."""
    axis = _Axis(*table.T[:, :, None, None])
    place = torch.arange(outputs, device=table.device)[:, None] - axis.offset
    inside = (place >= 0) & (place < axis.length)
    scale = (axis.end - axis.start) / axis.length
    centre = axis.start + (torch.where(axis.flipped > 0, axis.length - 1 - place, place) + 0.5) * scale
    source = torch.arange(inputs, dtype=table.dtype, device=table.device) + 0.5  # The default type may be bfloat16.
    distance = ((source - centre) / scale.clamp(min=1)).abs_()
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    cubic = torch.where(distance < 1, near, far.clamp_(max=0) * (distance < 2))
    weights = torch.where(axis.bicubic > 0, cubic, (1 - distance).clamp_(min=0)) * (source < axis.extent)
    return weights / torch.where(inside, weights.sum(2, keepdim=True), 1), inside


def _to_levels(values: Tensor) -> Tensor:
    return values.add_(0.5).floor_().clamp_(0, 255)
