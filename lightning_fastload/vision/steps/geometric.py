"""The steps that choose which part of an image becomes the sample, as torchvision and timm would."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.geometry import Cut, Flip, Move, Pairs, Scale, Size
from lightning_fastload.vision.steps.base import BLACK, Filter, Mask, Range, Step, draw_between, draw_filters
from lightning_fastload.vision.steps.framing import GeometricStep, Padding

Margins = tuple[int, int, int, int]
"""Left, top, right and bottom."""

_ATTEMPTS = 10
_USUAL_CENTRE_SHARE = 0.875


@dataclass(frozen=True, kw_only=True)
class Scaling(GeometricStep):
    scales = True

    interpolation: str = "bilinear"

    def scaled(self, keys: Keys, sizes: np.ndarray, name: str = "resize filter") -> Scale:
        """Fractions of a pixel are dropped."""
        filters = draw_filters(self.interpolation, keys, name, 1)[:, 0]
        return Scale(np.maximum(1, sizes.astype(np.int64)), filters == Filter.BICUBIC)

    @property
    def fixed_interpolation(self) -> str:
        return "bicubic" if self.interpolation == "random" else self.interpolation


@dataclass(frozen=True, kw_only=True)
class Cutting(GeometricStep):
    fill: Padding = None

    @property
    def padding(self) -> Padding:
        return self.fill


@dataclass(frozen=True)
class RandomResizedCrop(Scaling):
    """The first of ten random boxes that fits, else the largest central one in range."""

    size: Size
    scale: Range
    ratio: Range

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
        return [Cut(corners, extents), self.scaled(keys, np.full_like(sizes, self.size), "crop filter")]

    def without_chance(self) -> list[Step]:
        width, height = (math.floor(side / _USUAL_CENTRE_SHARE) for side in self.size)
        return [Resize((width, height), "cover", interpolation=self.fixed_interpolation), CentreCrop(self.size)]


@dataclass(frozen=True)
class RandomFlip(GeometricStep):
    resizes = False

    horizontal: float
    vertical: float

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return 0 < self.horizontal < 1 or 0 < self.vertical < 1

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        return [Flip(uniforms(keys, "flip", 2) < (self.horizontal, self.vertical))]


@dataclass(frozen=True)
class Resize(Scaling):
    """To the smallest size that covers `size`, the largest that fits into it, or exactly that."""

    is_random = False

    size: Size
    fit: Literal["cover", "inside", "exact"]

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        if self.fit == "exact":
            return [self.scaled(keys, np.full_like(sizes, self.size))]
        if self.fit == "cover" and self.size[0] == self.size[1]:
            # torchvision's Resize truncates the long side, where timm's own class rounds it.
            return [self.scaled(keys, self.size[0] * sizes / sizes.min(axis=1, keepdims=True))]
        shrink = (np.min if self.fit == "cover" else np.max)(sizes / self.size, axis=1, keepdims=True)
        return [self.scaled(keys, np.rint(sizes / shrink))]


@dataclass(frozen=True)
class ResizeSides(Scaling):
    """The short side becomes one of `shorts`, unless the long one would pass `longest`. Either may be left open."""

    shorts: tuple[int, ...] | range
    longest: int | None = None
    rounds_once: bool = False
    """As `RandomShortestSize` does, where `Resize` rounds before it looks at the long side too."""

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return len(self.shorts) > 1

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        if self.shorts:
            shorts = np.array(self.shorts)[(uniforms(keys, "short side", 1) * len(self.shorts)).astype(np.int64)]
            if self.rounds_once:
                short, long = np.split(np.sort(sizes), 2, axis=1)
                factors = np.minimum(shorts / short, (self.longest or np.inf) / long)
                return [self.scaled(keys, sizes * factors, "sides filter")]
            sizes = (shorts * sizes / sizes.min(axis=1, keepdims=True)).astype(np.int64)
        if self.longest is not None:
            longs = sizes.max(axis=1, keepdims=True)
            sizes = np.where((longs > self.longest) | (not self.shorts), self.longest * sizes / longs, sizes)
        return [self.scaled(keys, sizes, "sides filter")]

    def without_chance(self) -> list[Step]:
        if not self.is_random:
            return [self]
        middle = sorted(self.shorts)[len(self.shorts) // 2]
        return [replace(self, shorts=(middle,), label="")]


@dataclass(frozen=True)
class ScaleJitter(Scaling):
    """To the largest size that fits into `size`, times a random factor."""

    size: Size
    factors: Range

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        # In float32, as in torchvision, where that decides which way a whole number is cut off.
        fitting, drawn = (self.size / sizes).min(axis=1), draw_between(keys, "scale jitter", self.factors)
        factors = np.multiply(fitting, drawn, dtype=np.float32)
        return [self.scaled(keys, sizes.astype(np.float32) * factors[:, None], "jitter filter")]

    def without_chance(self) -> list[Step]:
        return [Resize(self.size, "inside", interpolation=self.fixed_interpolation)]


@dataclass(frozen=True)
class ResizeKeepRatio(Scaling):
    """timm's: from covering `size` to fitting into it as `longest` goes from 0 to 1, and perhaps distorted."""

    size: Size
    longest: float = 0.0
    scale_probability: float = 0.0
    scale: Range = (1.0, 1.0)
    scale_is_area: bool = False
    ratio_probability: float = 0.0
    ratio: Range = (1.0, 1.0)

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return bool(self.scale_probability or self.ratio_probability or self.interpolation == "random")

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        shrinks = sizes / self.size
        shrink = shrinks.max(axis=1) * self.longest + shrinks.min(axis=1) * (1 - self.longest)
        scaled, stretched = (uniforms(keys, "distorts", 2) < (self.scale_probability, self.ratio_probability)).T
        factor = draw_between(keys, "distortion's scale", self.scale) ** (-0.5 if self.scale_is_area else 1)
        stretch = np.exp(draw_between(keys, "distortion's ratio", tuple(np.log(self.ratio))) / 2)
        factor, stretch = np.where(scaled, factor, 1), np.where(stretched, stretch, 1)
        factors = np.stack([factor * stretch, factor / stretch], axis=1)
        return [self.scaled(keys, np.rint(sizes * factors / shrink[:, None]), "ratio filter")]

    def without_chance(self) -> list[Step]:
        plain = ResizeKeepRatio(self.size, self.longest, interpolation=self.fixed_interpolation)
        return [plain if self.is_random else self]


@dataclass(frozen=True)
class CentreCrop(Cutting):
    """`fill` is None where the steps before rule out a smaller image."""

    is_random = False

    size: Size

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        spare = sizes - self.size
        corners = np.where(spare >= 0, np.rint(spare / 2), -(-spare // 2)).astype(np.int64)
        return [Cut(corners, np.full_like(sizes, self.size))]


@dataclass(frozen=True)
class RandomCrop(Cutting):
    size: Size
    margins: Margins = (0, 0, 0, 0)
    """Added before the crop is placed."""
    pads_if_needed: bool = False
    """Whether an image that is still too small is placed at random within the crop."""

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        spare = self._spare(sizes)
        places = (uniforms(keys, "crop place", 2) * (np.abs(spare) + 1)).astype(np.int64)
        return [Cut(places + np.minimum(spare, 0) - self.margins[:2], np.full_like(sizes, self.size))]

    def too_small(self, sizes: Pairs) -> Mask:
        return (self._spare(sizes).min(axis=1) < 0) & (not self.pads_if_needed)

    def without_chance(self) -> list[Step]:
        return [CentreCrop(self.size, fill=self.fill if isinstance(self.fill, tuple) else BLACK)]

    def _spare(self, sizes: Pairs) -> Pairs:
        return sizes + self.margins[:2] + self.margins[2:] - self.size


@dataclass(frozen=True)
class Pad(Cutting):
    is_random = False

    margins: Margins

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        return [Cut(-np.full_like(sizes, self.margins[:2]), np.maximum(1, self._padded(sizes)))]

    def too_small(self, sizes: Pairs) -> Mask:
        return self._padded(sizes).min(axis=1) < 1

    def _padded(self, sizes: Pairs) -> Pairs:
        return sizes + self.margins[:2] + self.margins[2:]


@dataclass(frozen=True)
class ZoomOut(Cutting):
    """Places the image at random on a canvas whose sides are a random factor longer."""

    factors: Range

    def moves(self, keys: Keys, sizes: Pairs) -> list[Move]:
        canvas = (sizes * draw_between(keys, "zoom", self.factors)[:, None]).astype(np.int64)
        return [Cut(-((canvas - sizes) * uniforms(keys, "zoom place", 2)).astype(np.int64), canvas)]
