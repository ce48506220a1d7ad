"""Arrays that one process builds and all processes of a machine map, so that they share one copy.

An entry is a folder of .npy files and a JSON description, in which each array is an object with the keys `file` and
`check`. It holds no pickle. Files are replaced and never rewritten, so a process keeps what it has mapped.
"""

import hashlib
import json
import os
import weakref
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from lightning_fastload.cache import locks
from lightning_fastload.cache.folder import CacheFolder

FORMAT_VERSION = 1

_DESCRIPTION = "entry.json"
_LARGEST_CHECKED_FLOATS = 1 << 26
_NPY_HEADER_BYTES = 128


def load(path: Path, stamp: str) -> tuple[Any, list[str]] | None:
    """The value and warnings of an entry. None if it is missing or damaged, or has another stamp or version.

    The entry counts as in use while any of its arrays exists.
    """

    def map_array(item: dict[str, Any]) -> Any:
        return _map(path, item["file"], item["check"]) if item.keys() == {"file", "check"} else item

    try:
        text = (path / _DESCRIPTION).read_text()
        description = json.loads(text)
        if description["version"] != FORMAT_VERSION or description["check"] != _body_checksum(description["body"]):
            return None
        if json.loads(description["body"])["stamp"] != stamp:
            return None
        body = json.loads(description["body"], object_hook=map_array)
        was_replaced_meanwhile = (path / _DESCRIPTION).read_text() != text
        return None if was_replaced_meanwhile else (body["value"], body["warnings"])
    except (OSError, ValueError, KeyError, TypeError, EOFError):
        return None


def store(folder: CacheFolder, name: str, stamp: str, value: Any, notes: list[str]) -> None:
    """Write a JSON value that may hold arrays. Raises OSError, and then leaves nothing behind."""
    path, files = folder.path / name, dict[str, np.ndarray]()
    described: dict[int, dict[str, Any]] = {}

    def describe(array: Any) -> dict[str, Any]:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"A {type(array).__name__} cannot be stored.")
        if own_file := _users_file(array):
            return {"file": own_file, "check": None}
        if id(array) not in described:
            files[file := f"{len(files)}.npy"] = array
            described[id(array)] = {"file": file, "check": _checksum(array) if _needs_check(array) else None}
        return described[id(array)]

    body = json.dumps({"stamp": stamp, "warnings": notes, "value": value}, default=describe)
    description = json.dumps({"version": FORMAT_VERSION, "body": body, "check": _body_checksum(body)})
    folder.create()
    with folder.locked():
        folder.discard(name)
        shortage = folder.make_room(len(description) + sum(each.nbytes + _NPY_HEADER_BYTES for each in files.values()))
        # Only a budget that the user has set refuses: a copy for each rank costs more than any room on a disk.
        if shortage and folder.max_bytes is not None:
            raise OSError(shortage)
        try:
            path.mkdir(exist_ok=True)
            for file, array in files.items():
                np.save(path / file, np.ascontiguousarray(array), allow_pickle=False)
            # The description comes last: without it, what a killed process leaves behind is no entry.
            (path / _DESCRIPTION).write_text(description)
        except OSError:
            folder.discard(name)
            raise


class _HeldFile(os.PathLike):
    """Stands in for the name of a mapped file, by which workers open it. It also leads to a file that was deleted."""

    def __init__(self, path: Path) -> None:
        file = locks.hold(path)
        weakref.finalize(self, os.close, file)
        self._whereabouts = os.fstat(file), str(path), f"/proc/{os.getpid()}/fd/{file}"

    def __fspath__(self) -> str:
        return _find(*self._whereabouts)

    __str__ = __fspath__

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, self._whereabouts


def _find(status: os.stat_result, path: str, through_holder: str) -> str:
    return path if locks.is_at(status, path) else through_holder


def _map(entry: Path, file: str, checksum: str | None) -> np.ndarray:
    if os.path.isabs(file):
        return np.load(file, mmap_mode="r", allow_pickle=False)
    held = _HeldFile(entry / file)
    array = np.load(os.fspath(held), mmap_mode="r", allow_pickle=False)
    array.filename = held  # So the hold lasts as long as the array or any view of it.
    if checksum is not None and checksum != _checksum(array):
        raise ValueError("The array has changed.")
    return array


def _users_file(array: np.ndarray) -> str | None:
    """The user's own file, if the array is a table that maps all of it. It serves as it is."""
    if not isinstance(array, np.memmap) or not array.filename or isinstance(array.filename, _HeldFile):
        return None
    if array.ndim < 2 or not array.flags.c_contiguous:
        return None
    whole = np.load(array.filename, mmap_mode="r")
    return str(array.filename) if (whole.shape, whole.dtype) == (array.shape, array.dtype) else None


def _needs_check(array: np.ndarray) -> bool:
    """Damaged indices could crash a kernel. Large features are not checked, since they may not fit into memory."""
    return array.ndim == 1 or array.nbytes <= _LARGEST_CHECKED_FLOATS or array.dtype.kind == "i"


def _checksum(array: np.ndarray) -> str:
    array = np.ascontiguousarray(array)
    return f"{array.dtype.str}{array.shape}{zlib.crc32(array.reshape(-1).view(np.uint8).data)}"


def _body_checksum(body: str) -> str:
    framed = f"[1{body!r},"  # As version 1 hashes it.
    return hashlib.sha1(framed.encode(), usedforsecurity=False).hexdigest()[:20]
