"""The names of a dataset's splits."""

from collections.abc import Mapping
from typing import TypeVar

from lightning_fastload.core.errors import ConfigError

T = TypeVar("T")

SPLITS = ("train", "val", "test", "predict")

_SPELLINGS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"} | {
    split: split for split in SPLITS
}


def split_named(name: object) -> str | None:
    """The split that a folder, key or table cell stands for, if any."""
    return _SPELLINGS.get(str(name).strip().lower())


def by_split(sources: Mapping[str, T | None]) -> dict[str, T]:
    """A user's mapping under the names in `SPLITS`, without its empty entries."""
    result: dict[str, T] = {}
    for name, source in sources.items():
        split = split_named(name)
        if split is None:
            raise ConfigError(f"Unknown split {name!r}. Valid splits: {', '.join(SPLITS)}.")
        if split in result:
            raise ConfigError(f"The {split} split is given twice: {', '.join(map(repr, sources))}.")
        if source is not None:
            result[split] = source
    if not result:
        raise ConfigError(f"The source names no split. Give at least one of: {', '.join(SPLITS)}.")
    return result
