"""What is written alike for a NumPy array and for a tensor on any device. Batches are indexed as (N, ..., H, W, 3)."""

from typing import Any

import numpy as np

from lightning_fastload.vision.steps.erasing import Erase, Erasures
from lightning_fastload.vision.steps.framing import Extend, Framing
from lightning_fastload.vision.steps.mixing import Mixture


def erase(pixels: Any, step: Erase, erasures: Erasures, fills: Any) -> Any:
    for row, (top, left), (height, width), (y, x) in zip(*(each.tolist() for each in erasures), strict=True):
        cut_height, cut_width = (height, width) if step.mode == "pixel" else (1, 1)
        fill = fills[y : y + cut_height, x : x + cut_width]
        pixels[row, ..., top : top + height, left : left + width, :] = fill
    return pixels


def extend(pixels: np.ndarray, step: Extend, framing: Framing, row: int) -> np.ndarray:
    """For one image on the host."""
    (columns,), (rows,) = step.sources(framing, slice(row, row + 1))
    return pixels.take(rows, axis=0).take(columns, axis=1)


def mixed_part(pixels: Any, mixture: Mixture) -> Any:
    if mixture.box is None:
        return pixels
    top, left, bottom, right = mixture.box
    return pixels[..., top:bottom, left:right, :]
