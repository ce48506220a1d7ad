"""A sparse, nameless file through which the trainer and its workers share memory.

On Linux it is a memfd: it does not count against /dev/shm, and it vanishes with the last process that holds it,
however that process ends.
"""

import ctypes
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import WorkerError

Bytes = NDArray[np.uint8]

NAME = "fastload"

_HUGE_PAGE = 2 << 20
_MAP_FIXED = 0x10
_MADV_COLLAPSE = 25
_PUNCH_HOLE = 0x03  # FALLOC_FL_PUNCH_HOLE, with the FALLOC_FL_KEEP_SIZE that it requires.


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


class Memory:
    """A range of addresses that NumPy can view. Every array or tensor over it keeps this object alive."""

    def __init__(self, address: int, nbytes: int, owner: object = None) -> None:
        self.address = address
        self.nbytes = nbytes
        self._owner = owner

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "typestr": "|u1", "shape": (self.nbytes,), "data": (self.address, False)}

    def bytes(self) -> Bytes:
        return np.asarray(self)

    def on_release(self, action: Callable[..., object], *arguments: object) -> None:
        """Run `action` once nothing refers to this memory, but not at exit, when tensors may still be in use."""
        weakref.finalize(self, _in_process, os.getpid(), action, *arguments).atexit = False


class Arena:
    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = _nameless_file() if descriptor is None else descriptor
        self._size = 0

    def reserve(self, nbytes: int) -> int:
        """The offset of a new region. It costs no memory until it is written to."""
        offset = self._size
        self._size += round_up(nbytes, _HUGE_PAGE)
        os.ftruncate(self.descriptor, self._size)
        return offset

    def commit(self, offset: int, nbytes: int) -> None:
        """Claim the pages now: running out of them while writing to a mapping would be a bus error."""
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self.descriptor, offset, nbytes)
        except OSError as error:
            raise WorkerError(
                f"Cannot get {nbytes:,} bytes of shared memory for a batch: {error.strerror}. Lower batch_size, "
                "num_workers or prefetch_batches, or give the job more memory."
            ) from error

    def use_huge_pages(self, offset: int, nbytes: int) -> None:
        """Back an unwritten region with huge pages, if the kernel can. Random reads, as of a graph, get faster.

        Shared memory gets none by default, but since Linux 6.1 a process may ask for them all the same.
        """
        nbytes -= nbytes % _HUGE_PAGE
        if nbytes and sys.platform == "linux":
            for start in range(offset, offset + nbytes, _HUGE_PAGE):
                self.commit(start, 1)  # The kernel passes over a range without any page.
            mapped = self._map(offset, nbytes, mmap.MAP_SHARED)
            _libc().madvise(mapped.address, nbytes, _MADV_COLLAPSE)

    def write(self, offset: int, data: bytes | memoryview) -> None:
        remaining = memoryview(data)
        while remaining:
            written = os.pwrite(self.descriptor, remaining, offset)
            remaining, offset = remaining[written:], offset + written

    def read(self, offset: int, nbytes: int) -> bytes:
        return os.pread(self.descriptor, nbytes, offset)

    def map(self, offset: int, nbytes: int, *, private: bool = False) -> Memory:
        """Map a region, or with `private` a copy-on-write view of it."""
        flags = mmap.MAP_PRIVATE if private else mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        return self._map(offset, nbytes, flags)

    def _map(self, offset: int, nbytes: int, flags: int) -> Memory:
        # Huge pages need an aligned address, so the file goes into a larger range that nobody can touch.
        room = Memory(_mmap(None, nbytes + _HUGE_PAGE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0), nbytes + _HUGE_PAGE)
        room.on_release(_libc().munmap, room.address, room.nbytes)
        address = round_up(room.address, _HUGE_PAGE)
        _mmap(address, nbytes, mmap.PROT_READ | mmap.PROT_WRITE, flags | _MAP_FIXED, self.descriptor, offset)
        # An outer object, so that what callers do on release happens while the pages are still mapped.
        return Memory(address, nbytes, owner=room)

    def free(self, offset: int, nbytes: int) -> None:
        """Give a region's pages back to the system. Whoever still maps it reads zeros."""
        if nbytes > 0 and hasattr(_libc(), "fallocate"):
            length = round_up(nbytes, _HUGE_PAGE)
            _libc().fallocate(self.descriptor, _PUNCH_HOLE, ctypes.c_int64(offset), ctypes.c_int64(length))

    def close(self, kept: Iterable[tuple[int, int]] = ()) -> None:
        """Free every page outside the `kept` offsets and sizes. One mapping would otherwise keep the whole file."""
        start = 0
        for offset, nbytes in [*sorted(kept), (self._size, 0)]:
            self.free(start, offset - start)
            start = offset + nbytes
        os.close(self.descriptor)


def _mmap(address: int | None, nbytes: int, protection: int, flags: int, descriptor: int, offset: int) -> int:
    # The mmap module would hold a descriptor per mapping, and so run into the limit on open files.
    mapped = _libc().mmap(address, nbytes, protection, flags, descriptor, offset)
    if mapped == ctypes.c_void_p(-1).value:
        raise WorkerError(f"Cannot map {nbytes:,} bytes of shared memory: {os.strerror(ctypes.get_errno())}.")
    return mapped


def _in_process(pid: int, action: Callable[..., object], *arguments: object) -> None:
    # A forked child collects its copies of our objects too, but the memory is still its parent's.
    if os.getpid() == pid:
        action(*arguments)


def _nameless_file() -> int:
    try:
        return os.memfd_create(NAME)
    except (AttributeError, OSError):
        with tempfile.TemporaryFile(prefix=NAME) as file:
            return os.dup(file.fileno())


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, integer = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.restype = pointer
    libc.mmap.argtypes = [pointer, size, integer, integer, integer, ctypes.c_int64]
    libc.munmap.argtypes = [pointer, size]
    libc.madvise.argtypes = [pointer, size, integer]
    return libc
