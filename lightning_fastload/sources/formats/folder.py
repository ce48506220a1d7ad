"""Folders of classes, and folders of splits."""

import os
import re
import warnings
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from lightning_fastload.cache.location import cache_dir
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.log import log
from lightning_fastload.core.splits import split_named
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.containers.zip import ZipStorage
from lightning_fastload.sources.fields import FileField
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.formats import left_out
from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.formats.hugging_face.parquet import read_parquet
from lightning_fastload.sources.formats.hugging_face.splits import hub_split, warn_of_missing_files
from lightning_fastload.sources.formats.numbered_lists import has_numbered_lists, read_numbered_lists
from lightning_fastload.sources.formats.shards import SHARD_SUFFIX, open_shards
from lightning_fastload.sources.formats.videos.frame_folders import as_frame_folders
from lightning_fastload.sources.listing import METADATA_NAMES, Listing, list_files
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import Storage
from lightning_fastload.sources.storage.paths import is_hidden, join
from lightning_fastload.sources.storage.remote_files import RemoteFiles
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.sources.videos import wants_videos
from lightning_fastload.tables.labels import Labels

_MOST_PREVIEWS = 15
_PROBES = 20
_COLUMN_OPTIONS = ("path_column", "label_columns", "label_separator", "split_column", "fold")


class FolderFormat(SourceFormat):
    def recognises(self, source: Source) -> bool:
        return source.is_folder

    def read(self, source: Source) -> dict[str, Part]:
        storage, root = source.storage, _without_wrappers(source)
        if has_numbered_lists(source, root):
            _refuse_column_options(source.options, root)
            return read_numbered_lists(source, root)
        folders = {} if source.split else _split_folders(storage, root, source.suffixes, source.classes)
        if not folders:
            return _open(source, root, source.split, None)
        # The Hub has more names for splits, and Parquet's own rules know them.
        has_other_names = any(hub_split(name, []) and not split_named(name) for name in storage.subfolders(root))
        if has_other_names and _parquet_files(storage, next(iter(folders.values()))):
            return _open(source, root, None, None)
        return {split: _open(source, folder, split, root)[split] for split, folder in folders.items()}


def _without_wrappers(source: Source) -> str:
    """Most zip files hold one folder with everything in it, and the Hub keeps the splits below data/."""
    storage, root = source.storage, source.path
    while isinstance(storage, ZipStorage) and len(names := storage.subfolders(root)) == 1:
        inner, name = join(root, names[0]), names[0]
        beside = [each for each in storage.descendants(root) if "/" not in each]
        if any(each.lower().endswith((*source.suffixes, SHARD_SUFFIX, *METADATA_NAMES)) for each in beside):
            break
        is_named_alike = Path(storage.path).stem == name or any(storage.find(join(inner, n)) for n in METADATA_NAMES)
        if name in (source.classes or ()) or (split_named(name) and source.split is None):
            break
        if has_numbered_lists(source, root):
            break
        if not (is_named_alike or split_named(name) or storage.subfolders(inner)):
            break
        root = inner
    if source.split is None and storage.subfolders(root) == ["data"] and "data" not in (source.classes or ()):
        inner = join(root, "data")
        return inner if any(map(split_named, storage.subfolders(inner))) else root
    return root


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


def _open(source: Source, root: str, split: str | None, parent: str | None) -> dict[str, Part]:
    """A folder of samples, shards or Parquet files. `split` is None where their names may decide it.

    `parent` is the folder of all splits, if this is one of them.
    """
    storage, options = source.storage, source.options
    if not storage.is_remote:
        _refuse_cache_within(root)
    listing = list_files(storage, root, source.suffixes)
    # A few pictures beside many shards are previews; an archive beside many pictures is what they were unpacked from.
    if (count := len(listing.names)) <= _MOST_PREVIEWS:
        if len(shards := list_files(storage, root, [SHARD_SUFFIX]).names) > count:
            warn_of_missing_files(root, shards)
            return open_shards(source, storage, [join(root, name) for name in shards], split)
        tables = _parquet_files(storage, root)
        if tables and (not count or len(tables) > count or any("-of-" in path for path in tables)):
            warn_of_missing_files(root, tables)
            inner = Source(root, source.suffixes, split, source.classes, source.fields, options)
            return read_parquet(inner, storage, tables)
    if not count and wants_videos(source.suffixes) and (extracted := as_frame_folders(listing)):
        listing, count = extracted, len(extracted.names)
    if not count:
        found = f" It holds {left_out.describe(kinds)}." if (kinds := listing.left_out()) else ""
        raise DataError(
            f"The folder {root} holds no {SHARD_SUFFIX} shard and no file with one of these suffixes: "
            f"{', '.join(sorted(source.suffixes))}.{found} To read a manifest or a zip file, pass that file; for "
            ".arrow files, pass datasets.load_from_disk(...); unpack other compressed archives first."
        )
    left_out.mention_other_files(root, listing.left_out(), source)
    if tables := _metadata_files(storage, listing, parent):
        from lightning_fastload.sources.formats.hugging_face.metadata import read_metadata  # It imports pandas.

        if (parts := read_metadata(source, listing, tables, split)) is not None:
            return parts
    else:
        _refuse_column_options(options, root)
    files = _files(storage, listing)
    part = Part(files, listing.hashes, Labels.none(count), fields=_files_beside(source, listing))
    if split != "predict":
        part = part if listing.counts[0] == count or options.label_columns == [] else _by_class(listing, part)
        if split in (None, "train") and options.label_columns is None:
            left_out.mention_label_files(source, listing, part.labels.names, parent)
    return {split or "train": part}


def _refuse_column_options(options: Manifest, root: str) -> None:
    given = [name for name in _COLUMN_OPTIONS if getattr(options, name) not in (None, [])]
    if options.target_kind not in (None, "class"):
        given.append("target_kind")
    if given:
        raise ConfigError(f"The Manifest's {given[0]} is for the columns of a table, but {root} has no metadata.csv.")


def _files(storage: Storage, listing: Listing) -> Files:
    files = storage.files(listing.root, listing.names)
    if isinstance(files, RemoteFiles):
        files.versions = listing.versions
    return files


def _parquet_files(storage: Storage, root: str) -> list[str]:
    names = list_files(storage, root, [".parquet"]).names
    return [join(root, name) for name in names if os.path.basename(name) not in METADATA_NAMES]


def _metadata_files(storage: Storage, listing: Listing, parent: str | None) -> list[str]:
    kinds = (listing.others or {}).values()
    own = [join(listing.root, each[name][1]) for each in kinds for name in METADATA_NAMES if name in each]
    # An index of version 1 does not know the other files of its own folder.
    folders = filter(None, [listing.root if listing.others is None else None, parent])
    beside = ([path for name in METADATA_NAMES if storage.find(path := join(folder, name))] for folder in folders)
    return own or next(filter(None, beside), [])


def _files_beside(source: Source, listing: Listing) -> dict[str, FileField]:
    """Fields as in 001.txt beside 001.jpg. Beyond a few that are tried, a missing one shows when it is read."""
    fields = {}
    for suffix in source.fields:
        names = StringTable.of(f"{name.rpartition('.')[0]}.{suffix}" for name in listing.names)
        for row in np.unique(np.linspace(0, len(names) - 1, _PROBES, dtype=np.int64)).tolist():
            if source.storage.find(path := join(listing.root, names[row])) is None:
                raise DataError(
                    f"{listing.root} has no field {suffix!r}: {path} does not exist, and no metadata.csv has it."
                )
        fields[suffix] = FileField(source.storage.files(listing.root, names), suffix)
    return fields


def _refuse_cache_within(root: str) -> None:
    """It would change the dataset, and its folders would count as classes. Below ~/.cache it is out of sight."""
    cache, folder = cache_dir("").resolve(), Path(root).resolve()
    if cache.is_relative_to(folder) and not any(map(is_hidden, cache.relative_to(folder).parts)):
        raise ConfigError(f"The cache {cache} lies within the dataset {root}. Set FASTLOAD_CACHE_DIR to another place.")


def _by_class(listing: Listing, part: Part) -> Part:
    tops = [folder.partition("/")[0] for folder in listing.folders]
    names = list(dict.fromkeys(tops[1:]))
    numbers = {"": UNLABELLED} | {name: number for number, name in enumerate(names)}
    values = np.repeat(np.array([numbers[top] for top in tops], np.int64), listing.counts)
    filled = {top for top, count in zip(tops, listing.counts, strict=True) if count}
    empty = tuple(join(listing.root, name) for name in names if name not in filled)
    if hint := left_out.masks_hint(listing, names) or left_out.shards_hint(listing, names):
        warnings.warn(hint, FastloadWarning, stacklevel=2)
    left_out.mention_archives_in_classes(listing)
    if loose := int(listing.counts[0]):
        problem = f"{listing.root} has class folders, such as {names[0]!r}, but also {loose:,} files outside them"
        if loose >= len(part) - loose:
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
    return replace(part, labels=Labels(values, names), empty_classes=empty).select(values != UNLABELLED)
