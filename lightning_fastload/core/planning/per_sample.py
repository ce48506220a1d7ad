"""Checking an option that has one number for each sample."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import ConfigError


def per_sample(option: str, noun: str, given: Any, split: str, size: int) -> NDArray[np.float64]:
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{option} must be numbers, one for each sample: {error}") from error
    if values.shape != (size,):
        raise ConfigError(f"{option} has shape {values.shape}, but the {split} split has {size} samples.")
    if len(invalid := np.flatnonzero(~np.isfinite(values) | (values < 0))):
        raise ConfigError(f"{option}[{invalid[0]}] is {values[invalid[0]]}; {noun} are finite and not negative.")
    return values
