"""Folders of classes, and folders of splits."""

import re
import warnings
from collections.abc import Collection
from pathlib import Path

import numpy as np

from lightning_fastload.cache.location import cache_dir
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.log import log
from lightning_fastload.core.splits import split_named
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.files import Files, files_in
from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.formats.shards import SHARD_SUFFIX, open_shards
from lightning_fastload.sources.listing import Listing, list_files
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import Storage
from lightning_fastload.sources.storage.paths import is_hidden, join
from lightning_fastload.tables.labels import Labels


class FolderFormat(SourceFormat):
    def recognises(self, source: Source) -> bool:
        return source.is_folder

    def read(self, source: Source) -> dict[str, Part]:
        storage, suffixes = source.storage, source.suffixes
        if source.split is None and (folders := _split_folders(storage, source.path, suffixes, source.classes)):
            return {split: _open(storage, folder, split, suffixes)[split] for split, folder in folders.items()}
        return _open(storage, source.path, source.split, suffixes)


def _split_folders(storage: Storage, root: str, suffixes: Collection[str], classes: list[str] | None) -> dict[str, str]:
    """The folder of each split below `root`. Empty if `root` is itself one split."""
    names = storage.subfolders(root)
    splits: dict[str, str] = {}
    for name in names:
        if (split := split_named(name)) and name not in (classes or ()):
            if split in splits:
                raise DataError(f"Both {splits[split]} and {join(root, name)} could be the {split} split.")
            splits[split] = join(root, name)
    others = [name for name in names if join(root, name) not in splits.values()]
    if splits and others:
        # Next to "bus" and "car", "train" is a class. Next to "masks", it is a split.
        (split, folder), *more = splits.items()
        rivals = (name for name in others if len(list_files(storage, join(root, name), suffixes).names))
        if not more and (rival := next(rivals, None)):
            doubt = (
                f"{folder} could be the {split} split, or a class like {rival!r} beside it. Pass "
                f"{{'train': {root!r}}} for classes, or {{{split!r}: {folder!r}}} for a split."
            )
            if not storage.subfolders(folder):
                raise DataError(doubt)
            warnings.warn(f"{doubt} It is taken as a split.", FastloadWarning, stacklevel=2)
        log.info("These folders of %s are not named like a split, and are left out: %s.", root, ", ".join(others))
    return splits


def _open(storage: Storage, root: str, split: str | None, suffixes: Collection[str]) -> dict[str, Part]:
    """A folder of samples or of shards. `split` is None where the names of shards may decide it."""
    if not storage.is_remote:
        _refuse_cache_within(root)
    listing = list_files(storage, root, suffixes)
    # A few pictures beside many shards are previews; an archive beside many pictures is what they were unpacked from.
    if len(listing.names) < 16:
        shards = list_files(storage, root, [SHARD_SUFFIX]).names
        if len(shards) > len(listing.names):
            return open_shards(storage, [join(root, shards[n]) for n in range(len(shards))], split, suffixes)
    if not len(listing.names):
        raise DataError(
            f"The folder {root} holds no {SHARD_SUFFIX} shard and no file with one of these suffixes: "
            f"{', '.join(sorted(suffixes))}. To read a manifest, pass its file; unpack compressed archives first."
        )
    files = files_in(storage, root, listing.names, listing.versions)
    if split == "predict" or listing.counts[0] == len(files):
        return {split or "train": Part(files, listing.hashes, Labels.none(len(files)))}
    return {split or "train": _by_class(listing, files)}


def _refuse_cache_within(root: str) -> None:
    """It would change the dataset, and its folders would count as classes. Below ~/.cache it is out of sight."""
    cache, folder = cache_dir("").resolve(), Path(root).resolve()
    if cache.is_relative_to(folder) and not any(map(is_hidden, cache.relative_to(folder).parts)):
        raise ConfigError(f"The cache {cache} lies within the dataset {root}. Set FASTLOAD_CACHE_DIR to another place.")


def _by_class(listing: Listing, files: Files) -> Part:
    tops = [folder.partition("/")[0] for folder in listing.folders]
    names = list(dict.fromkeys(tops[1:]))
    numbers = {"": UNLABELLED} | {name: number for number, name in enumerate(names)}
    values = np.repeat(np.array([numbers[top] for top in tops], np.int64), listing.counts)
    filled = {top for top, count in zip(tops, listing.counts, strict=True) if count}
    empty = tuple(join(listing.root, name) for name in names if name not in filled)
    if loose := int(listing.counts[0]):
        problem = f"{listing.root} has class folders, such as {names[0]!r}, but also {loose:,} files outside them"
        if loose >= len(files) - loose:
            raise DataError(
                f"{problem}, such as {listing.names[0]}. Move them into class folders, or move the subfolders away "
                f"to use it without labels. {{'predict': {listing.root!r}}} reads it whole."
            )
        warnings.warn(f"{problem}, which are left out: {listing.names[0]}.", FastloadWarning, stacklevel=2)
    if len(names) == 1 and not listing.counts[1] and len(listing.folders) > 3:
        inner = join(listing.root, names[0])
        message = f"All samples of {listing.root} are of the one class {names[0]!r}. Did you mean to pass {inner}?"
        warnings.warn(message, FastloadWarning, stacklevel=2)
    # As in training/cat and testing/cat. Real classes seldom hold nothing but folders.
    nested = [name for name, count in zip(listing.folders, listing.counts, strict=True) if name in filled and not count]
    trains = [name for name in nested if "train" in name.lower()]
    tests = [name for name in nested if re.search("test|val|dev", name.lower()) and name not in trains]
    if trains and tests:
        splits = {"train": join(listing.root, trains[0]), "val": join(listing.root, tests[0])}
        message = f"{trains[0]!r} and {tests[0]!r} are taken as classes. If they are splits, pass {splits}."
        warnings.warn(message, FastloadWarning, stacklevel=2)
    return Part(files, listing.hashes, Labels(values, names), empty_classes=empty).select(values != UNLABELLED)
