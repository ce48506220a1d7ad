"""timm's Mixup and CutMix, drawn once per batch."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

from lightning_fastload.core.keys import Keys
from lightning_fastload.vision.steps.base import Shape, Step


class Mixture(NamedTuple):
    """Sample `i` of `n` is mixed with sample `n - 1 - i`."""

    kept: float
    """The share of a sample that stays its own."""
    box: tuple[int, int, int, int] | None
    """CutMix's top, left, bottom and right; None for Mixup."""


@dataclass(frozen=True)
class Mix(Step):
    """Each option is an alpha, and 0 turns it off. It mixes the targets too."""

    mixup: float
    cutmix: float

    def draw(self, keys: Keys, batch_key: int, shape: Shape) -> Mixture:
        generator = random.Random(batch_key)
        cuts = bool(self.cutmix) and (not self.mixup or generator.random() < 0.5)
        alpha = self.cutmix if cuts else self.mixup
        kept = generator.betavariate(alpha, alpha)
        if not cuts:
            return Mixture(kept, None)
        edges = []
        for extent in shape:
            side, centre = int(extent * math.sqrt(1 - kept)), int(generator.random() * extent)
            edges.append((max(0, centre - side // 2), min(extent, centre + (side + 1) // 2)))
        (top, bottom), (left, right) = edges
        return Mixture(1 - (bottom - top) * (right - left) / math.prod(shape), (top, left, bottom, right))
