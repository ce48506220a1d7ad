"""A cache's folder: its lock, its budget, building an entry once, and removing entries that nobody uses."""

import math
import os
import re
import shutil
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from lightning_fastload.cache import locks
from lightning_fastload.cache.rules import IMAGES, Rules
from lightning_fastload.core.log import log

T = TypeVar("T")


_DAY_S = 24 * 3600
_SILENT_WAIT_S = 2


@dataclass
class Footprint:
    """What one entry takes up. Names are relative to the cache's folder."""

    files: list[str] = field(default_factory=list)
    subfolders: list[str] = field(default_factory=list)
    nbytes: int = 0
    used_at: float = 0


@dataclass(frozen=True)
class CacheFolder:
    """Any number of processes share it, and any part of it may be deleted at any time."""

    path: Path
    max_bytes: int | None = None
    """None stands for half of the room that the disk has for it."""
    rules: Rules = IMAGES

    @classmethod
    def of(cls, rules: Rules) -> "CacheFolder":
        """With the place and the budget that the environment gives."""
        return cls(rules.location(), rules.budget(), rules)

    def create(self) -> None:
        self.path.mkdir(self.rules.folder_mode, parents=True, exist_ok=True)

    def locked(self, patience_s: float = locks.FOREVER) -> AbstractContextManager[None]:
        """For adding to the folder within its budget. Raises OSError."""
        return locks.locked(self.path / self.rules.lock_name, patience_s)

    def build_once(self, path: Path, find: Callable[[], T | None], build: Callable[[], T], what: str) -> T:
        """What `find` gives for the entry at `path`. Failing that, one process calls `build` while the others wait."""
        if (found := find()) is None:
            with self.turn_to_build(path, what):
                if (found := find()) is None:
                    return build()
        mark_used(path)
        return found

    def entries(self) -> dict[str, Footprint]:
        entries: dict[str, Footprint] = defaultdict(Footprint)
        for entry_name, name, status in self._own_paths():
            entry = entries[entry_name]
            entry.used_at = max(entry.used_at, status.st_mtime)
            if stat.S_ISDIR(status.st_mode):
                entry.subfolders.append(name)
            else:
                entry.files.append(name)
                entry.nbytes += self.size_on_disk(status.st_size)
        return dict(entries)

    def size_on_disk(self, nbytes: int) -> int:
        return math.ceil(nbytes / self.rules.block_bytes) * self.rules.block_bytes

    def trim(self, needed_bytes: int = 0) -> int:
        """Remove what has expired, and what was used longest ago until there is room. Returns the size of the rest."""
        entries, now = self.entries().values(), time.time()
        used = sum(entry.nbytes for entry in entries)
        for entry in sorted(entries, key=lambda entry: entry.used_at):
            if entry.used_at > now + self.rules.lease_s:
                break
            idle_days = max(0, now - entry.used_at) / _DAY_S  # A file server's clock may be ahead of ours.
            makes_way = idle_days >= self.rules.protected_days and self.shortage(needed_bytes, used)
            if not makes_way and idle_days <= self.rules.expiry_days:
                break
            if self._remove(entry):
                used -= entry.nbytes
        return used

    def make_room(self, nbytes: int) -> str | None:
        """None if so many more bytes fit, and otherwise why not. Call it under the lock."""
        could_fit = self.max_bytes is None or nbytes <= self.max_bytes
        return self.shortage(nbytes, self.trim(nbytes if could_fit else 0))

    def shortage(self, nbytes: int, used: int) -> str | None:
        """Why `nbytes` do not fit beside `used`, if they do not."""
        disk = shutil.disk_usage(self.path)
        if disk.free - nbytes < min(self.rules.spared_bytes, self.rules.spared_share * disk.total):
            return "its disk is nearly full"
        budget = (used + disk.free) // 2 if self.max_bytes is None else self.max_bytes
        if used + nbytes > budget:
            return f"it has reached its budget of {budget / 1e9:.3g} GB ({self.rules.budget_variable or 'max_gb'})"
        return None

    def clear(self) -> list[str]:
        """Remove every entry that no process is using or building. Returns the names of the others."""
        return [name for name, entry in self.entries().items() if not self._remove(entry)]

    def discard(self, name: str) -> None:
        """Empty an entry's subfolder even if it is in use. Whoever has its files open keeps them."""
        for _, file, _ in self._own_paths(f"{name}/"):
            (self.path / file).unlink(missing_ok=True)

    @contextmanager
    def turn_to_build(self, path: Path, what: str) -> Iterator[None]:
        lock = path.with_suffix(".lock")
        with ExitStack() as stack:
            # Without a lock every process builds for itself, which is slower and just as right.
            with suppress(OSError):
                self.create()
                try:
                    stack.enter_context(locks.locked(lock, _SILENT_WAIT_S))
                except TimeoutError:
                    log.info("Waiting for another process to finish %s.", what)
                    stack.enter_context(locks.locked(lock))
            yield

    def _own_paths(self, prefix: str = "") -> Iterator[tuple[str, str, os.stat_result]]:
        """Each with the name of its entry. We make no links, so none is ours and none is followed."""
        try:
            names = [prefix + name for name in os.listdir(os.path.join(self.path, prefix))]
        except OSError:
            return
        for match in filter(None, map(re.compile(self.rules.own_paths).fullmatch, names)):
            try:
                status = os.lstat(os.path.join(self.path, match.string))
            except OSError:
                continue  # Another process has just removed it.
            is_folder = stat.S_ISDIR(status.st_mode)
            if match["entry"] and (is_folder or stat.S_ISREG(status.st_mode)):
                yield match["entry"], match.string, status
            if is_folder:
                yield from self._own_paths(f"{match.string}/")

    def _remove(self, entry: Footprint) -> bool:
        if not locks.remove_if_unused(self.path / name for name in entry.files):
            return False
        for name in entry.subfolders:
            with suppress(OSError):  # It stays if it holds anything that is not ours.
                (self.path / name).rmdir()
        return True


def mark_used(path: Path) -> None:
    """Puts off an entry's expiry. Many file systems do not record reads."""
    with suppress(OSError):
        os.utime(path)
