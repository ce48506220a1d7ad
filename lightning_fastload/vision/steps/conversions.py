"""The steps that change how pixels are expressed, and the one that hands them to the user's own code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.vision.steps.base import Step


@dataclass(frozen=True)
class Normalise(Step):
    """From uint8 to float32. `mean` and `std` are per channel, on a scale of 0 to 1."""

    is_random = False

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def scale_and_shift(self) -> NDArray[np.float32]:
        mean, std = np.array(self.mean), np.array(self.std)
        return np.array([1 / (255 * std), -mean / std], np.float32)


@dataclass(frozen=True)
class Cast(Step):
    is_random = False

    dtype: str


@dataclass(frozen=True)
class ChannelsFirst(Step):
    """Until this step a batch is indexed as (N, H, W, 3), or (N, T, H, W, 3), however it lies in memory."""

    is_random = False


@dataclass(frozen=True)
class OneChannel(Step):
    """Grey images are three equal channels until this step, which follows `ChannelsFirst`."""

    is_random = False


@dataclass(frozen=True)
class Form:
    """What torchvision would hold at some point of a `Compose`, where we still hold uint8 RGB."""

    holder: Literal["pillow", "tensor", "tv_tensor"] = "pillow"
    dtype: str = "uint8"
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1 / 255,) * 3
    """With `mean`, the `Normalise` that gives its values."""
    channels: int = 3


@dataclass(frozen=True)
class Foreign(Step):
    """The user's own objects, from the first that we do not know to the end of a `Compose`."""

    transforms: tuple[Callable[[Any], Any], ...] = field(hash=False)
    form: Form
    """What the first of them receives."""
    names: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.names[0]
