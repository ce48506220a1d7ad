"""A size-limited folder of downloaded samples, shared by all processes of a node.

An entry is a file named by the hash of its key, holding a CRC-32 and the bytes. The file `used` holds the size of all
entries together. Writers take a lock; readers need none, because an entry that is half written fails its CRC.
"""

import hashlib
import os
import shutil
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from lightning_fastload.cache.location import cache_dir
from lightning_fastload.core.errors import ConfigError

FORMAT_VERSION = 1
DEFAULT_GB = 10

_DISK_BLOCK = 4096
_FULL_AFTER_EVICTION = 0.9
_LEFT_FREE_BYTES = 1 << 30
_LOCK_PATIENCE_S = 2


@dataclass(frozen=True)
class ObjectCache:
    folder: Path
    budget: int

    @classmethod
    def from_environment(cls) -> "ObjectCache":
        setting = os.environ.get("FASTLOAD_REMOTE_CACHE_GB") or DEFAULT_GB
        try:
            budget = int(float(setting) * 1e9)
        except (ValueError, OverflowError):
            budget = -1
        if budget < 0:
            raise ConfigError(f"FASTLOAD_REMOTE_CACHE_GB must be a number of at least 0, not {setting!r}.")
        return cls(cache_dir(f"objects-v{FORMAT_VERSION}"), budget)

    def get(self, key: object) -> bytes | None:
        if not self.budget:
            return None
        path = self._path(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return entry[4:] if entry[:4] == _checksum(path, entry[4:]) else None

    def put(self, key: object, data: bytes) -> None:
        """Keep `data` if that is possible. A full or unwritable disk only costs another download."""
        size, path = _on_disk(4 + len(data)), self._path(key)
        if size > self.budget * _FULL_AFTER_EVICTION:
            return
        with suppress(OSError, NotImplementedError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            if shutil.disk_usage(self.folder).free < _LEFT_FREE_BYTES + size:
                return
            with FileLock(self.folder / "lock").acquire(_LOCK_PATIENCE_S, poll_interval=0.002):
                self._reserve(size)
                path.write_bytes(_checksum(path, data) + data)

    def _reserve(self, size: int) -> None:
        # Counted before the entry is written, so that a kill can only make the count too high.
        with open(os.open(self.folder / "used", os.O_RDWR | os.O_CREAT, 0o600), "r+b") as counter:
            text = counter.read(20)
            used = int(text) if len(text) == 20 and text.isdigit() else self._evict(self.budget)
            if used + size > self.budget:
                used = self._evict(int(self.budget * _FULL_AFTER_EVICTION) - size)
            counter.seek(0)
            counter.write(b"%020d" % (used + size))

    def _evict(self, allowed: int) -> int:
        """Remove the entries that were used longest ago. Returns the size of the rest."""
        entries = [(status := path.stat(), status.st_mtime_ns, path) for path in self.folder.glob("??/*")]
        used = sum(_on_disk(status.st_size) for status, _, _ in entries)
        for status, _, path in sorted(entries, key=lambda entry: entry[1]):
            if used <= allowed:
                break
            path.unlink(missing_ok=True)
            used -= _on_disk(status.st_size)
        return used

    def _path(self, key: object) -> Path:
        digest = hashlib.sha256(ascii(key).encode()).hexdigest()
        return self.folder / digest[:2] / digest[2:40]


def _checksum(path: Path, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(path.name.encode())).to_bytes(4, "little")


def _on_disk(size: int) -> int:
    return -(-size // _DISK_BLOCK) * _DISK_BLOCK
