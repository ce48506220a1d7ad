"""What a fork inherits and a pickle refuses: locks, files that are open for reading, shared memory."""

import ctypes
import gc
import io
import mmap
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from lightning_fastload.core.errors import DataError
from lightning_fastload.runtime.user_code.reach import Roots, walk

_FRESH: dict[type, Callable[[], Any]] = {type(make()): make for make in (threading.Lock, threading.RLock)}
_FRESH[threading.local] = threading.local

FindShared = Callable[[Any, int, int], tuple[Any, int] | None]
"""From a holder and a range of addresses to what unpickles as their memory map, and the address of its start."""


class Handles:
    """Serves one pickle."""

    def __init__(self, find_shared: FindShared) -> None:
        self.share_state = False
        """Whether there is a proxy for an object in a manager's process."""
        self._find_shared = find_shared
        self._locked: list[Any] = []

    def reduce(self, value: Any) -> tuple[Any, ...] | None:
        kind = type(value)
        if kind in _FRESH:
            return _FRESH[kind], ()
        if kind in (io.BufferedReader, io.FileIO):
            return _reduce_reader(value)
        if kind is io.TextIOWrapper:
            return _reduce_text(value)
        if kind is np.lib.npyio.NpzFile and value.zip is not None:
            return kind, (value.zip.fp, False, value.allow_pickle, value.pickle_kwargs)
        if kind is mmap.mmap and not value.closed:
            address = np.frombuffer(value, np.uint8).ctypes.data
            place = self._find_shared(value, address, address + len(value))
            whole = place and place[1] == address and place[0].status.st_size == len(value)
            return (_mapped_at, (place[0], value.tell())) if place and whole else None
        if _is(kind, "h5py", "HLObject"):
            return _reduce_hdf5(value)
        if _is(kind, "multiprocessing.sharedctypes", "SynchronizedBase"):
            self._locked.append(value)
            return _synchronized, (value.get_obj(),)
        if _is(kind, "multiprocessing.shared_memory", "SharedMemory") and value.buf is not None:
            address = ctypes.addressof(ctypes.c_char.from_buffer(value.buf))
            place = self._find_shared(value, address, address + value.size)
            return place and (_attached, (kind, value._name, place[0]))
        self.share_state = self.share_state or _is(kind, "multiprocessing.managers", "BaseProxy")
        return None

    def notes(self, roots: Roots, unshared: list[Any]) -> Iterator[str]:
        for value in self._locked[:1]:
            yield (
                f"Workers share the value of {_path(roots, value)} with this process, but not its lock, so only one "
                "side should write to it. A tensor after share_memory_() or a RawValue says the same without a lock."
            )
        for value in unshared[:1]:
            yield (
                f"{_path(roots, value)} lies in shared memory that only a fork can reach, so workers get a copy and "
                'see no later writes. Use a tensor after share_memory_(), a memory-mapped file, or backend="pytorch".'
            )


def _is(kind: type, module: str, name: str) -> bool:
    return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name, ()))


def _path(roots: Roots, value: Any) -> str:
    return next((f"`{found.path}`" for found in walk(roots) if found.value is value), f"a {type(value).__name__}")


def _reduce_reader(file: Any) -> tuple[Any, ...] | None:
    if file.closed or file.writable() or not file.seekable() or isinstance(file.name, int):
        return None
    routes = os.path.abspath(file.name), f"/proc/{os.getpid()}/fd/{file.fileno()}"
    return _reopen, (routes, os.fstat(file.fileno()).st_ino, file.tell(), type(file) is io.BufferedReader)


def _reopen(routes: tuple[str, ...], inode: int, position: int, buffered: bool) -> Any:
    file = open(_route_to(routes, inode), "rb", buffering=-1 if buffered else 0)  # noqa: SIM115
    file.seek(position)
    return file


def _reduce_text(file: Any) -> tuple[Any, ...] | None:
    if type(file.buffer) is not io.BufferedReader or _reduce_reader(file.buffer) is None:
        return None
    position = 0
    with suppress(OSError):  # A loop over its lines has left it without a position.
        position = file.tell()
    return _text_over, (file.buffer, file.encoding, file.errors, _newline_of(file), position)


def _newline_of(file: Any) -> str | None:
    """The argument of `open`. A file does not tell it, but its decoder shows it."""
    decoder = next((each for each in gc.get_referents(file) if isinstance(each, io.IncrementalNewlineDecoder)), None)
    if decoder is None:
        return "\n"
    state = decoder.getstate()
    decoder.reset()
    translates = "\r" not in decoder.decode("\r\n".encode(file.encoding))
    decoder.setstate(state)
    return None if translates else ""


def _text_over(buffer: Any, encoding: str, errors: str, newline: str | None, position: int) -> Any:
    file = io.TextIOWrapper(buffer, encoding, errors, newline)
    file.seek(position)
    return file


def _mapped_at(mapped: mmap.mmap, position: int) -> mmap.mmap:
    mapped.seek(position)
    return mapped


def _reduce_hdf5(node: Any) -> tuple[Any, ...] | None:
    file = node.file if node else None
    if file is None or file.mode != "r" or file.driver != "sec2":
        return None
    descriptor = file.id.get_vfd_handle()
    routes = os.path.abspath(file.filename), f"/proc/{os.getpid()}/fd/{descriptor}"
    name = None if _is(type(node), "h5py", "File") else node.name
    return _reopen_hdf5, (routes, os.fstat(descriptor).st_ino, file.swmr_mode, name)


def _reopen_hdf5(routes: tuple[str, ...], inode: int, swmr: bool, name: str | None) -> Any:
    import h5py

    file = h5py.File(_route_to(routes, inode), "r", swmr=swmr)
    return file if name is None else file[name]


def _route_to(routes: tuple[str, ...], inode: int) -> str:
    for route in routes:
        if os.path.exists(route) and os.stat(route).st_ino == inode:
            return route
    raise DataError(f"{routes[0]} was replaced or deleted after the dataset had opened it.")


def _synchronized(value: Any) -> Any:
    from multiprocessing import get_context, sharedctypes

    return sharedctypes.synchronized(value, ctx=get_context("fork"))


def _attached(kind: Any, name: str, mapped: Any) -> Any:
    """Attaching by name would register the block for removal when the worker ends."""
    block = object.__new__(kind)
    vars(block).update(_name=name, _mmap=mapped, _buf=memoryview(mapped), _size=len(mapped), _track=False)
    return block
