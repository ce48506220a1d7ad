"""Training on a weighted or repeated choice of the samples."""

import hashlib
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.checks import check_int
from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.core.orders import Order, Repeated, Weighted
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule


class SamplingDataModule(BaseDataModule):
    """A DataModule whose users may say how often training sees each sample.

    Args:
        sample_weights: One weight per training sample. Each epoch then draws in proportion, with replacement.
        repeats: How often in a row each drawn training sample is used. The epoch keeps its length.
    """

    def __init__(
        self, *, sample_weights: str | Sequence[float] | np.ndarray | None = None, repeats: int = 1, **options: Any
    ) -> None:
        super().__init__(**options)
        self.sample_weights = sample_weights
        self.repeats = check_int("repeats", repeats, 1)
        if sample_weights is not None and not self.shuffle:
            message = "shuffle=False has no effect with sample_weights, which draws the samples at random."
            warnings.warn(message, FastloadWarning, stacklevel=2)

    def make_order(self, split: str) -> Order:
        order = super().make_order(split)
        if split != "train":
            return order
        if self.repeats > 1 and not self.shuffle and self._weighted is None:
            raise ConfigError(f"repeats={self.repeats} with shuffle=False would never get past the first samples.")
        return Repeated(self._weighted or order, self.repeats)

    def make_weights(self) -> NDArray[np.float64]:
        """What `sample_weights` comes to."""
        return checked_weights(self.sample_weights, len(self.make_task("train")))

    def describe_experiment(self) -> dict[str, Any]:
        digest = "none" if self._weighted is None else hashlib.sha256(self._weighted.weights.tobytes()).hexdigest()[:12]
        return {"sample_weights": digest, "repeats": self.repeats}

    @cached_property
    def _weighted(self) -> Weighted | None:
        return None if self.sample_weights is None else Weighted(self.make_weights())


def checked_weights(weights: Any, samples: int) -> NDArray[np.float64]:
    try:
        array = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"sample_weights must be numbers: {error}") from error
    if array.shape != (samples,):
        raise ConfigError(f"sample_weights has shape {array.shape}, but the train split has {samples} samples.")
    invalid = np.flatnonzero(~np.isfinite(array) | (array < 0))
    if len(invalid):
        raise ConfigError(f"sample_weights[{invalid[0]}] is {array[invalid[0]]}; weights are finite and not negative.")
    if not array.any():
        raise ConfigError("sample_weights are all zero, so no sample could be drawn.")
    return array
