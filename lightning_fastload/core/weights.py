"""Per-sample weights for the plan."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import ConfigError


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


def balanced_weights(classes: NDArray[np.int64]) -> NDArray[np.float64]:
    return 1 / np.bincount(classes)[classes]


def describe_weights(weights: NDArray[np.float64] | None) -> str:
    return "none" if weights is None else hashlib.sha256(weights.tobytes()).hexdigest()[:12]
