"""Crop, Pillow's antialiased resize, flip and padding for a batch of images of many sizes, on any device.

All of it is linear along each axis, so two batched matrix products do it, instead of several kernels per image.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lightning_fastload.vision.steps.base import BLACK, Colour

# Bounds the float copy of the windows, which are padded to the largest of their group.
_MOST_PIXELS_AT_ONCE = 1 << 24


class Axis(NamedTuple):
    """What happens along an upright axis. All of it reaches the device as one table, in this order."""

    start: Any
    end: Any
    length: Any
    flipped: Any
    offset: Any
    extent: Any
    bicubic: Any


def upright_axes(geometry: np.ndarray) -> NDArray[np.float32]:
    """Indexed by sample, field of `Axis`, and x or y."""

    def upright(pairs: np.ndarray) -> np.ndarray:
        return np.where(geometry["transpose"][:, None], pairs[:, ::-1], pairs)

    axes = Axis(
        start=upright(geometry["region"][:, :2]),
        end=upright(geometry["region"][:, 2:]),
        length=upright(geometry["size"]),
        flipped=upright(geometry["flips"]),
        offset=geometry["offset"],
        extent=upright(geometry["window"][:, 2:] - geometry["window"][:, :2]),
        bicubic=geometry["bicubic"][:, None].repeat(2, axis=1),
    )
    return np.stack(axes, axis=1, dtype=np.float32)


def crop_batch(images: list[Tensor], geometry: np.ndarray, padding: Colour | None) -> Tensor:
    """(N, H, W, 3) uint8 from (3, h, w) images and a table of their geometries."""
    device, (width, height), table = images[0].device, geometry["canvas"][0].tolist(), upright_axes(geometry)
    windows, extents = [], Axis(*table.swapaxes(0, 1)).extent
    for image, (left, top, right, bottom), turned in zip(
        images, geometry["window"].tolist(), geometry["transpose"], strict=True
    ):
        windows.append(image[:, top:bottom, left:right].mT if turned else image[:, top:bottom, left:right])
    colour = torch.tensor(padding or BLACK, dtype=torch.uint8).to(device, non_blocking=True)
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


def gather_batch(pixels: Tensor, columns: np.ndarray, rows: np.ndarray, padding: Colour | None = None) -> Tensor:
    """Each sample's own columns and rows of a (N, ..., H, W, 3) batch, where -1 is `padding`."""
    count, ones = len(pixels), (1,) * (pixels.ndim - 4)
    x, y = (torch.from_numpy(each).to(pixels.device, non_blocking=True) for each in (columns, rows))
    x, y = x.view(count, *ones, 1, -1, 1), y.view(count, *ones, -1, 1, 1)
    pixels = pixels.take_along_dim(y.clamp(min=0), -3).take_along_dim(x.clamp(min=0), -2)
    if padding is None:
        return pixels
    colour = torch.tensor(padding, dtype=torch.uint8).to(pixels.device, non_blocking=True)
    return torch.where((x < 0) | (y < 0), colour, pixels)


def unscaled_sources(geometry: np.ndarray) -> Iterator[np.ndarray]:
    """The columns and the rows that `gather_batch` takes, for geometries that neither scale nor transpose."""
    for axis, count in enumerate(geometry["canvas"][0].tolist()):
        first, length, flipped, offset = (
            geometry[name][:, axis, None] for name in ("window", "size", "flips", "offset")
        )
        place = np.arange(count) - offset
        yield np.where((place >= 0) & (place < length), first + np.where(flipped, length - 1 - place, place), -1)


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
    axis = Axis(*table.T[:, :, None, None])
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
