"""The files behind this process's shared memory, so that another process can map the very same pages.

Memory-mapped arrays, tensors after `share_memory_()` and multiprocessing's arrays all lie in such files.
"""

import mmap
import os
import stat
import time
import warnings
import weakref
from bisect import bisect_right
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from lightning_fastload.core.errors import DataError, FastloadWarning

_DELETED = " (deleted)"
_SHORTEST_PAUSE_S = 1.0
_PAUSE_PER_CHECK = 200

_opened: "weakref.WeakValueDictionary[tuple[int, int, int, bool], mmap.mmap]" = weakref.WeakValueDictionary()


class MappedFile:
    """Unpickles as a memory map of the whole file, and never of another that has taken its name.

    Args:
        name: For messages.
        routes: Paths that lead to it now. One through /proc still does when it has been deleted or replaced.
    """

    def __init__(self, name: str, routes: tuple[Any, ...], writable: bool) -> None:
        self.name = name
        self.routes = routes
        self.writable = writable
        self.status = os.stat(routes[0])
        self.needed_bytes = 0
        """Where the last array in it ends."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _map, (self.name, self.routes, self.status.st_ino, self.status.st_size, self.writable)

    def status_now(self) -> os.stat_result | None:
        for route in self.routes:
            with suppress(OSError):
                if (status := os.stat(route)).st_ino == self.status.st_ino:
                    return status
        return None


def _map(name: str, routes: tuple[Any, ...], inode: int, size: int, writable: bool) -> mmap.mmap:
    for route in routes:
        with suppress(OSError):
            if os.stat(route).st_ino != inode:
                continue
            with open(route, "r+b" if writable else "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if status.st_ino == inode and status.st_size >= size:
                    if (mapped := _opened.get(key := (status.st_dev, inode, size, writable))) is None:
                        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
                        mapped = _opened[key] = mmap.mmap(file.fileno(), size, access=access)
                    return mapped
    raise _gone(name)


def _gone(name: str) -> DataError:
    return DataError(
        f"{name} was replaced, cut short or made unreadable while this run had it mapped into memory. Start the run "
        "again, and leave the file as it is meanwhile."
    )


def is_only_mapped(status: os.stat_result) -> bool:
    """Whether this is a file that unpickling a `MappedFile` has opened, and which nothing reads by its position."""
    return any(key[:2] == (status.st_dev, status.st_ino) for key in list(_opened))


class _Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    inode: int
    writable: bool
    path: str


class MappedFiles:
    """The files that the arrays of one pickle lie in.

    Args:
        ignored: A part of the names of files whose content is to be copied instead.
    """

    def __init__(self, ignored: str) -> None:
        self._ignored = ignored
        self._files: dict[object, MappedFile | None] = {}
        self._next_check = 0.0
        self._reported: set[str] = set()

    def at(self, address: int) -> tuple[MappedFile | None, int] | None:
        """If memory is shared: its file, unless no other process can reach it, and the address of the file's start."""
        index = bisect_right(self._starts, address) - 1
        if index < 0 or address >= (mapping := self._mappings[index]).end:
            return None
        if (key := (mapping.path, mapping.inode, mapping.writable)) not in self._files:
            self._files[key] = self._reach(mapping)
        return self._files[key], mapping.start - mapping.offset

    def named(self, filename: Any, writable: bool) -> MappedFile:
        """A file by a name that is trusted to lead to it. The name is pickled as it is."""
        if (key := (id(filename), writable)) not in self._files:
            self._files[key] = MappedFile(str(filename), (filename,), writable)
        return self._files[key]  # type: ignore[return-value]

    def can_change(self) -> bool:
        """Whether this process can write to any of them, through whichever mapping."""
        written = {each.path.removesuffix(_DELETED) for each in vars(self).get("_mappings", ()) if each.writable}
        return any(file.writable or file.name in written for file in self._files.values() if file)

    def truncation(self) -> DataError | None:
        """Reading past a file's end is a bus error, which says nothing of the file."""
        for file in filter(None, self._files.values()):
            if (status := file.status_now()) is not None and status.st_size < file.needed_bytes:
                return _gone(file.name)
        return None

    def check_now_and_then(self) -> None:
        """A file that is rewritten in place changes under every process that has it mapped."""
        if not self._files or (started := time.monotonic()) < self._next_check:
            return
        if (error := self.truncation()) is not None:
            raise error
        for file in filter(None, self._files.values()):
            status = None if file.writable or file.name in self._reported else file.status_now()
            if status is not None and status.st_mtime_ns != file.status.st_mtime_ns and self._is_foreign(file):
                self._reported.add(file.name)
                warnings.warn(
                    f"{file.name} was written to while this run has it mapped into memory, so samples now come from "
                    "its new content. To keep a run on the old one, write a new file and rename it.",
                    FastloadWarning,
                    stacklevel=2,
                )
        self._next_check = started + max(_SHORTEST_PAUSE_S, _PAUSE_PER_CHECK * (time.monotonic() - started))

    def _is_foreign(self, file: MappedFile) -> bool:
        """Our cache's files are never rewritten, and a mapping that this process writes through is meant to change."""
        by_plain_name = isinstance(file.routes[0], str)
        return by_plain_name and not any(each.writable and each.path == file.name for each in self._mappings)

    @cached_property
    def _mappings(self) -> list[_Mapping]:
        found = []
        with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as lines:
            for line in lines:
                if line[line.index(" ") + 4] == "s" and self._ignored not in line:
                    addresses, access, offset, _, inode, *path = line.rstrip("\n").split(maxsplit=5)
                    start, end = (int(each, 16) for each in addresses.split("-"))
                    found.append(_Mapping(start, end, int(offset, 16), int(inode), "w" in access, "".join(path)))
        return found

    @cached_property
    def _starts(self) -> list[int]:
        return [mapping.start for mapping in self._mappings]

    @cached_property
    def _descriptors(self) -> dict[str, list[str]]:
        """The routes through /proc to this process's open files, by their paths."""
        found, folder = defaultdict(list), f"/proc/{os.getpid()}/fd"
        for number in os.listdir(folder):
            with suppress(OSError):
                found[os.readlink(f"{folder}/{number}")].append(f"{folder}/{number}")
        return found

    def _reach(self, mapping: _Mapping) -> MappedFile | None:
        # A path without the kernel's mark is the mapped file. Inodes do not tell, on overlays, but among deleted ones.
        name, held = mapping.path.removesuffix(_DELETED), self._descriptors.get(mapping.path, [])
        with suppress(OSError):
            if name == mapping.path:
                routes = [name, *held]
            else:
                routes = [route for route in held if os.stat(route).st_ino == mapping.inode]
            if routes and stat.S_ISREG((file := MappedFile(name, tuple(routes[:8]), mapping.writable)).status.st_mode):
                return file
        return None
