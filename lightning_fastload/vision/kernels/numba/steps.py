"""The kernel of each step that the tuned CPU path runs."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.kernels.arrays import erase, extend, mixed_part
from lightning_fastload.vision.kernels.numba.ops import apply_ops
from lightning_fastload.vision.kernels.numba.resize import Pixels, Region, resize, resize_into
from lightning_fastload.vision.kernels.numba.store import store_padded
from lightning_fastload.vision.steps.base import Colour, Step
from lightning_fastload.vision.steps.conversions import ChannelsFirst
from lightning_fastload.vision.steps.erasing import Erase, fills
from lightning_fastload.vision.steps.framing import Extend, Framing, Reframe
from lightning_fastload.vision.steps.mixing import Mix, Mixture
from lightning_fastload.vision.steps.ops import PixelOps
from lightning_fastload.vision.steps.sequence import Cue, Steps

Edit = Callable[[Pixels], Pixels]
"""From one contiguous (H, W, 3) uint8 frame, which it may overwrite if it is writable, to another."""


def framed(window: Pixels, region: Region, geometry: Geometry, padding: Colour | None) -> Pixels:
    """All of a geometry, for a `region` of the pixels of its window."""
    pixels = resize(window, region, geometry.size, geometry.bicubic, mirrored=geometry.flips[0])
    if geometry.fills_canvas:
        return pixels
    pixels = pixels[::-1] if geometry.flips[1] else pixels
    pixels = pixels.swapaxes(0, 1) if geometry.transpose else pixels
    (width, height), (x, y) = geometry.canvas, geometry.offset
    canvas = np.empty((height, width, 3), np.uint8)
    if padding is not None and (pixels.shape != canvas.shape or x or y):
        canvas.reshape(height, -1)[:] = np.tile(np.array(padding, np.uint8), width)
    canvas[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels[: height - y, : width - x]
    return canvas


def padded_into(
    window: Pixels, region: Region, geometry: Geometry, padding: Colour | None, normalisation: Any, target: np.ndarray
) -> bool:
    """As `framed`, but normalised into three planes, which spares two passes over the canvas. False if it cannot."""
    if padding is None or geometry.flips[1] or geometry.transpose:
        return False
    planes = np.empty((3, *geometry.size[::-1]), np.uint8)
    resize_into(window, region, geometry.bicubic, planes, geometry.flips[0])
    store_padded(planes, *geometry.offset, np.array(padding, np.uint8), *normalisation, target)
    return True


def edits_of(steps: Iterable[Step], draws: Iterable[Any], row: int) -> list[Edit]:
    """What a sample needs for steps that have a frame kernel, as far as `draws` go."""
    edits = (FRAME_KERNELS[type(step)](step, drawn, row) for step, drawn in zip(steps, draws, strict=False))
    return [edit for edit in edits if edit is not None]


def head_edits(steps: Steps, cue: Cue) -> list[Edit]:
    """The head's steps after the first."""
    return edits_of(steps.steps[1:], cue.draws[1:], cue.row) if len(cue.draws) > 1 else []


def edited(pixels: Pixels, edits: Iterable[Edit]) -> Pixels:
    for edit in edits:
        pixels = edit(pixels)
    return pixels


def _reframe(step: Reframe, framing: Framing, row: int) -> Edit:
    geometry = framing.geometries[row]
    left, top, right, bottom = geometry.window
    return lambda pixels: framed(pixels[top:bottom, left:right], geometry.region, geometry, step.padding)


def _mix(pixels: np.ndarray, step: Mix, mixture: Mixture) -> np.ndarray:
    if mixture.kept == 1:
        return pixels
    # Sample by sample, which stays in the cache and needs no second batch.
    parts, given = mixed_part(pixels, mixture), np.float32(1 - mixture.kept)
    if mixture.rolled:
        last = parts[-1].copy("K")
        for row in reversed(range(len(parts))):
            other = parts[row - 1] if row else last
            if mixture.box is None:
                parts[row] += (other - parts[row]) * given
            else:
                parts[row] = other
        return pixels
    for first, second in zip(parts[: len(parts) // 2], parts[::-1], strict=False):
        if mixture.box is None:
            moved = (second - first) * given
            first += moved
            second -= moved
        else:
            first[:], second[:] = second, first.copy("K")
    return pixels


FRAME_KERNELS: dict[type[Step], Callable[[Any, Any, int], Edit | None]] = {
    Reframe: _reframe,
    Extend: lambda step, framing, row: partial(extend, step=step, framing=framing, row=row),
    PixelOps: lambda step, ops, row: partial(apply_ops, ops=ops[row]) if ops["code"][row].any() else None,
}
"""From a step, its draws and a row to what that sample needs, which may be nothing. They run before it is stored."""

BATCH_KERNELS: dict[type[Step], Callable[[np.ndarray, Any, Any], np.ndarray]] = {
    Erase: lambda pixels, step, erasures: erase(pixels, step, erasures, fills(step, pixels.shape[-3:-1])),
    Mix: _mix,
    ChannelsFirst: lambda pixels, *_: np.moveaxis(pixels, -1, 1),
}
"""From a batch, a step and its draws to the batch. They work in place."""
