"""Chooses the validation samples of `val_split` from names and targets alone, so that no seed can move one."""

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import derive_key, keys_at

_MOST_RANGES = 10
_SAMPLES_PER_RANGE = 50


def hold_out(hashes: NDArray[np.uint32], targets: np.ndarray, kind: str, share: float) -> NDArray[np.bool_]:
    """Which samples are for validation: `share` of each stratum, and one on each side where it has two."""
    draws = keys_at(derive_key("val_split"), hashes) >> np.uint64(24)
    packed = _strata(targets, kind).astype(np.uint64) << np.uint64(40) | draws
    # A file that is listed twice counts once, and so stays on one side.
    ordered, places = np.unique(packed, return_inverse=True)
    _, starts, sizes = np.unique(ordered >> np.uint64(40), return_index=True, return_counts=True)
    held = np.minimum(np.maximum(np.floor(sizes * share + 0.5), 1), sizes - 1)
    return (np.arange(len(ordered)) < np.repeat(starts + held, sizes))[places]


def _strata(targets: np.ndarray, kind: str) -> np.ndarray:
    if targets.ndim == 1:
        return targets + 1
    if kind == "regression":
        ranges = min(_MOST_RANGES, max(1, len(targets) // _SAMPLES_PER_RANGE))
        return np.searchsorted(np.quantile(targets[:, 0], np.arange(1, ranges) / ranges), targets[:, 0])
    if not targets.shape[1]:
        return np.zeros(len(targets), np.int64)
    # A sample counts for its rarest label, which is the one most easily lost from a side.
    present = targets > 0.5
    present = present[:, np.argsort(present.sum(axis=0), kind="stable")]
    return np.where(present.any(axis=1), present.argmax(axis=1) + 1, 0)
