"""The files below a folder, in the order of torchvision's ImageFolder."""

import os
import socket
import time
import warnings
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.sources.containers.zip import ZipStorage
from lightning_fastload.sources.storage.base import CONCURRENT_READS, UNKNOWN, Storage, stamp_of
from lightning_fastload.sources.storage.local import is_folder
from lightning_fastload.sources.storage.paths import is_hidden, join
from lightning_fastload.sources.storage.remote import RemoteStorage
from lightning_fastload.sources.strings import StringTable

SETTLING_S = 2.0
"""A folder that changed this recently could change again within one tick of its clock, so it is not trusted."""

# Mounted buckets and FAT do not reliably update a folder's times when its content changes.
_UNRELIABLE_FILE_SYSTEMS = ("fuse", "vfat", "exfat", "msdos", "fat")

METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_MOST_KINDS = 32

Kinds = dict[str, tuple[int, str]]
"""How many files have each suffix or one of `METADATA_NAMES`, and the first of them."""
Others = dict[str, Kinds]
"""The files that are not listed, by folder."""


def kinds_of(names: Iterable[str]) -> Kinds:
    kinds: Kinds = {}
    for name in sorted(names):
        base = name.rpartition("/")[2]
        kind = base if base in METADATA_NAMES else os.path.splitext(base)[1].lower()
        if kind in kinds or len(kinds) < _MOST_KINDS or base in METADATA_NAMES:
            count, first = kinds.get(kind, (0, name))
            kinds[kind] = count + 1, first
    return kinds


@dataclass(frozen=True, eq=False)
class Listing:
    root: str
    names: StringTable
    """Relative to the root, with forward slashes."""
    hashes: NDArray[np.uint32]
    folders: list[str]
    """Every folder, "" for the root itself. Folder i holds `counts[i]` consecutive files."""
    counts: NDArray[np.int64]
    versions: NDArray[np.int64] | None
    """For object storage, each file's size and stamp."""
    others: Others | None
    """None where the index is of version 1."""

    def left_out(self) -> dict[str, tuple[int, str]]:
        """For each other suffix, the number of files and the first."""
        found: dict[str, tuple[int, str]] = {}
        for kinds in (self.others or {}).values():
            for kind, (count, first) in kinds.items():
                earlier = found.get(kind, (0, first))
                found[kind] = earlier[0] + count, earlier[1]
        return found


def list_files(storage: Storage, root: str, suffixes: Collection[str]) -> Listing:
    """The files with one of the lower-case `suffixes`, apart from hidden ones."""
    endings = tuple(sorted(suffixes))
    asked_at = time.time()

    def is_fresh(entry: Entry) -> bool:
        """Where only listing again shows what changed, a listing that ended while we waited is as good as ours."""
        return asked_at < entry.notes["listed_at"] <= time.time()

    if isinstance(storage, ZipStorage):
        entry = _sorted_out(storage.descendants(root), storage.subfolders(root), endings)[0]
    elif isinstance(storage, RemoteStorage):
        entry = IndexCache("objects", root, endings).get(is_fresh, lambda _: _list_objects(storage, root, endings))
    else:
        # The inode tells apart the local disks of nodes that share a home folder.
        cache, trusted = IndexCache("folder", root, os.stat(root).st_ino, endings), _keeps_folder_times(root)

        def is_current(entry: Entry) -> bool:
            fresh = is_fresh(entry) and entry.notes["host"] == socket.gethostname()
            return _is_unchanged(root, entry, trust_unsettled=fresh) if trusted else fresh

        entry = cache.get(is_current, lambda outdated: _Walk(root, endings, outdated if trusted else None).run())
    arrays = entry.arrays
    names = StringTable(arrays["names"], arrays["offsets"])
    folders, others = entry.notes["folders"], entry.notes.get("others")
    return Listing(root, names, arrays["hashes"], folders, arrays["counts"], arrays.get("versions"), others)


def _order(folder: str) -> tuple[str, str]:
    return folder.partition("/")[0], folder


def _list_objects(storage: RemoteStorage, root: str, endings: tuple[str, ...]) -> Entry:
    found = storage.children(root)
    tops = [name for name, status in found.items() if status.is_folder]
    with ThreadPoolExecutor(CONCURRENT_READS) as pool:
        for top, below in zip(tops, pool.map(lambda top: storage.descendants(join(root, top)), tops), strict=True):
            found.update((f"{top}/{name}", status) for name, status in below.items())
    entry, names = _sorted_out([name for name, status in found.items() if not status.is_folder], tops, endings)
    # The size of an encoded object is not that of its content.
    versions = [(UNKNOWN if found[name].is_encoded else found[name].size, found[name].stamp) for name in names]
    return Entry(entry.notes, entry.arrays | {"versions": np.array(versions, np.int64).reshape(-1, 2)})


def _sorted_out(files: list[str], tops: list[str], endings: tuple[str, ...]) -> tuple[Entry, list[str]]:
    by_folder: dict[str, list[str]] = {folder: [] for folder in ["", *tops]}
    others: dict[str, list[str]] = {}
    for name in files:
        (by_folder if name.lower().endswith(endings) else others).setdefault(name.rpartition("/")[0], []).append(name)
    folders = sorted(by_folder, key=_order)
    names = [name for folder in folders for name in sorted(by_folder[folder])]
    table = StringTable.of(names)
    arrays: dict[str, np.ndarray] = {
        "names": table.data,
        "offsets": table.offsets,
        "hashes": table.hashes(),
        "counts": np.array([len(by_folder[folder]) for folder in folders], np.int64),
    }
    kinds = {folder: kinds_of(others[folder]) for folder in sorted(others, key=_order)}
    return Entry({"folders": folders, "listed_at": time.time(), "others": kinds}, arrays), names


@dataclass
class _Folder:
    stamp: int
    names: StringTable
    hashes: NDArray[np.uint32]
    others: Kinds
    subfolders: list[str] = field(default_factory=list)


class _Walk:
    """One pass over a local tree, which reads only the folders that changed since `outdated` was made."""

    def __init__(self, root: str, endings: tuple[str, ...], outdated: Entry | None) -> None:
        self._root = root
        self._endings = endings
        self._known = _unpack(outdated) if outdated and "others" in outdated.notes else {}

    def run(self) -> Entry:
        found: dict[str, _Folder] = {}
        loops: dict[str, int] = {}
        real_root = os.path.realpath(self._root)
        # Each folder comes with the real paths of those that led to it.
        pending: list[tuple[str, tuple[tuple[str, str], ...]]] = [("", (("", real_root),))]
        detours: set[str] = set()
        while pending:
            folder, trail = pending.pop()
            found[folder] = self._read(folder)
            for child in found[folder].subfolders:
                path = os.path.join(self._root, child)
                if not os.path.islink(path):
                    pending.append((child, (*trail, (child, os.path.join(trail[-1][1], os.path.basename(child))))))
                    continue
                real = os.path.realpath(path)
                met = next((at for at, (_, earlier) in enumerate(trail) if _contains(real, earlier)), None)
                if met is None:
                    pending.append((child, (*trail, (child, real))))
                    continue
                loops[child] = _folder_stamp(path)
                # Where two folders link to each other, neither link makes the one's files part of the other.
                for name, target in trail[met + 1 :]:
                    if "/" in name and _contains(real_root, target) and os.path.islink(join(self._root, name)):
                        detours.add(name + "/")
        left_out = {folder for folder in found if (folder + "/").startswith(tuple(detours))} if detours else set()
        loops.update((folder, found.pop(folder).stamp) for folder in left_out)
        return _pack(found, loops)

    def _read(self, folder: str) -> _Folder:
        path = os.path.join(self._root, folder) if folder else self._root
        stamp = _folder_stamp(path)  # Before the scan, so that a change during it shows next time.
        if stamp != UNKNOWN and folder in self._known and self._known[folder].stamp == stamp:
            known = self._known[folder]
            if all(os.path.isdir(os.path.join(self._root, child)) for child in known.subfolders):
                return known
        prefix, names, subfolders, others = folder and folder + "/", [], [], []
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if is_hidden(name := entry.name):
                        continue
                    if is_folder(entry):
                        subfolders.append(prefix + name)
                    elif name.lower().endswith(self._endings):
                        names.append(prefix + name)
                    elif entry.is_symlink() and _is_dangling(entry.path):
                        stamp = UNKNOWN  # Its target may come back, which would not touch this folder.
                        message = f"The link {entry.path} leads nowhere, so whatever it stood for is left out."
                        warnings.warn(message, FastloadWarning, stacklevel=2)
                    elif not entry.is_symlink() or os.path.isfile(entry.path):
                        others.append(prefix + name)
        except OSError as error:
            raise DataError(f"Cannot list the folder {path}: {error.strerror}.") from error
        table = StringTable.of(sorted(names))
        return _Folder(stamp, table, table.hashes(), kinds_of(others), subfolders)


def _pack(found: dict[str, _Folder], loops: dict[str, int]) -> Entry:
    folders = sorted(found, key=_order)
    table = StringTable.joined([found[folder].names for folder in folders])
    arrays: dict[str, np.ndarray] = {
        "names": table.data,
        "offsets": table.offsets,
        "hashes": np.concatenate([found[folder].hashes for folder in folders]),
        "counts": np.array([len(found[folder].names) for folder in folders], np.int64),
        "stamps": np.array([found[folder].stamp for folder in folders], np.int64),
    }
    notes = {"folders": folders, "loops": loops, "listed_at": time.time(), "host": socket.gethostname()}
    return Entry(notes | {"others": {name: found[name].others for name in folders if found[name].others}}, arrays)


def _unpack(entry: Entry) -> dict[str, _Folder]:
    arrays, known, start = entry.arrays, {}, 0
    table = StringTable(arrays["names"], arrays["offsets"])
    for folder, count, stamp in zip(entry.notes["folders"], arrays["counts"], arrays["stamps"], strict=True):
        names, hashes = table.between(start, start + count), arrays["hashes"][start:][:count]
        known[folder] = _Folder(int(stamp), names, hashes, entry.notes["others"].get(folder, {}))
        start += count
    for folder in [*known, *entry.notes["loops"]]:
        if folder and (parent := folder.rpartition("/")[0]) in known:
            known[parent].subfolders.append(folder)
    return known


def _is_unchanged(root: str, entry: Entry, trust_unsettled: bool) -> bool:
    stamps: Iterable[tuple[str, int]] = zip(entry.notes["folders"], entry.arrays["stamps"].tolist(), strict=True)
    return all(
        trust_unsettled if stamp == UNKNOWN else stamp == _folder_stamp(os.path.join(root, folder))
        for folder, stamp in stamps
    )


def _folder_stamp(path: str) -> int:
    try:
        status = os.stat(path)
    except OSError:
        return UNKNOWN
    changed_at = status.st_mtime if os.name == "nt" else status.st_ctime
    if time.time() - changed_at < SETTLING_S:
        return UNKNOWN
    return stamp_of(status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def _keeps_folder_times(root: str) -> bool:
    real = os.path.realpath(root)
    mounts = [mount for mount in psutil.disk_partitions(all=True) if _contains(mount.mountpoint, real)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is None or not nearest.fstype.lower().startswith(_UNRELIABLE_FILE_SYSTEMS)


def _is_dangling(link: str) -> bool:
    try:
        os.stat(link)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _contains(folder: str, path: str) -> bool:
    return Path(path).is_relative_to(folder)
