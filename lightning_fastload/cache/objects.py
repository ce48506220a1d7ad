"""A size-limited folder of downloaded samples, shared by all processes of a node.

An entry is a file named by the hash of its key, holding a CRC-32 and the bytes. The file `used` holds the size of all
entries together. Writers take a lock to count; readers need none, because an entry that is half written fails its CRC.
"""

import hashlib
import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from lightning_fastload.cache.folder import CacheFolder, mark_used
from lightning_fastload.cache.locks import remove_if_unused
from lightning_fastload.cache.rules import OBJECTS

DROPPED_AGE_S = 24 * 3600
"""An entry that is done with gets a time so long ago."""

_FULL_AFTER_EVICTION = 0.9
_LOCK_PATIENCE_S = 2
_CHECKSUM_BYTES = 4
_COUNTER_DIGITS = 20
_counting: dict[int, threading.Lock] = {}
"""By process, since a fork may copy a lock that is held."""


class ObjectCache:
    def __init__(self, path: Path, budget: int) -> None:
        self.folder = CacheFolder(path, budget, OBJECTS)
        self.budget = budget
        self.dropped: deque[str] = deque()
        """The paths that this process is done with. They can make way without a look at every entry."""

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return ObjectCache, (self.folder.path, self.budget)  # Without `dropped`, which other threads may be changing.

    @classmethod
    def from_environment(cls) -> "ObjectCache":
        return cls(OBJECTS.location(), OBJECTS.budget() or 0)

    def get(self, key: object) -> bytes | None:
        if not self.budget:
            return None
        path = Path(self.path_of(key))
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        mark_used(path)
        data = entry[_CHECKSUM_BYTES:]
        return data if entry[:_CHECKSUM_BYTES] == _checksum(path, data) else None

    def put(self, key: object, data: bytes) -> None:
        """Keep `data` if that is possible. A full or unwritable disk only costs another download."""
        path = self.path_of(key)
        self.write(path, [_checksum(Path(path), data), data])

    def write(self, path: str, pieces: Sequence[bytes | memoryview], must_fit: bool = True) -> bool:
        """Whether the entry was written. Unless it `must_fit`, leased entries may together pass the budget."""
        nbytes = sum(map(len, pieces))
        size = self.folder.size_on_disk(nbytes)
        if size > self.budget * _FULL_AFTER_EVICTION:
            return False
        with suppress(OSError):
            self._create_folder_of(path)
            if self.folder.shortage(size, used=0):
                return False
            with self._turn_to_count():
                if not self._reserve(size, must_fit):
                    return False
                file = open(path, "wb")  # noqa: SIM115
                file.truncate(nbytes)  # Whoever counts the entries next sees its whole size.
            with file:
                file.writelines(pieces)
            return True
        return False

    def turn_to_write(self, path: str, what: str) -> AbstractContextManager[None]:
        """For an entry that is too costly for several processes to make."""
        if not self.budget:
            return nullcontext()
        with suppress(OSError):
            self._create_folder_of(path)
        return self.folder.turn_to_build(Path(path), what)

    def path_of(self, key: object) -> str:
        digest = hashlib.sha256(ascii(key).encode()).hexdigest()
        return f"{self.folder.path}/{digest[:2]}/{digest[2:40]}"

    def _create_folder_of(self, path: str) -> None:
        if not os.path.isdir(os.path.dirname(path)):
            self.folder.create()
            Path(path).parent.mkdir(exist_ok=True)

    @contextmanager
    def _turn_to_count(self) -> Iterator[None]:
        """Threads queue among themselves first, since waiting for the folder's lock means polling it."""
        queue = _counting.setdefault(os.getpid(), threading.Lock())
        if not queue.acquire(timeout=_LOCK_PATIENCE_S):
            raise TimeoutError
        try:
            with self.folder.locked(_LOCK_PATIENCE_S):
                yield
        finally:
            queue.release()

    def _reserve(self, size: int, must_fit: bool) -> bool:
        # Counted before the entry is written, so that a kill, like clearing, can only make the count too high.
        with open(os.open(self.folder.path / "used", os.O_RDWR | os.O_CREAT, 0o600), "r+b") as counter:
            text = counter.read(_COUNTER_DIGITS)
            used = int(text) if len(text) == _COUNTER_DIGITS and text.isdigit() else self.folder.trim()
            while used + size > self.budget and self.dropped:
                used = max(0, used - self._remove_dropped(self.dropped.popleft()))
            if used + size > self.budget:
                # Looking at every entry is slow, so this makes room for many more.
                used = self.folder.trim(size + self.budget - int(self.budget * _FULL_AFTER_EVICTION))
            fits = used + size <= self.budget or not must_fit
            counter.seek(0)
            counter.write(b"%0*d" % (_COUNTER_DIGITS, used + size * fits))
            return fits

    def _remove_dropped(self, path: str) -> int:
        """The bytes that were freed. Another process may have come to want the entry."""
        with suppress(OSError):
            status = os.stat(path)
            if status.st_mtime <= time.time() - DROPPED_AGE_S and remove_if_unused([Path(path), Path(path + ".lock")]):
                return self.folder.size_on_disk(status.st_size)
        return 0


def _checksum(path: Path, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(path.name.encode())).to_bytes(_CHECKSUM_BYTES, "little")
