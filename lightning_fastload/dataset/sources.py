"""What users pass as the source: Datasets and DataLoaders, alone or by split."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.splits import EVALUATED, by_split, in_order, stage_of
from lightning_fastload.runtime.samplers.indices import USE_CALLBACKS


def sources_by_split(source: Any) -> dict[str, Any]:
    """One map-style Dataset or one DataLoader for each split. Several for an evaluation become `val_0`, `val_1`."""
    found: dict[str, Any] = {}
    for split, given in (by_split(source) if isinstance(source, Mapping) else {"train": source}).items():
        several = _several(given)
        if several and stage_of(split) not in EVALUATED:
            raise ConfigError(
                f"The {split} source is a {type(given).__name__} of Datasets or DataLoaders, not of samples. Join them "
                "with torch's ConcatDataset, or give each a DataModule of its own. Only val and test may be several."
            )
        for name, each in ({f"{split}_{key}": each for key, each in several.items()} or {split: given}).items():
            if name in found:
                raise ConfigError(f"The {name} split is given twice.")
            _check(name, each)
            found[name] = each
    return {split: found[split] for split in in_order(found)}


def _several(given: Any) -> Mapping[Any, Any]:
    """The Datasets of a collection of them. Empty for a collection of samples."""
    if isinstance(given, list | tuple) and given and _is_dataset(given[0]):
        return dict(enumerate(given))
    return given if isinstance(given, dict) and given and _is_dataset(next(iter(given.values()))) else {}


def _is_dataset(item: Any) -> bool:
    if isinstance(item, Dataset | DataLoader):
        return True
    kind = type(item)
    if not _is_indexed(item) or isinstance(item, Sequence) or hasattr(kind, "keys") or hasattr(kind, "__array__"):
        return False
    # Samples with a length, such as a document or a molecule, can be iterated. Users' Datasets seldom can.
    return not hasattr(kind, "__iter__") or any(base.__name__.endswith("Dataset") for base in kind.__mro__)


def _is_indexed(item: Any) -> bool:
    return hasattr(item, "__getitem__") and hasattr(item, "__len__") and not isinstance(item, str | bytes)


def _check(split: str, source: Any) -> None:
    dataset, verb = (source.dataset, "loads") if isinstance(source, DataLoader) else (source, "is")
    for method in ("__iter__", "_get_iterator") if isinstance(source, DataLoader) else ():
        if getattr(type(source), method) is not getattr(DataLoader, method):
            raise ConfigError(
                f"The {split} source is a {type(source).__name__}, whose own {method} would be left out. "
                f"{USE_CALLBACKS}"
            )
    if isinstance(dataset, IterableDataset) or not _is_indexed(dataset):
        what = "an IterableDataset" if isinstance(dataset, IterableDataset) else f"a {type(dataset).__name__}"
        raise ConfigError(
            f"The {split} source {verb} {what}, but the plan needs a Dataset with __len__ and __getitem__. "
            f"{USE_CALLBACKS}"
        )
    if _several(dataset):
        raise ConfigError(f"The {split} source {verb} several Datasets, not samples. Give each a split of its own.")
