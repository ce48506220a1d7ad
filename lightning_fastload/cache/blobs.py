"""One split's cache file, which any number of processes read and fill at once.

The file starts with one entry per sample: offset, size and checksum, each a little-endian uint64. Payloads follow, and
are never overwritten. The checksum is XXH3 of the payload, seeded with the identity of the source file. So a changed
source, a torn write and a damaged disk all look alike, as a miss, and nothing needs to be synced.
"""

import errno
import mmap
import os
import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from lightning_fastload.cache import locks
from lightning_fastload.cache.folder import CacheFolder, mark_used

FORMAT_VERSION = 1
SUFFIX = ".fastload-cache"

_ENTRY = struct.Struct("<3Q")
_EMPTY = bytes(_ENTRY.size)
_MOST_GARBAGE = 0.25
_LARGEST_ADVISED_BYTES = 1 << 40
"""A damaged entry may hold any number, also one that the system would refuse."""


class Lookup(NamedTuple):
    index: int  # type: ignore[assignment]
    seed: int
    entry: bytes
    payload: memoryview | None


class Store:
    """Each process opens the file on first use, so a store can be sent to workers."""

    def __init__(self, folder: CacheFolder, name: str, size: int) -> None:
        self.folder = folder
        self.path = folder.path / f"v{FORMAT_VERSION}-{name}{SUFFIX}"
        self.trouble: str | None = None
        """Why this process has stopped adding to the store."""
        self._index_bytes = size * _ENTRY.size
        self._file: int | None = None
        self._mapping = memoryview(b"")

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_file": None, "_mapping": b""}

    def prepare(self) -> None:
        """Create the file, or start it afresh if much of it is outdated. Raises OSError."""
        live, total = self._payload_bytes()
        if total - live > _MOST_GARBAGE * total:
            self.close()
            locks.remove_if_unused([self.path])
        self._open()

    def look_up(self, samples: Iterable[tuple[int, int]]) -> list[Lookup]:
        """Find samples by index and seed."""
        try:
            file = self._open()
        except OSError as error:
            self.trouble = f"it cannot be opened ({error.strerror})"
            return [Lookup(index, seed, _EMPTY, None) for index, seed in samples]
        entries = [(index, seed, self._entry(index)) for index, seed in samples]
        if hasattr(os, "posix_fadvise"):
            # A cold disk then reads the whole batch at once, instead of page fault by page fault.
            for offset, size, _ in (_ENTRY.unpack(entry) for _, _, entry in entries):
                if size and offset + size < _LARGEST_ADVISED_BYTES:
                    os.posix_fadvise(file, offset, size, os.POSIX_FADV_WILLNEED)
        return [Lookup(index, seed, entry, self._payload(entry, seed)) for index, seed, entry in entries]

    def put(self, miss: Lookup, payload: bytes) -> None:
        """Add what a lookup missed. Failure only sets `trouble`."""
        if self.trouble is not None and miss.entry == _EMPTY:
            return
        place, checksum = miss.index * _ENTRY.size, xxh3_64_intdigest(payload, miss.seed)
        try:
            if os.fstat(self._open()).st_nlink == 0:
                self.close()  # Somebody deleted the file. Growing it would fill the disk, unseen by the budget.
            file = self._open()
            with self.folder.locked():
                if self._entry(miss.index) != miss.entry:
                    return  # Another process was quicker.
                size = os.fstat(file).st_size
                offset = max(size, self._index_bytes)
                self.trouble = self.trouble or self.folder.make_room(offset + len(payload) - size)
                if self.trouble is not None:
                    if miss.entry != _EMPTY:
                        os.pwrite(file, _EMPTY, place)  # Its payload now counts as outdated.
                    return
                os.ftruncate(file, offset + len(payload))
                os.pwrite(file, _ENTRY.pack(offset, len(payload), checksum), place)
            os.pwrite(file, payload, offset)
        except OSError as error:
            self.trouble = self.trouble or f"it cannot be written ({error.strerror})"

    def has(self, indices: Iterable[int]) -> list[bool]:
        """Whether samples have an entry, which may yet turn out to be outdated."""
        return [self._entry(index) != _EMPTY for index in indices]

    def count(self) -> int:
        """How many samples have an entry."""
        return int(np.count_nonzero(self._sizes()))

    def close(self) -> None:
        self._mapping = memoryview(b"")
        if self._file is not None:
            os.close(self._file)
            self._file = None

    __del__ = close

    def _open(self) -> int:
        if self._file is None:
            self.folder.create()
            try:
                self._file, self.trouble = locks.hold(self.path, os.O_RDWR | os.O_CREAT), None
            except OSError as error:
                if error.errno not in (errno.EACCES, errno.EROFS) or not self.path.exists():
                    raise
                self._file, self.trouble = locks.hold(self.path), "it is read-only"
            mark_used(self.path)
        return self._file

    def _entry(self, index: int) -> bytes:
        return os.pread(self._open(), _ENTRY.size, index * _ENTRY.size).ljust(_ENTRY.size, b"\0")

    def _payload(self, entry: bytes, seed: int) -> memoryview | None:
        offset, size, checksum = _ENTRY.unpack(entry)
        if size == 0:
            return None
        if offset + size > len(self._mapping):
            if offset + size > os.fstat(self._open()).st_size:
                return None
            self._mapping = memoryview(mmap.mmap(self._open(), 0, access=mmap.ACCESS_READ))
        payload = self._mapping[offset : offset + size]
        return payload if xxh3_64_intdigest(payload, seed) == checksum else None

    def _sizes(self) -> np.ndarray:
        index = os.pread(self._open(), self._index_bytes, 0).ljust(self._index_bytes, b"\0")
        return np.frombuffer(index, "<u8")[1::3]

    def _payload_bytes(self) -> tuple[int, int]:
        """Of the payloads that an entry points to, and of all."""
        return int(self._sizes().sum()), max(0, os.fstat(self._open()).st_size - self._index_bytes)
