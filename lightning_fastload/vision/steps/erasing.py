"""timm's random erasing."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys, keys_at, normals, uniforms
from lightning_fastload.vision.steps.base import Shape, Step

# How far the noise table extends beyond an image, which makes room for many different cuts.
_NOISE_MARGIN = 256
_ATTEMPTS = 10
_SMALLEST_SHARE, _LARGEST_SHARE = 0.02, 1 / 3
_NARROWEST = 0.3


class Erasures(NamedTuple):
    """The samples that get a box erased. The other arrays hold a pair for each, y first."""

    rows: NDArray[np.int64]
    corners: NDArray[np.int64]
    extents: NDArray[np.int64]
    noise_corners: NDArray[np.int64]


@dataclass(frozen=True)
class Erase(Step):
    probability: float
    mode: str
    """The fill: "const" for zero, "rand" for one random colour, "pixel" for noise."""

    def draw(self, keys: Keys, batch_key: int, shape: Shape) -> Erasures:
        draws = uniforms(keys, "erase", 2 * _ATTEMPTS + 5)
        shares, shapes, places, noise, chance = np.split(draws, np.cumsum([_ATTEMPTS, _ATTEMPTS, 2, 2]), axis=1)
        areas = np.prod(shape) * (_SMALLEST_SHARE + (_LARGEST_SHARE - _SMALLEST_SHARE) * shares)
        ratios = _NARROWEST ** (1 - 2 * shapes)
        tries = np.rint(np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2))).astype(np.int64)
        fits = np.all(tries < np.array(shape), axis=2)
        rows = np.flatnonzero((chance[:, 0] < self.probability) & fits.any(axis=1))
        extents = tries[rows, fits[rows].argmax(axis=1)]
        corners = (places[rows] * (shape - extents + 1)).astype(np.int64)
        return Erasures(rows, corners, extents, (noise[rows] * _NOISE_MARGIN).astype(np.int64))


@lru_cache(maxsize=2)
def noise_table(shape: Shape) -> NDArray[np.float32]:
    """Standard normal noise that erased areas are cut from, the same on every backend. Indexed as (H, W, 3)."""
    height, width = (side + _NOISE_MARGIN for side in shape)
    planes = normals(keys_at(0, np.arange(3 * height)), "noise", width).astype(np.float32).reshape(3, height, width)
    return planes.transpose(1, 2, 0)
