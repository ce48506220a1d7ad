"""From what a user passes as `source` to a catalog."""

import hashlib
import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields as options_of
from typing import Any

import numpy as np

from lightning_fastload.core.checks import check_number
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.splits import EVALUATED, by_split, in_order, stage_of
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.catalog import Catalog, Split
from lightning_fastload.sources.fields import check_fields
from lightning_fastload.sources.formats import TAKE_OPTIONS, source_formats
from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.formats.videos.format import VideoListFormat
from lightning_fastload.sources.formats.videos.segments import read_with_rows
from lightning_fastload.sources.labelling.class_list import Classes, check_classes
from lightning_fastload.sources.labelling.class_map import assign_targets
from lightning_fastload.sources.labelling.groups import BY_FOLDER, group_hashes, warn_of_split_groups
from lightning_fastload.sources.labelling.holdout import hold_out, hold_out_groups
from lightning_fastload.sources.manifest import Manifest, is_hub_dataset
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage.signed import scrubbing_errors
from lightning_fastload.sources.strings import are_among


@scrubbing_errors()
def open_catalog(
    source: Any,
    *,
    suffixes: Collection[str],
    classes: Classes | None = None,
    val_split: float | None = None,
    val_groups: str | None = None,
    fields: Sequence[str] | None = None,
) -> Catalog:
    """Index `source`, taking the files whose lower-case suffix is in `suffixes`.

    Args:
        source: A folder or zip file, a manifest (a file, `Manifest` or DataFrame), or tar shards or Parquet files (a
            file, folder, list or pattern), local or at an fsspec URL; a `datasets.Dataset`; or what an installed
            format reads. Or a mapping from splits to one of these each.
        suffixes: Such as ".jpg".
        classes: The class names in the order of their indices, or a file of them. By default those that the source
            states, or else those of the train split, sorted.
        val_split: The share of each class of the train split that becomes the val split.
        val_groups: "folder" or a field. Samples that have the same stay on one side of `val_split`.
        fields: Further columns or members, for `Split.fields`.

    Raises:
        ConfigError: An option is invalid.
        DataError: The data is missing, malformed or ambiguous.
    """
    given, wanted = check_classes(classes), check_fields(fields)
    if val_split is not None:
        val_split = check_number("val_split", val_split, 0, 1, exclusive=True)
    check_val_groups(val_groups, val_split)
    found: dict[str, Part] = {}
    for split, one in each_source(source):
        groups = [val_groups] if val_groups not in (None, BY_FOLDER, *wanted) and split in (None, "train") else []
        read = _read(Source(one, suffixes, split and stage_of(split), given, (*wanted, *filter(None, groups))))
        found |= read if split is None else {split: read[stage_of(split)]}
    parts = {split: found.pop(split) for split in in_order(found)}
    if val_split and "val" in parts:
        raise ConfigError(f"val_split={val_split} is given, but there is a val split already: {parts['val'].where(0)}.")
    _warn_of_leaks(parts)
    targets, names, kind = assign_targets(parts, given)
    # One picture without a label is there to be predicted on, under the settings of the training run.
    if val_split and "train" in parts and targets["train"][:2].tolist() != [UNLABELLED]:
        held = held_out(parts["train"], targets["train"], kind, val_split, val_groups)
        parts["train"], parts["val"] = parts["train"].select(~held), parts["train"].select(held)
        targets["train"], targets["val"] = targets["train"][~held], targets["train"][held]
    return Catalog({split: _split(parts[split], targets[split], wanted) for split in in_order(parts)}, names, kind)


def check_val_groups(val_groups: str | None, val_split: float | None) -> None:
    if val_groups is not None and (not isinstance(val_groups, str) or not val_groups):
        raise ConfigError(f'val_groups must be "{BY_FOLDER}" or the name of a column, not {val_groups!r}.')
    if val_groups is not None and val_split is None:
        raise ConfigError("val_groups has no effect without val_split.")


def held_out(train: Part, targets: np.ndarray, kind: str, share: float, groups: str | None) -> np.ndarray:
    if groups is None:
        held = hold_out(train.hashes, targets, kind, share)
        warn_of_split_groups(train, targets, held)
    else:
        held = hold_out_groups(group_hashes(train, groups), targets, kind, share)
    if not held.any():
        units = "samples" if groups is None else f"groups (val_groups={groups!r})"
        raise DataError(f"val_split needs a class with at least two {units}; see {train.where(0)}.")
    return held


def each_source(source: Any) -> Iterator[tuple[str | None, Any]]:
    """Those of a mapping with their splits, or else the only one with None."""
    source = _revived(source)
    is_mapping = isinstance(source, Mapping) and not is_hub_dataset(source)
    for split, one in by_split(source).items() if is_mapping else [(None, source)]:
        yield split, _revived(one)


def names_splits(source: Any) -> bool:
    """Whether `source` is a mapping from splits to sources."""
    return isinstance(_revived(source), Mapping)


def _revived(source: Any) -> Any:
    """A `Manifest` that YAML gave as a mapping of its arguments."""
    if isinstance(source, Mapping) and str(source.get("class_path", "")).endswith("Manifest"):
        source = source.get("init_args", {})
    if not isinstance(source, Mapping) or "path" not in source:
        return source
    valid = [field.name for field in options_of(Manifest)]
    if unknown := [name for name in source if name not in valid]:
        raise ConfigError(f"A manifest has no option {unknown[0]!r}. Valid options: {', '.join(valid)}.")
    return Manifest(**source)


def _read(source: Source) -> dict[str, Part]:
    """The split that `source` was passed as, or else whichever splits it has."""
    source = _unwrapped(source)
    name, reader = _format_of(source)
    parts = by_split(read_with_rows(reader.read, source))
    what = source.path or "The source"
    if source.split is not None:
        if source.split not in parts and len(parts) > 1:
            raise DataError(f"{what} has no {source.split} split, only {', '.join(parts)}.")
        parts = {source.split: parts.get(source.split, next(iter(parts.values())))}
    if lacking := [field for field in source.fields for part in parts.values() if field not in part.fields]:
        raise DataError(f"{what}, read as the format {name!r}, has no field {lacking[0]!r}.")
    if empty := [split for split, part in parts.items() if not len(part)]:
        raise DataError(f"{what}, read as the format {name!r}, has no sample in its {empty[0]} split.")
    return parts


def _unwrapped(source: Source) -> Source:
    """A `Manifest` may also hold the options for a source that is no table of paths."""
    if not isinstance(manifest := source.given, Manifest) or VideoListFormat().recognises(source):
        return source
    inner = Source(manifest.path, source.suffixes, source.split, source.classes, source.fields, manifest)
    if not any(each.recognises(inner) for name, each in source_formats() if name in TAKE_OPTIONS):
        return source
    if unused := [name for name in ("root", "path_template") if getattr(manifest, name) is not None]:
        raise ConfigError(f"{unused[0]} is for a table of paths, and {inner.path or 'this source'} is none.")
    return inner


def _format_of(source: Source) -> tuple[str, SourceFormat]:
    for name, candidate in source_formats():
        if candidate.recognises(source):
            return name, candidate
    if not source.path:
        raise ConfigError(
            "A source is a path, a URL, a list of shards, a Manifest, a DataFrame or a datasets.Dataset, or a "
            f"mapping from splits to those, not {source.given!r:.80}."
        )
    if source.status is None:
        raise DataError(f"The {'file' if os.path.splitext(source.path)[1] else 'folder'} {source.path} does not exist.")
    raise DataError(f"{source.path} is a single sample. Pass its folder, or a manifest that lists it.")


def _warn_of_leaks(parts: dict[str, Part]) -> None:
    """Tables make it easy to list one file for both training and evaluation."""
    train = parts.get("train")
    for split, other in parts.items():
        if train is None or not train.table or stage_of(split) not in EVALUATED or not other.table:
            continue
        suspects = np.flatnonzero(are_among(other.hashes, train.hashes))[:1000].tolist()
        twins = np.flatnonzero(are_among(train.hashes, other.hashes[suspects])).tolist()
        trained = {train.files.path(index) for index in twins}
        if (leak := next((index for index in suspects if other.files.path(index) in trained), None)) is not None:
            message = f"{other.where(leak)}: {other.files.path(leak)} is in both the train and the {split} split."
            warnings.warn(message, FastloadWarning, stacklevel=2)


def _split(part: Part, targets: np.ndarray, fields: Sequence[str]) -> Split:
    digest = hashlib.sha256(np.ascontiguousarray(part.hashes).data)
    digest.update(np.ascontiguousarray(targets).reshape(-1).data)
    return Split(part.files, targets, digest.hexdigest()[:12], {name: part.fields[name] for name in fields})
