"""A zip file as a folder. Its members' names are only ever looked up, and never used as paths on a disk."""

import fnmatch
import os
import re
import struct
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng  # Its CRC-32 is ten times as fast as that of Python's zlib.

from lightning_fastload.cache.blocks import MOST_BYTES_IN_MEMORY
from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.containers.members import Members
from lightning_fastload.sources.files import Files, Selection
from lightning_fastload.sources.storage import base
from lightning_fastload.sources.storage.base import (
    UNKNOWN,
    ChangedError,
    MissingFileError,
    Stat,
    Storage,
    check_file_size,
    stamp_of,
)
from lightning_fastload.sources.storage.paths import join, spellings_of
from lightning_fastload.sources.strings import StringTable

LOCAL_HEADER = struct.Struct("<4s22xHH")
"""The signature, and the lengths of the name and of the extra field."""
STORED = -1

_PAGE_BYTES = 1 << 16


@dataclass(frozen=True, eq=False)
class ZipMembers(Members):
    """A place reaches from the member's own header to the next, and `check` is the CRC-32 of its content."""

    lengths: NDArray[np.int64] = field(kw_only=True)
    """Per member, the size of its content, and that of its deflated form or `STORED`."""

    def read(self, index: int) -> bytes:
        check_file_size(self.path(index), int(self.lengths[index, 0]))
        return super().read(index)

    def read_cached(self, index: int) -> bytes | None:
        return super().read_cached(index) if self.lengths[index, 0] <= base.LARGEST_FILE_BYTES else None

    def unwrap(self, index: int, stored: bytes) -> bytes:
        size, deflated = self.lengths[index].tolist()
        start = self.content_start(index, stored)
        data = stored[start : start + size] if deflated == STORED else self._inflated(index, memoryview(stored)[start:])
        if zlib_ng.crc32(data) != self.places["check"][index, 0]:
            raise BadFileError(self.path(index), "it fails the archive's checksum")
        return data

    def _inflated(self, index: int, stored: memoryview) -> bytes:
        size, deflated = self.lengths[index].tolist()
        try:
            # One byte more shows a member that understates its size, without unpacking the rest.
            data = zlib_ng.decompressobj(-zlib_ng.MAX_WBITS).decompress(stored[:deflated], size + 1)
        except zlib_ng.error as error:  # type: ignore[misc]
            raise BadFileError(self.path(index), f"its compressed data is damaged ({error})") from error
        if len(data) != size:
            raise BadFileError(self.path(index), f"it does not unpack to the {size:,} bytes that the archive states")
        return data

    def content_start(self, index: int, head: bytes) -> int:
        signature, *lengths = LOCAL_HEADER.unpack(head[: LOCAL_HEADER.size].ljust(LOCAL_HEADER.size))
        start, (size, deflated) = LOCAL_HEADER.size + sum(lengths), self.lengths[index].tolist()
        end = start + (size if deflated == STORED else deflated)
        if signature != b"PK\x03\x04" or end > self.places["size"][index, 0]:
            raise BadFileError(self.path(index), "the archive is damaged where it should lie")
        return start


class ZipStorage(Storage):
    """Paths start with that of the archive, as in `flowers.zip/train/rose/1.jpg`."""

    def __init__(self, members: ZipMembers, by_name: NDArray[np.int64]) -> None:
        self.members, self._by_name = members, by_name
        self.path, self._outer = members.containers.paths[0], members.containers.storage
        self.is_remote, self.session = self._outer.is_remote, self._outer.session
        self._starts: dict[int, int] = {}

    def stat(self, path: str) -> Stat:
        if (index := self._find(path)) is not None:
            size, check = int(self.members.lengths[index, 0]), int(self.members.places["check"][index, 0])
            return Stat(False, size, stamp_of(size, check))
        if path == self.path or (path.startswith(self.path + "/") and self._below(path)):
            return Stat(True, 0, UNKNOWN)
        raise MissingFileError(path, "the archive has no such member")

    def read(self, path: str, start: int, size: int) -> bytes:
        return self._read(path, start, size, self._outer.read_pinned)

    def read_part(self, path: str, start: int, size: int, pin: int) -> bytes:
        return self._read(path, start, size, self._outer.read_part)

    def read_whole(self, path: str, status: Stat) -> bytes:
        return self.members.read(self._require(path))

    def check_containers(self, paths: list[str]) -> None:
        lengths, budget = self.members.lengths[list(map(self._require, paths))], self.members.cache.budget
        if (nbytes := int(lengths[lengths[:, 1] != STORED, 0].sum())) > max(0.8 * budget, MOST_BYTES_IN_MEMORY):
            raise DataError(
                f"{paths[0]} and the files beside it are deflated, so they must be unpacked into the cache, which "
                f"holds too little for their {nbytes / 1e9:.3g} GB. Unpack them, or raise FASTLOAD_REMOTE_CACHE_GB."
            )

    def subfolders(self, path: str) -> list[str]:
        found, rows, skipped = [], self._below(path), len(self._prefix(path))
        while rows:
            name, slash, _ = self._name(rows[0])[skipped:].partition(b"/")
            if slash:
                found.append(os.fsdecode(name))
            rows = range(self._below(join(path, found[-1])).stop if slash else rows[0] + 1, rows.stop)
        return sorted(found)

    def descendants(self, path: str) -> list[str]:
        skipped = len(self._prefix(path))
        return [os.fsdecode(self._name(row)[skipped:]) for row in self._below(path)]

    def glob(self, pattern: str) -> list[str]:
        matches = re.compile(fnmatch.translate(pattern.removeprefix(self.path + "/").replace("**/", "*"))).match
        return [join(self.path, name) for name in self.descendants(self.path) if matches(name)]

    def files(self, root: str, names: StringTable) -> Files:
        prefix, everything = self._prefix(root), self.members.names
        known = {everything.encoded(index)[len(prefix) :]: index for index in self._by_name[self._rows(root)].tolist()}
        found = np.fromiter((known.get(name, UNKNOWN) for name in names.each_encoded()), np.int64, len(names))
        for at in np.flatnonzero(found == UNKNOWN).tolist():
            if (index := self._find(join(root, names[at]))) is None:
                return _ByName(self, root, names)
            found[at] = index
        return Selection(self.members, found)

    def _read(self, path: str, start: int, size: int, read_outer: Any) -> bytes:
        index, pin = self._require(path), int(self.members.containers.pins[0])
        whole, deflated = self.members.lengths[index].tolist()
        if (size := min(size, whole - start)) <= 0:
            return b""
        if deflated != STORED:
            pages = range(start // _PAGE_BYTES, (start + size - 1) // _PAGE_BYTES + 1)
            return b"".join(self._page(index, page) for page in pages)[start % _PAGE_BYTES :][:size]
        if index not in self._starts:
            offset = int(self.members.places["offset"][index, 0])
            head = self._outer.read_part(self.path, offset, LOCAL_HEADER.size, pin)
            self._starts[index] = offset + self.members.content_start(index, head)
        if len(data := read_outer(self.path, self._starts[index] + start, size, pin)) != size:
            raise ChangedError(self.path)
        return data

    def _page(self, index: int, page: int) -> bytes:
        """A deflated shard has no ranges, so it is unpacked into the cache."""

        def unpack() -> list[memoryview]:
            data = memoryview(self.members.read(index))
            return [data[start : start + _PAGE_BYTES] for start in range(0, len(data), _PAGE_BYTES)]

        path, is_tight = self.members.path(index), self.members.cache.budget < 2 * MOST_BYTES_IN_MEMORY
        return self.members.cache.read((path, self.stat(path).stamp), page, unpack, f"unpacking {path}", is_tight)

    def _name(self, row: int) -> bytes:
        return self.members.names.encoded(self._by_name[row])

    def _prefix(self, folder: str) -> bytes:
        return os.fsencode(folder[len(self.path) + 1 :] + "/").lstrip(b"/")

    def _row_of(self, name: bytes) -> int:
        return bisect_left(range(len(self._by_name)), name, key=self._name)

    def _below(self, folder: str) -> range:
        prefix = self._prefix(folder)
        return range(self._row_of(prefix), self._row_of(prefix[:-1] + b"0") if prefix else len(self._by_name))

    def _rows(self, folder: str) -> slice:
        return slice((rows := self._below(folder)).start, rows.stop)

    def _find(self, path: str) -> int | None:
        if not path.startswith(self.path + "/"):
            return None
        for name in map(os.fsencode, spellings_of(os.path.normpath(path[len(self.path) + 1 :]))):
            if (row := self._row_of(name)) < len(self._by_name) and self._name(row) == name:
                return int(self._by_name[row])
        return None

    def _require(self, path: str) -> int:
        if (index := self._find(path)) is None:
            raise MissingFileError(path, "the archive has no such member")
        return index


@dataclass(frozen=True, eq=False)
class _ByName(Files):
    """For a list with files that the archive lacks, each of which is a bad file when it is read."""

    storage: ZipStorage
    root: str
    names: StringTable

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_remote(self) -> bool:
        return self.storage.is_remote

    def path(self, index: int) -> str:
        return join(self.root, self.names[index])

    def read(self, index: int) -> bytes:
        return self.storage.read_whole(self.path(index), self.storage.stat(self.path(index)))

    def stamp(self, index: int) -> int:
        return self.storage.stat(self.path(index)).stamp
