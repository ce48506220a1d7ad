"""Launching the kernels. Each function adds its draws to an `Upload`, and returns what to call once that is sent."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.runtime.device.upload import Upload
from lightning_fastload.vision.geometry import as_table
from lightning_fastload.vision.kernels.torch.resize import upright_axes
from lightning_fastload.vision.kernels.triton import crop, finish, ops
from lightning_fastload.vision.kernels.triton.ending import Ending
from lightning_fastload.vision.steps.base import BLACK, Colour
from lightning_fastload.vision.steps.erasing import Erasures, fills
from lightning_fastload.vision.steps.framing import Framing, Reframe
from lightning_fastload.vision.steps.mixing import Mixture
from lightning_fastload.vision.steps.ops import Ops
from lightning_fastload.vision.steps.sequence import Steps

Call = Callable[[Tensor], Tensor]

BLOCK = 1024
# One program does a whole image, so it gets as many threads as a multiprocessor runs well.
OPS_BLOCK, OPS_WARPS = 2048, 16
_MOST_PER_LAUNCH = 65535
"""CUDA's limit on the second axis of a grid."""


def cropping(
    upload: Upload, images: Sequence[Tensor], geometry: np.ndarray, padding: Colour | None
) -> Callable[[], Tensor]:
    """Gives (N, H, W, 3) uint8 from (3, h, w) images, which must outlive the launch."""
    addresses = np.array([image.data_ptr() for image in images], np.int64)
    launch = _cropping(upload, geometry, np.array([image.stride()[::-1] for image in images]), padding, addresses)
    return lambda: launch(None)


def reframing(upload: Upload, step: Reframe, framing: Framing, frames: int) -> Call:
    (width, height), geometry = framing.before[0].tolist(), as_table(framing.geometries).repeat(frames)
    strides, starts = np.tile([3, 3 * width, 1], (len(geometry), 1)), np.arange(len(geometry)) * 3 * width * height
    launch = _cropping(upload, geometry, strides, step.padding, starts)
    return lambda pixels: launch(pixels.contiguous()).unflatten(0, pixels.shape[:-3])


def _cropping(
    upload: Upload, geometry: np.ndarray, strides: np.ndarray, padding: Colour | None, starts: np.ndarray
) -> Callable[[Tensor | None], Tensor]:
    """`strides` go along x, y and the channels. `starts` are addresses, or offsets in a batch that comes later."""
    corners = upload.add(starts + (geometry["window"][:, :2] * strides[:, :2]).sum(axis=1, dtype=np.int64))
    upright = upload.add(np.where(geometry["transpose"][:, None], strides[:, [1, 0, 2]], strides).astype(np.int32))
    axes, (width, height) = upload.add(upright_axes(geometry).swapaxes(1, 2)), geometry["canvas"][0].tolist()
    colour = int.from_bytes(bytes(padding or BLACK), "little")

    def launch(batch: Tensor | None) -> Tensor:
        target = torch.empty((len(geometry), height, width, 3), dtype=torch.uint8, device=upload.device)
        addresses = corners() if batch is None else corners() + batch.data_ptr()
        for first in range(0, len(target), _MOST_PER_LAUNCH):
            rows = slice(first, first + _MOST_PER_LAUNCH)
            grid = -(-3 * width * height // BLOCK), len(target[rows])
            crop.crop[grid](addresses[rows], upright()[rows], axes()[rows], target[rows], width, height, colour, BLOCK)
        return target

    return launch


def applying(upload: Upload, drawn: Ops) -> Call:
    if not drawn["code"].any():
        return lambda pixels: pixels
    table = upload.add(drawn.view(np.uint8))

    def launch(pixels: Tensor) -> Tensor:
        pixels, (height, width), count = pixels.contiguous(), pixels.shape[-3:-1], math.prod(pixels.shape[:-3])
        spare, frames = pixels.new_empty(count * (3 * width * height + 256)), count // len(drawn)
        ops.apply_ops[count,](
            pixels, spare, table(), drawn.shape[1], frames, width, height, OPS_BLOCK, num_warps=OPS_WARPS
        )
        return pixels

    return launch


class Finishing:
    """An `Ending` in one launch. It keeps its constants on the device."""

    def __init__(self, ending: Ending, steps: Steps, device: torch.device) -> None:
        self._ending, self._planar = ending, not steps.channels_last
        self._scale_and_shift = torch.from_numpy(ending.normalise.scale_and_shift()).to(device)
        table = np.zeros((1, 1, 3), np.float32) if ending.erase is None else fills(ending.erase, steps.shape)
        self._fills = torch.from_numpy(np.ascontiguousarray(table)).to(device)

    def prepared(self, upload: Upload, draws: list[Any], samples: int) -> Call:
        erasures = next((drawn for drawn in draws if isinstance(drawn, Erasures)), None)
        mixture = next((drawn for drawn in draws if isinstance(drawn, Mixture) and drawn.kept < 1), Mixture(1, None))
        table, ending = _boxes_by_sample(erasures, samples), self._ending
        boxes, varies = upload.add(table), int(ending.erase is not None and ending.erase.mode == "pixel")

        def launch(pixels: Tensor) -> Tensor:
            pixels, (height, width), frames = pixels.contiguous(), pixels.shape[-3:-1], math.prod(pixels.shape[1:-3])
            shape = pixels.movedim(-1, 1).shape if self._planar else pixels.shape
            target = pixels.new_empty(shape, dtype=getattr(torch, ending.dtype))
            batch = pixels, target, self._scale_and_shift, samples, frames, width, height
            erasing = boxes(), table.shape[1], self._fills, self._fills.shape[1], varies
            given = 1.0 if mixture.box else 1.0 - mixture.kept
            mixing = given, int(mixture.rolled), *(mixture.box or (0, 0, height, width))
            grid = -(-3 * frames * width * height // BLOCK), samples
            finish.finish[grid](*batch, *erasing, *mixing, self._planar, BLOCK)
            return target if self._planar else target.movedim(-1, 1)

        return launch


def _boxes_by_sample(erasures: Erasures | None, samples: int) -> np.ndarray:
    """With empty boxes where a sample has fewer than others."""
    if erasures is None or not len(erasures.rows):
        return np.zeros((samples, 1, 6), np.int32)
    order = erasures.rows.argsort(kind="stable")
    rows = erasures.rows[order]
    places = np.arange(len(rows)) - rows.searchsorted(rows)
    table = np.zeros((samples, places.max() + 1, 6), np.int32)
    table[rows, places] = np.hstack([erasures.corners, erasures.extents, erasures.noise_corners])[order]
    return table
