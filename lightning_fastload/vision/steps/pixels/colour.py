"""The steps that change colours, or blur."""

from dataclasses import dataclass

import numpy as np

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.geometry import Pairs, Size
from lightning_fastload.vision.steps.base import Range, draw_between
from lightning_fastload.vision.steps.ops import Op, Ops, PixelStep, make_ops

_JITTERED = np.array([Op.BRIGHTNESS, Op.CONTRAST, Op.SATURATION, Op.HUE])


@dataclass(frozen=True)
class Apply(PixelStep):
    is_random = False

    op: Op
    amount: float = 0.0

    def ops(self, keys: Keys, sizes: Pairs) -> Ops:
        return make_ops(np.full((len(keys), 1), self.op), amount=self.amount)


@dataclass(frozen=True)
class ColourJitter(PixelStep):
    """torchvision's: the ops that have a range, in a random order."""

    brightness: Range | None
    contrast: Range | None
    saturation: Range | None
    hue: Range | None = None

    def ops(self, keys: Keys, sizes: Pairs) -> Ops:
        codes, amounts = self._unordered(keys, "jitter")
        order = uniforms(keys, "jitter order", 4).argsort(axis=1)
        return make_ops(codes[order], amount=np.take_along_axis(amounts, order, axis=1))

    def _unordered(self, keys: Keys, name: str) -> tuple[np.ndarray, np.ndarray]:
        ranges = self.brightness, self.contrast, self.saturation, self.hue
        lowest, highest = np.array([each or (0, 0) for each in ranges]).T
        codes = np.where([each is not None for each in ranges], _JITTERED, Op.NONE)
        return codes, lowest + (highest - lowest) * uniforms(keys, name, 4)


@dataclass(frozen=True)
class PhotometricDistort(ColourJitter):
    """Each op with `probability`, contrast before or after saturation and hue, and then perhaps other channels."""

    probability: float = 0.5

    def ops(self, keys: Keys, sizes: Pairs) -> Ops:
        codes, amounts = self._unordered(keys, "distortion")
        applies = uniforms(keys, "distortion's ops", 5) < self.probability
        order = np.where(uniforms(keys, "contrast first", 1) < 0.5, [0, 1, 2, 3, 4], [0, 2, 3, 1, 4])
        return make_ops(
            np.take_along_axis(np.append(codes, Op.PERMUTE) * applies, order, axis=1),
            amount=np.take_along_axis(np.pad(amounts, [(0, 0), (0, 1)]), order, axis=1),
            colour=uniforms(keys, "channels", 3).argsort(axis=1)[:, None],
        )


@dataclass(frozen=True)
class Blur(PixelStep):
    kernel: Size
    sigma: Range

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return self.sigma[0] != self.sigma[1]

    def ops(self, keys: Keys, sizes: Pairs) -> Ops:
        sigmas = draw_between(keys, "sigma", self.sigma)[:, None]
        return make_ops(np.full(sigmas.shape, Op.BLUR), amount=sigmas, reach=np.array(self.kernel) // 2)
