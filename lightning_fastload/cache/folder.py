"""The folder that cache files share: its lock, its budget, and removing files that nobody uses."""

import errno
import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

FORMAT_VERSION = 1
SUFFIX = ".fastload-cache"
IDLE_DAYS = 7
"""A file that no run has opened for so long makes way for new data."""

# The run's checkpoints may go to the same disk.
_SPARED_BYTES, _SPARED_SHARE = 2 * 10**9, 0.05


@dataclass(frozen=True)
class CacheFolder:
    path: Path
    max_bytes: int | None = None

    def file(self, name: str) -> Path:
        return self.path / f"v{FORMAT_VERSION}-{name}{SUFFIX}"

    def contents(self) -> dict[Path, os.stat_result]:
        found = {}
        for name in os.listdir(self.path) if self.path.is_dir() else ():
            with suppress(FileNotFoundError):
                if name.endswith(SUFFIX):
                    found[self.path / name] = os.stat(self.path / name)
        return found

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)

    def make_room(self, nbytes: int) -> str | None:
        """None if so many more bytes fit, and otherwise why not. Call it under the lock."""
        contents = self.contents()
        lack = self._lack(nbytes, contents)
        idle_since = time.time() - IDLE_DAYS * 86400
        for path in sorted(contents, key=lambda path: contents[path].st_mtime) if lack else ():
            if lack and contents[path].st_mtime < idle_since and self.remove_if_unused(path):
                lack = self._lack(nbytes, self.contents())
        return lack

    def remove_if_unused(self, path: Path) -> bool:
        try:
            with open(path, "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
        except OSError:
            return False
        return True

    def _lack(self, nbytes: int, contents: dict[Path, os.stat_result]) -> str | None:
        used, disk = sum(status.st_size for status in contents.values()), shutil.disk_usage(self.path)
        if disk.free - nbytes < min(_SPARED_BYTES, _SPARED_SHARE * disk.total):
            return "its disk is nearly full"
        budget = (used + disk.free) // 2 if self.max_bytes is None else self.max_bytes
        return f"it has reached its budget of {budget / 1e9:.3g} GB (max_gb)" if used + nbytes > budget else None


def hold_open(path: Path) -> tuple[int, bool]:
    """A descriptor that marks the file as in use, and whether it can be written."""
    try:
        file, writable = os.open(path, os.O_RDWR | os.O_CREAT, 0o666), True
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS) or not path.exists():
            raise
        file, writable = os.open(path, os.O_RDONLY), False
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_SH)
        os.utime(file)
    if os.fstat(file).st_nlink == 0:  # It was removed while we waited for it.
        os.close(file)
        return hold_open(path)
    return file, writable
