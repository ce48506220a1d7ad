"""Random erasing and mixing, in place on a normalised (N, C, H, W) batch: a NumPy array or a tensor on any device."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import keys_at, normals
from lightning_fastload.image.draws import NOISE_MARGIN, Erasure, Mix


@lru_cache(maxsize=2)
def noise_table(shape: tuple[int, int]) -> NDArray[np.float32]:
    """Standard normal noise that erased areas are cut from, the same on every backend and device."""
    height, width = (side + NOISE_MARGIN for side in shape)
    return normals(keys_at(0, np.arange(3 * height)), "noise", width).astype(np.float32).reshape(3, height, width)


def erase(images: Any, erasures: list[Erasure], mode: str, noise: Any) -> None:
    for row, top, left, height, width, y, x in erasures:
        cut_height, cut_width = (height, width) if mode == "pixel" else (1, 1)
        fill = 0 if mode == "const" else noise[:, y : y + cut_height, x : x + cut_width]
        images[row, :, top : top + height, left : left + width] = fill


def mix_arrays(images: np.ndarray, mix: Mix) -> None:
    # Pair by pair, which stays in the cache and needs no second batch.
    for row in range(len(images) // 2):
        first, second = _mixed_part(images[row], mix), _mixed_part(images[-1 - row], mix)
        if mix.box is None:
            moved = (second - first) * np.float32(1 - mix.kept)
            first += moved
            second -= moved
        else:
            first[:], second[:] = second, first.copy()


def mix_tensors(images: Any, mix: Mix) -> None:
    part = _mixed_part(images, mix)
    if mix.box is None:
        part.lerp_(part.flip(0), 1 - mix.kept)
    else:
        part.copy_(part.flip(0))


def _mixed_part(images: Any, mix: Mix) -> Any:
    if mix.box is None:
        return images
    top, left, bottom, right = mix.box
    return images[..., top:bottom, left:right]
