"""From what a user passes as `source` to a catalog."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from lightning_fastload.core.checks import check_number
from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.splits import SPLITS, by_split
from lightning_fastload.sources.catalog import UNLABELLED, Catalog, Split
from lightning_fastload.sources.class_map import assign_targets, check_classes
from lightning_fastload.sources.folders import open_folder, split_folders
from lightning_fastload.sources.holdout import hold_out
from lightning_fastload.sources.manifest import Manifest, is_frame
from lightning_fastload.sources.manifest_parts import open_manifest, warn_of_leaks
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.shards import SHARD_SUFFIX, find_shards, is_pattern, open_shards
from lightning_fastload.sources.storage import resolve

_ARCHIVE_SUFFIXES = (SHARD_SUFFIX, ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")


def open_catalog(
    source: Any, *, suffixes: Collection[str], classes: Sequence[str] | None = None, val_split: float | None = None
) -> Catalog:
    """Index `source`, taking the files whose lower-case suffix is in `suffixes`.

    Args:
        source: A folder, a manifest (a file, `Manifest` or DataFrame) or tar shards (a file, folder, list or pattern),
            local or at an fsspec URL. Or a mapping from splits to one of these each.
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
    if isinstance(source, Mapping):
        found = {split: _open(_revived(one), split, suffixes, given)[split] for split, one in by_split(source).items()}
    else:
        found = _open(source, None, suffixes, given)
    parts = {split: found[split] for split in SPLITS if split in found}
    if val_split and "val" in parts:
        raise ConfigError(f"val_split={val_split} is given, but there is a val split already: {parts['val'].where(0)}.")
    warn_of_leaks(parts)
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


def _open(source: Any, split: str | None, suffixes: Collection[str], classes: list[str] | None) -> dict[str, Part]:
    """One thing as `split`, or as whichever splits it has if that is None."""
    if isinstance(source, Manifest) or is_frame(source):
        return open_manifest(source if isinstance(source, Manifest) else Manifest(source), split, suffixes)
    if isinstance(source, list | tuple) and source and all(isinstance(one, str | os.PathLike) for one in source):
        return _open_shard_list(source, split, suffixes)
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(
            "A source is a path, a URL, a list of tar shards, a Manifest or a DataFrame, or a mapping from splits to "
            f"those, not {source!r:.80}."
        )
    storage, path = resolve(source)
    status = None if storage.is_remote and is_pattern(path) and path.endswith(SHARD_SUFFIX) else storage.find(path)
    if status is not None and status.is_folder:
        if split is None and (folders := split_folders(storage, path, suffixes, classes)):
            return {name: open_folder(storage, folder, name, suffixes)[name] for name, folder in folders.items()}
        return open_folder(storage, path, split, suffixes)
    if path.lower().endswith(_ARCHIVE_SUFFIXES) or (status is None and is_pattern(path)):
        return open_shards(storage, find_shards(storage, path), split, suffixes)
    if status is None:
        raise DataError(f"The {'file' if os.path.splitext(path)[1] else 'folder'} {path} does not exist.")
    if path.lower().endswith(tuple(suffixes)):
        raise DataError(f"{path} is a single sample. Pass its folder, or a manifest that lists it.")
    return open_manifest(Manifest(path), split, suffixes)


def _open_shard_list(sources: Sequence[Any], split: str | None, suffixes: Collection[str]) -> dict[str, Part]:
    places = [resolve(source) for source in sources]
    if len({getattr(storage, "protocol", None) for storage, _ in places}) > 1:
        raise ConfigError("The shards of one list must all be on the same kind of storage.")
    for _, path in places:
        if not path.lower().endswith(_ARCHIVE_SUFFIXES) and not is_pattern(path):
            raise ConfigError(f"A list as the source holds {SHARD_SUFFIX} shards, and {path} is none.")
    storage = places[0][0]
    return open_shards(storage, [shard for _, path in places for shard in find_shards(storage, path)], split, suffixes)


def _split(part: Part, targets: np.ndarray) -> Split:
    digest = hashlib.sha256(np.ascontiguousarray(part.hashes).data)
    digest.update(np.ascontiguousarray(targets).reshape(-1).data)
    return Split(part.files, targets, digest.hexdigest()[:12])
