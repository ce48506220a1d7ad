"""The kernel of each step that the tuned CPU path runs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lightning_fastload.vision.kernels.arrays import erase, mixed_part
from lightning_fastload.vision.kernels.numba.ops import apply_op
from lightning_fastload.vision.kernels.numba.resize import Pixels
from lightning_fastload.vision.steps.base import Step
from lightning_fastload.vision.steps.conversions import ChannelsFirst
from lightning_fastload.vision.steps.erasing import Erase, noise_table
from lightning_fastload.vision.steps.mixing import Mix, Mixture
from lightning_fastload.vision.steps.ops import Ops
from lightning_fastload.vision.steps.policies import PixelOps

Edit = Callable[[Pixels], Pixels]
"""Takes one contiguous (H, W, 3) uint8 frame, which it may overwrite."""


def _pixel_ops(step: PixelOps, ops: Ops, row: int) -> list[Edit]:
    return [
        partial(apply_op, op=op, amount=amount, bicubic=cubic, fill=step.fill)
        for op, amount, cubic in ops.of_sample(row)
    ]


def _mix(pixels: np.ndarray, step: Mix, mixture: Mixture) -> np.ndarray:
    # Pair by pair, which stays in the cache and needs no second batch.
    for row in range(len(pixels) // 2):
        first, second = mixed_part(pixels[row], mixture), mixed_part(pixels[-1 - row], mixture)
        if mixture.box is None:
            moved = (second - first) * np.float32(1 - mixture.kept)
            first += moved
            second -= moved
        else:
            first[:], second[:] = second, first.copy("K")
    return pixels


FRAME_KERNELS: dict[type[Step], Callable[[Any, Any, int], list[Edit]]] = {PixelOps: _pixel_ops}
"""From a step, its draws and a row to what that sample needs, which may be nothing. They run before it is stored."""

BATCH_KERNELS: dict[type[Step], Callable[[np.ndarray, Any, Any], np.ndarray]] = {
    Erase: lambda pixels, step, erasures: erase(pixels, step, erasures, noise_table(pixels.shape[-3:-1])),
    Mix: _mix,
    ChannelsFirst: lambda pixels, *_: np.moveaxis(pixels, -1, 1),
}
"""From a batch, a step and its draws to the batch. They work in place."""
