"""Chooses the validation samples of `val_split` from names and targets alone, so that no seed can move one."""

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import derive_key, keys_at

_MOST_RANGES = 10
_SAMPLES_PER_RANGE = 50
_DRAW_BITS = np.uint64(40)
_AT_ONCE = 1 << 18


def hold_out(hashes: NDArray[np.uint32], targets: np.ndarray, kind: str, share: float) -> NDArray[np.bool_]:
    """Which samples are for validation: `share` of each stratum, and one on each side where it has two."""
    packed = _packed(hashes, _strata(targets, kind))
    # A file that is listed twice counts once, and so stays on one side.
    ordered = np.sort(packed)
    if (again := ordered[1:] == ordered[:-1]).any():
        ordered = ordered[np.append(True, ~again)]
    starts = ordered.searchsorted(np.arange((ordered[-1] >> _DRAW_BITS) + np.uint64(2), dtype=np.uint64) << _DRAW_BITS)
    sizes = np.diff(starts)
    held = np.clip(np.floor(sizes * share + 0.5), 1, None).astype(np.int64)
    first_kept = ordered[starts[:-1] + np.minimum(held, np.maximum(sizes - 1, 0))]
    del ordered
    pieces = (packed[start : start + _AT_ONCE] for start in range(0, len(packed), _AT_ONCE))
    return np.concatenate([piece < first_kept[piece >> _DRAW_BITS] for piece in pieces])


def hold_out_groups(groups: NDArray[np.uint32], targets: np.ndarray, kind: str, share: float) -> NDArray[np.bool_]:
    """As `hold_out`, but whole groups, whose samples come as near to `share` as they can.

    A group counts for the rarest stratum among its samples.
    """
    hashes, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    strata = _strata(targets, kind)
    rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
    group_strata = np.full(len(hashes), len(rarity))
    np.minimum.at(group_strata, group_of, rarity[strata])
    order = np.argsort(_packed(hashes, group_strata), kind="stable")
    held = np.zeros(len(hashes), bool)
    for members in np.split(order, np.flatnonzero(np.diff(group_strata[order])) + 1):
        if len(members) > 1:
            reached = np.cumsum(sizes[members])
            held[members[: 1 + np.abs(reached[:-1] - share * reached[-1]).argmin()]] = True
    return held[group_of]


def _packed(hashes: NDArray[np.uint32], strata: np.ndarray) -> NDArray[np.uint64]:
    """Numbers that sort by stratum, and at random within each."""
    packed = strata.astype(np.int64, copy=False).view(np.uint64) << _DRAW_BITS
    for start in range(0, len(packed), _AT_ONCE):
        rows = slice(start, start + _AT_ONCE)
        packed[rows] |= keys_at(derive_key("val_split"), hashes[rows]) >> np.uint64(64) - _DRAW_BITS
    return packed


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
