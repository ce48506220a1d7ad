"""Finds the samples of one tar file, and their labels, without reading the samples themselves."""

import json
import posixpath
import tarfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from lightning_fastload.cache.indexes import Entry
from lightning_fastload.core.errors import DataError, FastloadError
from lightning_fastload.sources.files import TAR_BLOCK
from lightning_fastload.sources.storage import Storage
from lightning_fastload.sources.storage.paths import is_hidden
from lightning_fastload.sources.strings import StringTable

LARGEST_LABEL_BYTES = 1 << 20
"""Also the limit for a long name or an extended header."""

_LABEL_SUFFIXES = ("cls", "cls2", "class", "label", "json")
_LABEL_KEYS = ("label", "cls", "class", "target")
_COMPRESSED = (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\x03\x04")


class _Member(NamedTuple):
    header_crc: int
    offset: int
    size: int
    label: str = ""


class _Window:
    """A file for `tarfile` that reads ahead, and that no damaged header can make read much."""

    def __init__(self, storage: Storage, path: str, size: int) -> None:
        self._storage, self.path, self.size = storage, path, size
        self._position, self._start, self._data = 0, 0, b""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= LARGEST_LABEL_BYTES or self._position < 0:
            raise tarfile.ReadError(f"a header or label of {size:,} bytes; the limit is {LARGEST_LABEL_BYTES:,}")
        size = max(0, min(size, self.size - self._position))
        end = self._start + len(self._data)
        if size and not self._start <= self._position <= end - size:
            # A request costs as much as megabytes do, unless the members are so large that it would bring one header.
            ahead = 4 << 20 if self._storage.is_remote and self._position - end < 1 << 20 else 1 << 13
            length = min(max(size, ahead), self.size - self._position)
            self._start, self._data = self._position, self._storage.read(self.path, self._position, length)
        at = self._position - self._start
        data = self._data[at : at + size]
        self._position += len(data)
        return data

    def read_at(self, position: int, size: int) -> bytes:
        self.seek(position)
        return self.read(size)


def index_tar(storage: Storage, path: str, size: int, suffixes: Collection[str]) -> Entry:
    members = _read_members(_Window(storage, path, size), tuple(suffixes))
    samples = _pair(path, members, tuple(suffixes))
    labels = sorted({sample.label for sample in samples.values()} - {""})
    numbers = {"": -1} | {label: number for number, label in enumerate(labels)}
    names = StringTable.of(samples)
    arrays: dict[str, np.ndarray] = {
        "names": names.data,
        "offsets": names.offsets,
        "hashes": names.hashes(salt=posixpath.basename(path)),
        "places": np.array([sample[:3] for sample in samples.values()], np.int64).reshape(-1, 3),
        "labels": np.array([numbers[sample.label] for sample in samples.values()], np.int64),
    }
    return Entry({"labels": labels, "folders": len({posixpath.dirname(name) for name in samples})}, arrays)


def _read_members(window: _Window, endings: tuple[str, ...]) -> dict[str, _Member]:
    members: dict[str, _Member] = {}
    links: dict[str, str] = {}
    for info in _headers(window):
        name = posixpath.normpath(info.name).lstrip("/")
        suffix = name.rpartition(".")[2].lower()
        is_label = suffix in _LABEL_SUFFIXES
        if info.isdir() or any(map(is_hidden, name.split("/"))) or not (is_label or name.lower().endswith(endings)):
            continue
        if name in members:
            raise DataError(f"The shard {window.path} holds {name} twice. Give each sample a name of its own.")
        if info.islnk() or info.issym():
            start = posixpath.dirname(name) if info.issym() else ""
            links[name] = posixpath.normpath(posixpath.join(start, info.linkname)).lstrip("/")
            members[name] = _Member(0, 0, 0)
        elif info.isreg() and not info.issparse():
            header_crc = zlib.crc32(window.read_at(info.offset_data - TAR_BLOCK, TAR_BLOCK))
            label = _read_label(window, info, suffix) if is_label else ""
            members[name] = _Member(header_crc, info.offset_data, info.size, label)
        else:
            raise DataError(f"{window.path}/{name} is a sparse or special file, which cannot be read in place.")
    for name, target in links.items():
        if target not in members or not members[target].offset:
            raise DataError(f"{window.path}/{name} links to {target}, which it lacks. Pack with tar --dereference.")
        members[name] = members[target]
    return members


def _headers(window: _Window) -> Iterator[tarfile.TarInfo]:
    if window.read_at(0, 8).startswith(_COMPRESSED) and window.read_at(257, 5) != b"ustar":
        raise DataError(f"{window.path} is compressed, so it cannot be read in place. Decompress it to a plain .tar.")
    position = 0
    try:
        # Archives that were joined end to end go on after the zeros that end the first.
        while position < window.size or not position:
            window.seek(position)
            file: Any = window
            archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
            while (info := archive.next()) is not None:
                if info.size < 0 or not position < archive.offset <= window.size:
                    raise tarfile.ReadError(f"{info.name} reaches past the end of the file")
                position = archive.offset
                archive.members.clear()  # type: ignore[attr-defined]
                yield info
                window.seek(position)
            # `tarfile` takes a damaged header for the end of the archive, and would drop the rest without a word.
            if window.read_at(position, TAR_BLOCK) != bytes(TAR_BLOCK):
                raise tarfile.ReadError("neither a valid header nor the end of the archive")
            while position < window.size and not window.read_at(position, TAR_BLOCK).strip(b"\0"):
                position += TAR_BLOCK
    except FastloadError:
        raise
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise DataError(
            f"The shard {window.path} is truncated, damaged or no tar file: at byte {position:,}: {error}."
        ) from error


def _read_label(window: _Window, info: tarfile.TarInfo, suffix: str) -> str:
    where = f"{window.path}/{info.name}"
    if info.size > LARGEST_LABEL_BYTES:
        raise DataError(f"{where} has {info.size:,} bytes; the limit for a label is {LARGEST_LABEL_BYTES:,}.")
    try:
        label: Any = window.read_at(info.offset_data, info.size).decode("utf-8-sig")
        if suffix == "json":
            record = json.loads(label)
            found = (record[key] for key in _LABEL_KEYS if record.get(key) is not None)
            label = next(found, "") if isinstance(record, dict) else ""
    except FastloadError:
        raise
    except (ValueError, RecursionError) as error:
        raise DataError(f"Cannot read a label from {where}: {error}.") from error
    if not isinstance(label, str | int) or not str(label).strip().isprintable():
        raise DataError(f"{where} holds {label!r:.60}, but a label in a shard must be one class name or integer.")
    return str(label).strip()


def _pair(path: str, members: dict[str, _Member], endings: tuple[str, ...]) -> dict[str, _Member]:
    """The samples in the archive's order, each with the label that shares its name."""
    labels: dict[str, str] = {}
    for name, member in sorted(members.items(), key=lambda item: not item[0].lower().endswith(".json")):
        if member.label:
            labels[name.rpartition(".")[0]] = member.label
    stems = {name: name.rpartition(".")[0] for name in members if name.lower().endswith(endings)}
    plain = set(stems.values())
    samples, uses = {}, Counter[str]()
    for name, stem in stems.items():
        folder, slash, base = name.rpartition("/")
        key = stem if stem in labels else folder + slash + base.partition(".")[0]
        if key != stem and key in plain:
            continue  # a.mask.png belongs to the sample a.jpg.
        uses[key] += key in labels
        if uses[key] > 1:
            raise DataError(f"The sample {key} of {path} has several files to choose from, such as {name}.")
        samples[name] = members[name]._replace(label=labels.get(key, ""))
    if orphan := next((key for key in labels if not uses[key]), None):
        raise DataError(f"The sample {orphan} of {path} has a label, but no file ending in {', '.join(endings)}.")
    return samples
