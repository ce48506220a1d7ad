"""How a split is told: by the user's indices or masks, by the source's columns, by fractions or by times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.splits import EVALUATED, SPLITS, any_split_named, by_split, stage_of
from lightning_fastload.graph.readers.raw import Columns
from lightning_fastload.graph.readers.times import as_time
from lightning_fastload.graph.structure.content import Seeds, edge_type_named
from lightning_fastload.graph.tensors import as_array

_NO_SPLIT = ("", "none", "nan", "na", "n/a", "null", "-", "unlabeled", "unlabelled", "unused", "other")
_MASKS = {"val": ("val_mask", "valid_mask", "validation_mask")}


@dataclass(eq=False)
class Members:
    """A split's seeds of one type, while they are being prepared."""

    seeds: np.ndarray
    """Nodes (K,) or links (K, 2)."""
    rows: np.ndarray | None = None
    """Theirs in the tables of the graph's nodes or edges, where that is known."""
    listed_at: np.ndarray | None = None
    """The place of each in the user's list, if that has another order."""
    columns: Columns | None = None
    """Tables of their own."""
    negatives: np.ndarray | None = None
    negatives_per_link: int | None = None
    may_repeat: bool = False
    """Whether the format lets a link of training occur again later."""


def check_split(split: Any, timed: bool) -> None:
    if not (timed and _gives_starts(split)):
        if _gives_starts(split) and not all(isinstance(start, Real) for start in split.values()):
            raise ConfigError(f"split={split!r:.200} gives times, which needs time_attr=.")
        fractions_in(split)


def _gives_starts(split: Any) -> bool:
    """Training has no start, which tells times from fractions."""
    if not isinstance(split, Mapping) or "train" in (starts := by_split(split)):
        return False
    return all(isinstance(start, Real | str | date | np.datetime64) for start in starts.values())


def deal_by_time(members: Seeds, times: Mapping[Any, np.ndarray], split: Any, dated: bool) -> dict[str, Seeds]:
    """Training takes the earliest. `split` gives each split's share, or the time at which it starts."""
    if not _gives_starts(split):
        fractions = fractions_in(split) or {}
        dealt = deal(members, times, dict(sorted(fractions.items(), key=lambda item: _place_in_time(item[0]))))
    else:
        given = {name: as_time(start, dated, f"The start of {name}") for name, start in by_split(split).items()}
        starts = dict(sorted(given.items(), key=lambda item: item[1]))
        if list(starts) != sorted(starts, key=_place_in_time):
            raise ConfigError(f"split={split!r:.200} must start val before test.")
        shares = {kind: np.searchsorted(list(starts.values()), each, "right") for kind, each in times.items()}
        dealt = _shares(members, shares, ["train", *starts])
    for name, seeds in dealt.items():
        if not any(map(len, seeds.values())):
            every = np.concatenate(list(times.values()))
            span = [
                np.datetime64(int(each), "s") if dated else each for each in np.sort(every)[:: max(1, len(every) - 1)]
            ]
            raise DataError(
                f"split={split!r:.200} leaves nothing for {name}. It is taken by time, seeds of one time stay "
                f"together, and the times run from {' to '.join(map(str, span))}."
            )
    return dealt


def _place_in_time(split: str) -> int:
    return SPLITS.index(stage_of(split))


def is_dealt(split: Any) -> bool:
    """Whether the option gives fractions or times."""
    return _gives_starts(split) or fractions_in(split) is not None


def fractions_in(split: Any) -> dict[str, float] | None:
    """The share of each split, if that is what the `split` option gives. Raises for a malformed option."""
    if split is None or isinstance(split, str):
        return None
    if isinstance(split, Mapping):
        shares = by_split(split)
        if not any(isinstance(share, Real) for share in shares.values()):
            return None
    elif isinstance(split, Sequence) and 1 <= len(split) <= 3:
        shares = dict(zip(SPLITS, split, strict=False))
    else:
        shares = {}
    valid = all(isinstance(share, Real) and 0 <= float(share) <= 1 for share in shares.values())
    if not shares or not valid or not 0 < sum(shares.values()) <= 1 + 1e-6:
        raise ConfigError(
            "split must be a mapping from train, val and test to ids or masks, a column's name, or fractions that "
            f"add up to at most 1, such as [0.8, 0.1, 0.1]. It is {split!r:.200}."
        )
    return {name: float(share) for name, share in shares.items() if share > 0}


def given_splits(option: Any, columns: Mapping[Any, Columns]) -> dict[str, Any]:
    if isinstance(option, Mapping):
        return by_split(option)
    named = {kind: each.find(option or "split") for kind, each in columns.items()}
    if option and not any(named.values()):
        found = ", ".join(name for each in columns.values() for name in each.names()) or "none"
        raise DataError(f"split={option!r} names no column. There are: {found}.")
    given: dict[str, dict[Any, np.ndarray]] = {}
    for kind, each in columns.items():
        name = named[kind]
        for split, mask in (_masks_of_column(each, name) if name else _masks(each)).items():
            if mask.any():
                given.setdefault(split, {})[kind] = mask
    return given


def _masks(columns: Columns) -> dict[str, np.ndarray]:
    names = {split: columns.find(*_MASKS.get(split, (f"{split}_mask",))) for split in SPLITS}
    return {split: np.nan_to_num(columns.numbers(name)) != 0 for split, name in names.items() if name}


def _masks_of_column(columns: Columns, name: str) -> dict[str, np.ndarray]:
    codes, words = pd.factorize(columns.values(name).ravel(), use_na_sentinel=False)
    masks: dict[str, np.ndarray] = {}
    for code, word in enumerate(words):
        if split := any_split_named(word):
            masks[split] = masks.get(split, False) | (codes == code)
        elif str(word).lower() not in _NO_SPLIT:
            where = columns.locate(name, int((codes == code).argmax()))
            raise DataError(f"{where}: {str(word)!r} is not a split. Use {', '.join(SPLITS)}, or leave the cell empty.")
    return masks


def by_type(value: Any, likely: list[Any], kinds: list[Any], split: str) -> dict[Any, Any]:
    if not isinstance(value, Mapping):
        if len(likely) > 1:
            raise DataError(f"The graph is heterogeneous, so the {split} split must be a mapping by type: {kinds}.")
        return {likely[0]: value}
    typed = {}
    for name, members in value.items():
        kind = edge_type_named(name, kinds, f"The {split} split") if isinstance(kinds[0], tuple) else name
        if kind not in kinds:
            raise DataError(f"The {split} split names the type {name!r}, which is not one of {kinds}.")
        typed[kind] = members
    return {kind: typed[kind] for kind in kinds if kind in typed}


def as_mask(members: Any, count: int, split: str, what: str) -> np.ndarray | None:
    array = as_array(members)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    # Older data sets store masks as integers. As ids, so many zeros and ones could only be duplicates.
    flags = array.dtype.kind in "iu" and array.shape == (count,) and count > 2 and np.isin(array, (0, 1)).all()
    if array.dtype != bool and not flags:
        return None
    if array.shape != (count,):
        raise DataError(
            f"The {split} mask has the shape {array.shape}, but the graph has {count:,} {what}s. Pass one flag per "
            f"{what}, or their ids, with split=."
        )
    return array


def require_distinct(rows: np.ndarray, ids: np.ndarray, split: str, what: str) -> None:
    if (again := pd.Index(rows).duplicated()).any():
        raise DataError(
            f"The {split} split has {int(again.sum()):,} duplicate seed(s): the {what} {ids[again.argmax()]} occurs "
            "more than once. List each once."
        )


def deal(members: Seeds, draws: Mapping[Any, np.ndarray], fractions: Mapping[str, float]) -> dict[str, Seeds]:
    """Give each split its share of `members`, by the rank of their draws. Equal draws stay together."""
    ordered = np.sort(np.concatenate(list(draws.values())))
    ranks = np.rint(np.cumsum(list(fractions.values())) * len(ordered)).astype(np.int64)
    bounds = ordered[ranks[ranks < len(ordered)]]
    return _shares(members, {kind: bounds.searchsorted(each, "right") for kind, each in draws.items()}, list(fractions))


def _shares(members: Seeds, shares: Mapping[Any, np.ndarray], splits: list[str]) -> dict[str, Seeds]:
    return {
        split: {kind: each[shares[kind] == number] for kind, each in members.items()}
        for number, split in enumerate(splits)
    }


def is_held_out(split: str) -> bool:
    return stage_of(split) in EVALUATED


def are_kept_apart(*splits: str) -> bool:
    """Two sets for validation may share seeds, and so may two for testing. Anything may be predicted."""
    stages = set(map(stage_of, splits))
    return len(stages) == len(splits) and "predict" not in stages
