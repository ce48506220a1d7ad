"""A size-limited folder of downloaded samples, shared by all processes of a node.

An entry is a file named by the hash of its key, holding a CRC-32 and the bytes. The file `used` holds the size of all
entries together. Writers take a lock; readers need none, because an entry that is half written fails its CRC.
"""

import hashlib
import os
import zlib
from contextlib import suppress
from pathlib import Path

from lightning_fastload.cache.folder import CacheFolder, mark_used
from lightning_fastload.cache.rules import OBJECTS

_FULL_AFTER_EVICTION = 0.9
_LOCK_PATIENCE_S = 2
_CHECKSUM_BYTES = 4
_COUNTER_DIGITS = 20


class ObjectCache:
    def __init__(self, path: Path, budget: int) -> None:
        self.folder = CacheFolder(path, budget, OBJECTS)
        self.budget = budget

    @classmethod
    def from_environment(cls) -> "ObjectCache":
        return cls(OBJECTS.location(), OBJECTS.budget() or 0)

    def get(self, key: object) -> bytes | None:
        if not self.budget:
            return None
        path = self._path(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        mark_used(path)
        data = entry[_CHECKSUM_BYTES:]
        return data if entry[:_CHECKSUM_BYTES] == _checksum(path, data) else None

    def put(self, key: object, data: bytes) -> None:
        """Keep `data` if that is possible. A full or unwritable disk only costs another download."""
        size, path = self.folder.size_on_disk(_CHECKSUM_BYTES + len(data)), self._path(key)
        if size > self.budget * _FULL_AFTER_EVICTION:
            return
        with suppress(OSError):
            self.folder.create()
            path.parent.mkdir(exist_ok=True)
            if self.folder.shortage(size, used=0):
                return
            with self.folder.locked(_LOCK_PATIENCE_S):
                self._reserve(size)
                path.write_bytes(_checksum(path, data) + data)

    def _reserve(self, size: int) -> None:
        # Counted before the entry is written, so that a kill, like clearing, can only make the count too high.
        with open(os.open(self.folder.path / "used", os.O_RDWR | os.O_CREAT, 0o600), "r+b") as counter:
            text = counter.read(_COUNTER_DIGITS)
            used = int(text) if len(text) == _COUNTER_DIGITS and text.isdigit() else self.folder.trim()
            if used + size > self.budget:
                # Looking at every entry is slow, so this makes room for many more.
                used = self.folder.trim(size + self.budget - int(self.budget * _FULL_AFTER_EVICTION))
            counter.seek(0)
            counter.write(b"%0*d" % (_COUNTER_DIGITS, used + size))

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(ascii(key).encode()).hexdigest()
        return self.folder.path / digest[:2] / digest[2:40]


def _checksum(path: Path, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(path.name.encode())).to_bytes(_CHECKSUM_BYTES, "little")
