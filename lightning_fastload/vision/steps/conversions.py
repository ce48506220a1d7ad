"""The steps that change how pixels are expressed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.vision.steps.base import Step


@dataclass(frozen=True)
class Normalise(Step):
    """From uint8 to float32. `mean` and `std` are per channel, on a scale of 0 to 1."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def scale_and_shift(self) -> NDArray[np.float32]:
        mean, std = np.array(self.mean), np.array(self.std)
        return np.array([1 / (255 * std), -mean / std], np.float32)


@dataclass(frozen=True)
class Cast(Step):
    dtype: str


@dataclass(frozen=True)
class ChannelsFirst(Step):
    """Until this last step a batch is indexed as (N, H, W, 3), or (N, T, H, W, 3), however it lies in memory."""
