"""From what a user passes as `source` to a catalog."""

import hashlib
import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from lightning_fastload.core.checks import check_number
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.splits import SPLITS, by_split
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.catalog import Catalog, Split
from lightning_fastload.sources.class_map import assign_targets, check_classes
from lightning_fastload.sources.formats import source_formats
from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.holdout import hold_out
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.part import Part


def open_catalog(
    source: Any, *, suffixes: Collection[str], classes: Sequence[str] | None = None, val_split: float | None = None
) -> Catalog:
    """Index `source`, taking the files whose lower-case suffix is in `suffixes`.

    Args:
        source: A folder, a manifest (a file, `Manifest` or DataFrame) or tar shards (a file, folder, list or pattern),
            local or at an fsspec URL, or what an installed format reads. Or a mapping from splits to one of these each.
        suffixes: Such as ".jpg".
        classes: The class names in the order of their indices. By default those of the train split, sorted.
        val_split: The share of each class of the train split that becomes the val split.

    Raises:
        ConfigError: An option is invalid.
        DataError: The data is missing, malformed or ambiguous.
    """
    given = check_classes(classes)
    if val_split is not None:
        val_split = check_number("val_split", val_split, 0, 1, exclusive=True)
    source = _revived(source)
    sources = by_split(source).items() if isinstance(source, Mapping) else [(None, source)]
    found: dict[str, Part] = {}
    for split, one in sources:
        found |= _read(Source(_revived(one), suffixes, split, given))
    parts = {split: found[split] for split in SPLITS if split in found}
    if val_split and "val" in parts:
        raise ConfigError(f"val_split={val_split} is given, but there is a val split already: {parts['val'].where(0)}.")
    _warn_of_leaks(parts)
    targets, names, kind = assign_targets(parts, given)
    # One picture without a label is there to be predicted on, under the settings of the training run.
    if val_split and "train" in parts and targets["train"][:2].tolist() != [UNLABELLED]:
        held = hold_out(parts["train"].hashes, targets["train"], kind, val_split)
        if not held.any():
            raise DataError(f"val_split needs a class with at least two samples; see {parts['train'].where(0)}.")
        parts["train"], parts["val"] = parts["train"].select(~held), parts["train"].select(held)
        targets["train"], targets["val"] = targets["train"][~held], targets["train"][held]
    return Catalog({split: _split(parts[split], targets[split]) for split in SPLITS if split in parts}, names, kind)


def names_splits(source: Any) -> bool:
    """Whether `source` is a mapping from splits to sources."""
    return isinstance(_revived(source), Mapping)


def _revived(source: Any) -> Any:
    """A `Manifest` that YAML gave as a mapping of its arguments."""
    if isinstance(source, Mapping) and str(source.get("class_path", "")).endswith("Manifest"):
        source = source.get("init_args", {})
    if not isinstance(source, Mapping) or "path" not in source:
        return source
    valid = [field.name for field in fields(Manifest)]
    if unknown := [name for name in source if name not in valid]:
        raise ConfigError(f"A manifest has no option {unknown[0]!r}. Valid options: {', '.join(valid)}.")
    return Manifest(**source)


def _read(source: Source) -> dict[str, Part]:
    """The split that `source` was passed as, or else whichever splits it has."""
    name, reader = _format_of(source)
    parts = by_split(reader.read(source))
    what = source.path or "The source"
    if source.split is not None:
        if source.split not in parts and len(parts) > 1:
            raise DataError(f"{what} has no {source.split} split, only {', '.join(parts)}.")
        parts = {source.split: parts.get(source.split, next(iter(parts.values())))}
    if empty := [split for split, part in parts.items() if not len(part)]:
        raise DataError(f"{what}, read as the format {name!r}, has no sample in its {empty[0]} split.")
    return parts


def _format_of(source: Source) -> tuple[str, SourceFormat]:
    for name, candidate in source_formats():
        if candidate.recognises(source):
            return name, candidate
    if not source.path:
        raise ConfigError(
            "A source is a path, a URL, a list of tar shards, a Manifest or a DataFrame, or a mapping from splits to "
            f"those, not {source.given!r:.80}."
        )
    if source.status is None:
        raise DataError(f"The {'file' if os.path.splitext(source.path)[1] else 'folder'} {source.path} does not exist.")
    raise DataError(f"{source.path} is a single sample. Pass its folder, or a manifest that lists it.")


def _warn_of_leaks(parts: dict[str, Part]) -> None:
    """Tables make it easy to list one file for both training and evaluation."""
    train = parts.get("train")
    for split in ("val", "test"):
        if train is None or not train.table or split not in parts or not parts[split].table:
            continue
        other = parts[split]
        suspects = np.flatnonzero(np.isin(other.hashes, train.hashes))[:1000].tolist()
        twins = np.flatnonzero(np.isin(train.hashes, other.hashes[suspects])).tolist()
        trained = {train.files.path(index) for index in twins}
        if (leak := next((index for index in suspects if other.files.path(index) in trained), None)) is not None:
            message = f"{other.where(leak)}: {other.files.path(leak)} is in both the train and the {split} split."
            warnings.warn(message, FastloadWarning, stacklevel=2)


def _split(part: Part, targets: np.ndarray) -> Split:
    digest = hashlib.sha256(np.ascontiguousarray(part.hashes).data)
    digest.update(np.ascontiguousarray(targets).reshape(-1).data)
    return Split(part.files, targets, digest.hexdigest()[:12])
