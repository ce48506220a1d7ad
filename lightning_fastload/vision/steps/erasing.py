"""Random erasing, as timm and torchvision draw it."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys, keys_at, normals, uniforms
from lightning_fastload.vision.geometry import Pairs
from lightning_fastload.vision.steps.base import Colour, Mask, Range, Shape, Step
from lightning_fastload.vision.steps.ops import Op, Ops, PixelStep, make_ops

# How far the noise table extends beyond an image, which makes room for many different cuts.
_NOISE_MARGIN = 256
_ATTEMPTS = 10


class Erasures(NamedTuple):
    """The sample of each box, in the order of erasing. The other arrays hold a pair for each box, y first."""

    rows: NDArray[np.int64]
    corners: NDArray[np.int64]
    extents: NDArray[np.int64]
    noise_corners: NDArray[np.int64]


@dataclass(frozen=True)
class Boxes:
    """Each is the first of ten random ones that fits. Together they cover a share `scale` of the image."""

    probability: float
    scale: Range = (0.02, 1 / 3)
    ratio: Range = (0.3, 1 / 0.3)
    counts: tuple[int, int] = (1, 1)

    def draw(self, keys: Keys, sizes: Pairs, applies: Mask) -> list[Erasures]:
        """The first box of each sample that has one, the second, and so on."""
        (fewest, most), (smallest, largest), (narrowest, widest) = self.counts, self.scale, self.ratio
        counts, shape = fewest + (uniforms(keys, "erase count", 1) * (most - fewest + 1)).astype(int), sizes[:, ::-1]
        layers = []
        for number in range(most):
            draws = uniforms(keys, f"erase {number}" if number else "erase", 2 * _ATTEMPTS + 5)
            shares, shapes, places, noise, chance = np.split(draws, np.cumsum([_ATTEMPTS, _ATTEMPTS, 2, 2]), axis=1)
            applies = applies & (chance[:, 0] < self.probability) if number == 0 else applies
            areas = shape.prod(axis=1, keepdims=True) * (smallest + (largest - smallest) * shares) / counts.clip(1)
            ratios = narrowest * (widest / narrowest) ** shapes
            tries = np.rint(np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2))).astype(np.int64)
            fits = np.all(tries < shape[:, None], axis=2)
            rows = np.flatnonzero(applies & (number < counts[:, 0]) & fits.any(axis=1))
            extents = tries[rows, fits[rows].argmax(axis=1)]
            corners = (places[rows] * (shape[rows] - extents + 1)).astype(np.int64)
            layers.append(Erasures(rows, corners, extents, (noise[rows] * _NOISE_MARGIN).astype(np.int64)))
        return layers


@dataclass(frozen=True)
class Erase(Step):
    """On normalised pixels."""

    boxes: Boxes
    mode: str = "const"
    """The fill: "const" for `centre`, "rand" for one random colour, "pixel" for noise."""
    centre: tuple[float, ...] = (0.0, 0.0, 0.0)
    spread: tuple[float, ...] = (1.0, 1.0, 1.0)
    """Per channel, the standard deviation of random fills."""

    def draw(self, keys: Keys, batch_key: int, sizes: Pairs) -> Erasures:
        layers = self.boxes.draw(keys, sizes, self.applies(keys))
        erasures = Erasures._make(np.concatenate(column) for column in zip(*layers, strict=True))
        return erasures._replace(noise_corners=0 * erasures.corners) if self.mode == "const" else erasures


@dataclass(frozen=True)
class Blot(PixelStep):
    """Erasing in a colour that uint8 holds, which other pixel steps can follow."""

    boxes: Boxes
    colour: Colour

    def ops(self, keys: Keys, sizes: Pairs) -> Ops:
        layers = self.boxes.draw(keys, sizes, np.ones(len(keys), bool))
        ops = make_ops(np.zeros((len(keys), len(layers))), colour=self.colour)
        for layer, (rows, corners, extents, _) in enumerate(layers):
            ops["code"][rows, layer] = Op.BLOT
            ops["box"][rows, layer] = np.hstack([corners[:, ::-1], (corners + extents)[:, ::-1]])
        return ops


@lru_cache(maxsize=4)
def fills(step: Erase, shape: Shape) -> NDArray[np.float32]:
    """What erased areas are cut from, the same on every backend. Indexed as (H, W, 3)."""
    if step.mode == "const":
        return np.array([[step.centre]], np.float32)
    height, width = (side + _NOISE_MARGIN for side in shape)
    planes = normals(keys_at(0, np.arange(3 * height)), "noise", width).reshape(3, height, width)
    planes = planes * np.reshape(step.spread, (3, 1, 1)) + np.reshape(step.centre, (3, 1, 1))
    return planes.astype(np.float32).transpose(1, 2, 0)
