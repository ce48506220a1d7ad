"""Mixup and CutMix, drawn once per batch."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.geometry import Pairs
from lightning_fastload.vision.steps.base import Step


class Mixture(NamedTuple):
    kept: float
    """The share of a sample that stays its own."""
    box: tuple[int, int, int, int] | None
    """CutMix's top, left, bottom and right; None for Mixup."""
    rolled: bool = False
    """Whether sample `i` of `n` is mixed with sample `i - 1`, instead of `n - 1 - i`."""


@dataclass(frozen=True)
class Mix(Step):
    """`mixup` and `cutmix` are alphas, and 0 turns one off. It mixes the targets too."""

    mixup: float
    cutmix: float
    probability: float = 1.0
    cutmix_share: float = 0.5
    """Of the mixed batches, if both are on."""
    as_torchvision: bool = False
    """It pairs other samples than timm does, and its boxes have even sides."""
    classes: int | None = None
    """How many the user has said there are."""

    def draw(self, keys: Keys, batch_key: int, sizes: Pairs) -> Mixture:
        key = np.array([batch_key], np.uint64)
        if not self.applies(key)[0] or uniforms(key, "mixes", 1)[0, 0] >= self.probability:
            return Mixture(1.0, None)
        generator, shape = random.Random(batch_key), sizes[0, ::-1].tolist()
        cuts = bool(self.cutmix) and (not self.mixup or generator.random() < self.cutmix_share)
        alpha = self.cutmix if cuts else self.mixup
        kept = generator.betavariate(alpha, alpha)
        if not cuts:
            return Mixture(kept, None, self.as_torchvision)
        edges = []
        for extent in shape:
            side, centre = int(extent * math.sqrt(1 - kept)), int(generator.random() * extent)
            edges.append((max(0, centre - side // 2), min(extent, centre + (side + (not self.as_torchvision)) // 2)))
        (top, bottom), (left, right) = edges
        kept = 1 - (bottom - top) * (right - left) / math.prod(shape)
        return Mixture(kept, (top, left, bottom, right), self.as_torchvision)
