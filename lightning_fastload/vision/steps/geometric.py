"""The steps that choose which part of an image becomes the sample, as timm would."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.geometry import Cut, Flip, Move, Pairs, Scale, Size
from lightning_fastload.vision.steps.base import Colour, GeometricStep, draw_bicubic

_ATTEMPTS = 10


@dataclass(frozen=True)
class RandomResizedCrop(GeometricStep):
    """The first of ten random boxes that fits, else the largest central one in range."""

    size: Size
    scale: tuple[float, float]
    ratio: tuple[float, float]
    interpolation: str

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        draws = uniforms(keys, "crop", 2 * _ATTEMPTS + 2)
        shares, shapes, places = draws[:, :_ATTEMPTS], draws[:, _ATTEMPTS:-2], draws[:, -2:]
        (smallest, largest), (narrowest, widest) = self.scale, self.ratio
        areas = sizes.prod(axis=1, keepdims=True) * (smallest + (largest - smallest) * shares)
        ratios = narrowest * (widest / narrowest) ** shapes
        tries = np.rint(np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2))).astype(np.int64)
        fits = ((tries >= 1) & (tries <= sizes[:, None])).all(axis=2)
        found = fits.any(axis=1, keepdims=True)
        in_range = np.rint(sizes[:, ::-1] * (widest, 1 / narrowest)).astype(np.int64).clip(1, sizes)
        extents = np.where(found, tries[np.arange(len(keys)), fits.argmax(axis=1)], in_range)
        room = sizes - extents
        corners = np.where(found, (places * (room + 1)).astype(np.int64), room // 2)
        bicubic = draw_bicubic(self.interpolation, keys, "crop filter", 1)[:, 0]
        return [Cut(corners, extents), Scale(np.full_like(sizes, self.size), bicubic)]


@dataclass(frozen=True)
class RandomFlip(GeometricStep):
    horizontal: float
    vertical: float

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        return [Flip(uniforms(keys, "flip", 2) < (self.horizontal, self.vertical))]


@dataclass(frozen=True)
class Resize(GeometricStep):
    """To the smallest size that covers `size`, the largest that fits into it, or exactly that."""

    size: Size
    fit: Literal["cover", "inside", "exact"]
    interpolation: str

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        if self.fit == "exact":
            resized = np.full_like(sizes, self.size)
        elif self.fit == "cover" and self.size[0] == self.size[1]:
            # torchvision's Resize truncates the long side, where timm's own class rounds it.
            resized = (self.size[0] * sizes / sizes.min(axis=1, keepdims=True)).astype(np.int64)
        else:
            shrink = (np.min if self.fit == "cover" else np.max)(sizes / self.size, axis=1, keepdims=True)
            resized = np.maximum(1, np.rint(sizes / shrink)).astype(np.int64)
        return [Scale(resized, draw_bicubic(self.interpolation, keys, "resize filter", 1)[:, 0])]


@dataclass(frozen=True)
class CentreCrop(GeometricStep):
    size: Size
    fill: Colour | None = None
    """What surrounds a smaller image. None where the steps before rule that out."""

    @property
    def padding(self) -> Colour | None:
        return self.fill

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        spare = sizes - self.size
        corners = np.where(spare >= 0, np.rint(spare / 2), -(-spare // 2)).astype(np.int64)
        return [Cut(corners, np.full_like(sizes, self.size))]
