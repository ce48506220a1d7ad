"""The step that gives each sample a few pixel operations, and the policies that choose them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.steps.base import Colour, Shape, Step, draw_bicubic
from lightning_fastload.vision.steps.ops import Op, Ops


class Policy(Protocol):
    def draw(self, keys: Keys) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Op codes and their amounts, per sample and layer."""


@dataclass(frozen=True)
class PixelOps(Step):
    policy: Policy
    interpolation: str
    """Of the warps."""
    fill: Colour
    """Of what a warp uncovers."""

    def draw(self, keys: Keys, batch_key: int, shape: Shape) -> Ops:
        codes, amounts = self.policy.draw(keys)
        return Ops(codes, amounts, draw_bicubic(self.interpolation, keys, "warp filter", codes.shape[1]))


@dataclass(frozen=True)
class ColourJitter:
    """torchvision's: all four ops, in a random order."""

    brightness: float
    contrast: float
    saturation: float
    hue: float = 0.0

    def draw(self, keys: Keys) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        ops = np.array([Op.BRIGHTNESS, Op.CONTRAST, Op.SATURATION, Op.HUE])
        strengths = np.array([self.brightness, self.contrast, self.saturation, self.hue])
        neutral = np.array([1.0, 1.0, 1.0, 0.0])
        lowest = np.where(ops == Op.HUE, -strengths, np.maximum(0, neutral - strengths))
        amounts = lowest + (neutral + strengths - lowest) * uniforms(keys, "jitter", 4)
        order = uniforms(keys, "jitter order", 4).argsort(axis=1)
        return np.where(strengths > 0, ops, Op.NONE)[order], np.take_along_axis(amounts, order, axis=1)
