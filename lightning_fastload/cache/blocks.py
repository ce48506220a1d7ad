"""Many samples that are fetched or unpacked together, as one entry among the downloads and within their budget.

A block starts with an offset, a size and a checksum per sample, each a little-endian uint64. The samples follow. The
checksum is XXH3, seeded with the block's name and the sample's number, so a torn or damaged block is only a miss.
"""

import os
import struct
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from xxhash import xxh3_64_intdigest

from lightning_fastload.cache.objects import DROPPED_AGE_S, ObjectCache

FORMAT_VERSION = 1
MOST_BYTES_IN_MEMORY = 256 << 20
"""Of blocks that a process keeps itself, because the disk cannot."""
LEASE_S = 300

_ENTRY = struct.Struct("<3Q")

Make = Callable[[], Sequence[bytes | memoryview]]
_remembering = threading.Lock()


class BlockCache:
    def __init__(self, objects: ObjectCache | None = None) -> None:
        self._objects = objects or ObjectCache.from_environment()
        self._in_memory: dict[object, tuple[Sequence[bytes | memoryview], int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_in_memory": {}}

    @property
    def budget(self) -> int:
        return self._objects.budget

    def get(self, key: object, number: int) -> bytes | None:
        if (held := self._in_memory.get(key)) is not None:
            return bytes(held[0][number])
        path = self._path(key)
        try:
            file = os.open(path, os.O_RDONLY)
            try:
                status = os.fstat(file)
                offset, size, checksum = _ENTRY.unpack(os.pread(file, _ENTRY.size, number * _ENTRY.size))
                data = os.pread(file, size, offset) if offset + size <= status.st_size else b""
                if status.st_mtime < time.time() - 1:
                    with suppress(OSError):
                        os.utime(file)
            finally:
                os.close(file)
        except (OSError, struct.error, OverflowError):
            return None
        return data if xxh3_64_intdigest(data, _seed(path, number)) == checksum else None

    def read(self, key: object, number: int, make: Make, what: str, remember: bool = False) -> bytes:
        """One sample. Without its block, one process makes that while the others wait.

        Args:
            remember: Keep a block that was made in memory too, as the disk is going to lose it.
        """
        if (data := self.get(key, number)) is not None:
            return data
        with self._objects.turn_to_write(self._path(key), what):
            if (data := self.get(key, number)) is not None:
                return data
            samples = make()
            if not self._store(key, samples, must_fit=True) or remember:
                self._remember(key, samples)
        return bytes(samples[number])

    def lease(self, key: object, last: int, make: Make, what: str) -> None:
        """Have a block, whose last sample has the number `last`, on the disk until `release`, or for `LEASE_S`."""
        with self._objects.turn_to_write(self._path(key), what):
            self._set_time(key, LEASE_S)  # The lock's time protects the block while that is being written.
            if self.get(key, last) is None:
                samples = make()
                if not self._store(key, samples, must_fit=False):
                    self._remember(key, samples)
            self._set_time(key, LEASE_S)

    def release(self, key: object, drop: bool) -> None:
        """With `drop`, the block is the first to make way. It stays until then, as another rank may yet use it."""
        self._set_time(key, -DROPPED_AGE_S if drop else 0)
        if drop:
            self._objects.dropped.append(self._path(key))

    def _store(self, key: object, samples: Sequence[bytes | memoryview], must_fit: bool) -> bool:
        path, offset, table = self._path(key), len(samples) * _ENTRY.size, []
        for number, data in enumerate(samples):
            table.append(_ENTRY.pack(offset, len(data), xxh3_64_intdigest(data, _seed(path, number))))
            offset += len(data)
        return self._objects.write(path, [b"".join(table), *samples], must_fit)

    def _remember(self, key: object, samples: Sequence[bytes | memoryview]) -> None:
        with _remembering:
            self._in_memory[key] = samples, sum(map(len, samples))
            held = sum(size for _, size in self._in_memory.values())
            while held > MOST_BYTES_IN_MEMORY and len(self._in_memory) > 1:
                held -= self._in_memory.pop(next(iter(self._in_memory)))[1]

    def _set_time(self, key: object, from_now_s: float) -> None:
        for suffix in ("", ".lock"):
            with suppress(OSError):
                os.utime(self._path(key) + suffix, (time.time() + from_now_s,) * 2)

    def _path(self, key: object) -> str:
        return self._objects.path_of(("block", FORMAT_VERSION, key))


def _seed(path: str, number: int) -> int:
    return int(path[-15:], 16) ^ number
