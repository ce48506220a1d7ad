"""The names of a dataset's splits."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from lightning_fastload.core.errors import ConfigError

T = TypeVar("T")

SPLITS = ("train", "val", "test", "predict")
EVALUATED = ("val", "test")
"""The stages that may have further sets, named as in "val_ood"."""

_SPELLINGS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"} | {
    split: split for split in SPLITS
}
_VALID = f"{', '.join(SPLITS)}, and val_NAME or test_NAME for further evaluation sets"


def split_named(name: object) -> str | None:
    """The one of `SPLITS` that a folder, key or table cell stands for, if any."""
    return _SPELLINGS.get(str(name).strip().lower())


def any_split_named(name: object) -> str | None:
    """Also a further evaluation set. Only for names that must be splits: a folder "test_tubes" may well be a class."""
    first, _, rest = str(name).strip().partition("_")
    stage = split_named(first)
    return f"{stage}_{rest}" if rest and stage in EVALUATED else split_named(name)


def stage_of(split: str) -> str:
    """The one of `SPLITS` in which a split is used."""
    return split.partition("_")[0]


def in_order(splits: Iterable[str]) -> list[str]:
    """By stage. Further evaluation sets follow "val" or "test" in the order given, which is their `dataloader_idx`."""
    return sorted(splits, key=lambda split: (SPLITS.index(stage_of(split)), split not in SPLITS))


def splits_of(stage: str, splits: Iterable[str]) -> list[str]:
    """Those of `splits` that are used in one of `SPLITS`, in the order of their loaders."""
    return in_order(split for split in splits if stage_of(split) == stage)


def by_split(sources: Mapping[str, T | None]) -> dict[str, T]:
    """A user's mapping under our names of the splits, without its empty entries."""
    result: dict[str, T] = {}
    for name, source in sources.items():
        split = any_split_named(name)
        if split is None:
            raise ConfigError(f"Unknown split {name!r}. Valid splits: {_VALID}.")
        if split in result:
            raise ConfigError(f"The {split} split is given twice: {', '.join(map(repr, sources))}.")
        if source is not None:
            result[split] = source
    if not result:
        raise ConfigError(f"The source names no split. Give at least one of: {_VALID}.")
    return result
