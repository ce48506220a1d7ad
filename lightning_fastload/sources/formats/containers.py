"""Finding and indexing the larger files of a source, such as its tar shards."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.sources.containers.members import PLACE, Containers
from lightning_fastload.sources.containers.zip_index import resolve_within
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.storage.base import CONCURRENT_READS, Stat, Storage
from lightning_fastload.sources.storage.paths import BRACES, is_hidden, is_pattern
from lightning_fastload.sources.storage.remote import RemoteStorage
from lightning_fastload.sources.strings import StringTable

MOST_SHARDS = 1_000_000


def find_containers(source: Source, suffixes: tuple[str, ...], noun: str) -> tuple[Storage, list[str]]:
    """Those that a path, a pattern or a list of them names."""
    places = [(source.storage, source.path)] if source.path else [resolve_within(one) for one in source.given]
    if len({(getattr(storage, "protocol", None), getattr(storage, "path", None)) for storage, _ in places}) > 1:
        raise ConfigError(f"The {noun}s of one list must all be on the same kind of storage.")
    storage = places[0][0]
    if isinstance(storage, RemoteStorage):
        storage = storage.signed_as({key: url for each, _ in places for key, url in vars(each)["signed"].items()})
    paths = [path for _, pattern in places for path in _matching(storage, pattern, suffixes, noun)]
    if len(set(paths)) < len(paths):
        raise ConfigError(f"The {noun} {Counter(paths).most_common(1)[0][0]} is given more than once.")
    return storage, paths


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


def _matching(storage: Storage, pattern: str, suffixes: tuple[str, ...], noun: str) -> list[str]:
    if not is_pattern(pattern) or (not storage.is_remote and os.path.exists(pattern)):
        return [pattern]
    paths = []
    for name in expand_braces(pattern):
        found = storage.glob(name) if is_pattern(name) else [name]
        # A pattern such as train-* also matches the notes that lie beside the shards.
        found = [path for path in found if path == name or path.lower().endswith(suffixes)]
        if not (found := [path for path in found if not is_hidden(os.path.basename(path))]):
            raise DataError(f"No {suffixes[0]} {noun} matches {name}. Patterns are for shards and Parquet files only.")
        paths += found
    return paths


def index_each(
    storage: Storage,
    paths: list[str],
    noun: str,
    key: Sequence[object],
    index: Callable[[str, Stat], Entry],
    is_usable: Callable[[Entry], bool] = lambda entry: True,
) -> tuple[Containers, list[Entry]]:
    """One cache entry per file, so that a new file costs only its own scan. `key` says what is indexed."""

    def indexed(path: str) -> tuple[Stat, Entry]:
        status = storage.find(path)
        if status is None or status.is_folder:
            raise DataError(f"The {noun} {path} {'is a folder' if status else 'does not exist'}.")
        cache = IndexCache(key[0], path, *key[1:])
        return status, cache.get_stamped(status.stamp, lambda: index(path, status), is_usable)

    storage.check_containers(paths)
    if storage.is_remote:
        pool = ThreadPoolExecutor(CONCURRENT_READS)
        try:
            found = list(pool.map(indexed, paths))
        finally:
            pool.shutdown(cancel_futures=True)
    else:
        found = list(map(indexed, paths))
    return Containers.of(storage, paths, [status for status, _ in found]), [entry for _, entry in found]


def joined_names(entries: list[Entry]) -> StringTable:
    return StringTable.joined([StringTable(entry.arrays["names"], entry.arrays["offsets"]) for entry in entries])


def joined_places(entries: list[Entry], array: str = "places") -> np.ndarray:
    """(samples, columns) of `PLACE`, from each entry's check, offset and size."""
    stored = np.concatenate([entry.arrays[array] for entry in entries])
    stored = stored[:, None] if stored.ndim == 2 else stored
    places = np.empty(stored.shape[:2], PLACE)
    places["container"] = np.repeat(np.arange(len(entries)), [len(entry.arrays[array]) for entry in entries])[:, None]
    places["check"], places["offset"], places["size"] = stored.transpose(2, 0, 1)
    return places
