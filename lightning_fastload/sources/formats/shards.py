"""Tar shards in WebDataset's layout."""

import os
import re
import warnings
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.splits import split_named
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.files import MEMBER, ShardFiles
from lightning_fastload.sources.formats.base import Source, SourceFormat
from lightning_fastload.sources.formats.tar_index import index_tar
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import resolve
from lightning_fastload.sources.storage.base import CONCURRENT_READS, UNKNOWN, Storage
from lightning_fastload.sources.storage.paths import BRACES, is_hidden, is_pattern, shared_folder
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.tables.labels import Labels

SHARD_SUFFIX = ".tar"
MOST_SHARDS = 1_000_000

# Compressed ones are recognised so that the error can say what to do with them.
_ARCHIVE_SUFFIXES = (SHARD_SUFFIX, ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")


class ShardsFormat(SourceFormat):
    def recognises(self, source: Source) -> bool:
        if isinstance(source.given, list | tuple):
            return bool(source.given) and all(isinstance(one, str | os.PathLike) for one in source.given)
        if source.path.lower().endswith(_ARCHIVE_SUFFIXES):
            return not source.is_folder
        return is_pattern(source.path) and source.status is None

    def read(self, source: Source) -> dict[str, Part]:
        places = [(source.storage, source.path)] if source.path else [resolve(one) for one in source.given]
        if len({getattr(storage, "protocol", None) for storage, _ in places}) > 1:
            raise ConfigError("The shards of one list must all be on the same kind of storage.")
        for _, path in places:
            if not path.lower().endswith(_ARCHIVE_SUFFIXES) and not is_pattern(path):
                raise ConfigError(f"A list as the source holds {SHARD_SUFFIX} shards, and {path} is none.")
        storage = places[0][0]
        paths = [shard for _, path in places for shard in _find_shards(storage, path)]
        return open_shards(storage, paths, source.split, source.suffixes)


def expand_braces(pattern: str) -> list[str]:
    """As a shell expands {000..127} and {a,b}."""
    names, end = [""], 0
    for match in BRACES.finditer(pattern):
        first, last, words = match.groups()
        choices: Sequence[object] = words.split(",") if words else range(int(first), int(last) + 1)
        if not choices or len(names) * len(choices) > MOST_SHARDS:
            raise ConfigError(f"{match[0]} in {pattern} must count upwards, to at most {MOST_SHARDS:,} shards in all.")
        padded = not words and any(len(bound) > 1 and bound[0] == "0" for bound in (first, last))
        width = max(len(first), len(last)) if padded else 0
        between = pattern[end : match.start()]
        names, end = [name + between + str(choice).zfill(width) for name in names for choice in choices], match.end()
    return [name + pattern[end:] for name in names]


def _find_shards(storage: Storage, pattern: str) -> list[str]:
    if not is_pattern(pattern) or (not storage.is_remote and os.path.exists(pattern)):
        return [pattern]
    paths = []
    for name in expand_braces(pattern):
        found = storage.glob(name) if is_pattern(name) else [name]
        # A pattern such as train-* also matches the notes that lie beside the shards.
        found = [path for path in found if path == name or path.lower().endswith(SHARD_SUFFIX)]
        if not (found := [path for path in found if not is_hidden(os.path.basename(path))]):
            raise DataError(f"No {SHARD_SUFFIX} shard matches {name}. Patterns are for shards only.")
        paths += found
    return paths


def open_shards(storage: Storage, paths: list[str], split: str | None, suffixes: Collection[str]) -> dict[str, Part]:
    """The shards as `split`. If that is None, names such as train-0.tar and val-0.tar decide."""
    if len(set(paths)) < len(paths):
        raise ConfigError(f"The shard {max(paths, key=paths.count)} is given more than once.")
    groups = {split: paths} if split else _by_name(paths)
    return {name: _open(storage, group, sorted(suffixes), name) for name, group in groups.items()}


def _by_name(paths: list[str]) -> dict[str, list[str]]:
    shared = len(shared_folder(paths))
    groups: dict[str, list[str]] = {}
    for path in paths:
        named = [split for word in re.findall("[A-Za-z]+", path[shared:]) if (split := split_named(word))]
        groups.setdefault(named[-1] if named else "", []).append(path)
    if len(groups) == 1:
        return {"train": paths}
    if "" in groups:
        raise DataError(
            f"Some shards are named after a split, but {groups[''][0]} is not. "
            "Pass a mapping from each split to its shards."
        )
    return groups


def _open(storage: Storage, paths: list[str], suffixes: list[str], split: str) -> Part:
    if storage.is_remote:
        pool = ThreadPoolExecutor(CONCURRENT_READS)
        try:
            entries = list(pool.map(lambda path: _index(storage, path, suffixes), paths))
        finally:
            pool.shutdown(cancel_futures=True)
    else:
        entries = [_index(storage, path, suffixes) for path in paths]
    names = StringTable.joined([StringTable(entry.arrays["names"], entry.arrays["offsets"]) for entry in entries])
    if not len(names):
        raise DataError(f"No file in {paths[0]} or any other {split} shard ends in {', '.join(suffixes)}.")
    members = np.empty(len(names), MEMBER)
    members["shard"] = np.repeat(np.arange(len(paths)), [len(entry.arrays["places"]) for entry in entries])
    places = np.concatenate([entry.arrays["places"] for entry in entries])
    members["header_crc"], members["offset"], members["size"] = places.T
    numbers: dict[str, int] = {}
    values = []
    for entry in entries:
        known = [numbers.setdefault(label, len(numbers)) for label in entry.notes["labels"]]
        values.append(np.array([*known, UNLABELLED], np.int64)[entry.arrays["labels"]])
    if not numbers and split != "predict" and any(entry.notes["folders"] > 1 for entry in entries):
        message = f"{paths[0]} has no .cls files, so its samples are unlabelled. Folders in a shard are not classes."
        warnings.warn(message, FastloadWarning, stacklevel=2)
    stamps = np.array([entry.notes["stamp"] for entry in entries], np.int64)
    return Part(
        ShardFiles(storage, StringTable.of(paths), stamps, names, members),
        np.concatenate([entry.arrays["hashes"] for entry in entries]),
        Labels(np.concatenate(values), list(numbers), integers_are_indices=True),
    )


def _index(storage: Storage, path: str, suffixes: list[str]) -> Entry:
    status = storage.find(path)
    if status is None or status.is_folder:
        raise DataError(f"The shard {path} {'is a folder' if status else 'does not exist'}.")

    def build(_: Entry | None) -> Entry:
        entry = index_tar(storage, path, status.size, suffixes)
        return Entry(entry.notes | {"stamp": status.stamp}, entry.arrays)

    # One entry per shard, so that a new shard costs only its own scan.
    return IndexCache("shard", path, suffixes).get(lambda entry: entry.notes["stamp"] == status.stamp != UNKNOWN, build)
