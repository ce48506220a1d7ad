"""Arrays that one process builds and all processes of a machine map, so that they share one copy.

An entry is a folder of .npy files and a JSON description. It holds no pickle.
"""

import contextlib
import hashlib
import json
import os
import shutil
import time
import warnings
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from filelock import FileLock, Timeout

from lightning_fastload.cache.location import cache_dir
from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.graph.storage.adjacency import Adjacency
from lightning_fastload.graph.storage.content import Content, Edges, Nodes
from lightning_fastload.graph.tensors import as_array
from lightning_fastload.sources.strings import StringTable

T = TypeVar("T")

FORMAT_VERSION = 1
UNUSED_DAYS = 14

_CLASSES = {kind.__name__: kind for kind in (Adjacency, Content, Edges, Nodes, StringTable)}
_DESCRIPTION = "entry.json"
_LARGEST_CHECKED_FLOATS = 1 << 26


def digest(*values: Any) -> str:
    """A short text that changes with any part of `values`, which may nest arrays, collections and dataclasses."""
    state = hashlib.sha1(usedforsecurity=False)

    def add(value: Any) -> None:
        if isinstance(value, np.ndarray | torch.Tensor) or hasattr(value, "to_numpy"):
            array = as_array(value)
            array = array.astype(str) if array.dtype.kind in "OT" else array
            state.update(repr((array.dtype, array.shape)).encode())
            state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        elif is_dataclass(value):
            add([getattr(value, field.name) for field in fields(value)])
        elif isinstance(value, Mapping):
            add(list(value.items()))
        elif isinstance(value, list | tuple):
            state.update(f"[{len(value)}".encode())
            for item in value:
                add(item)
        else:
            state.update(f"{value!r},".encode(errors="backslashreplace"))

    add(values)
    return state.hexdigest()[:20]


def shared(name: str, stamp: str, build: Callable[[], T]) -> T:
    """What `build` returns, mapped from the entry `name`. One process builds it while the others wait.

    An entry that has another `stamp` or format version, or is damaged, is built anew.
    """
    folder = cache_dir("graphs") / name
    with contextlib.ExitStack() as stack:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(f"{folder}.lock"))
        except (OSError, NotImplementedError) as error:
            _warn_unshared(folder, error)
            return build()
        if (found := _load(folder, stamp)) is not None:
            return found
        with warnings.catch_warnings(record=True) as raised:
            warnings.simplefilter("always")
            value = build()
        notes = [str(each.message) for each in raised if each.category is FastloadWarning]
        try:
            _remove_unused(folder.parent)
            _store(folder, stamp, value, notes)
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            _warn_unshared(folder, error)
        if (found := _load(folder, stamp)) is None:
            _repeat(notes)
        return value if found is None else found


def _store(folder: Path, stamp: str, value: Any, notes: list[str]) -> None:
    # Files are replaced and never rewritten, so processes that still map the old ones keep what they have.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    files: dict[int, dict[str, Any]] = {}

    def encode(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            if id(item) not in files:
                files[id(item)] = _store_array(item, folder / f"{len(files)}.npy")
            return files[id(item)]
        if is_dataclass(item):
            return {"class": type(item).__name__, "fields": [encode(getattr(item, f.name)) for f in fields(item)]}
        if isinstance(item, dict):
            return {"items": [[key, encode(each)] for key, each in item.items()]}
        return item

    body = json.dumps({"stamp": stamp, "warnings": notes, "value": encode(value)})
    # The description comes last: without it, what a killed process leaves behind is no entry.
    (folder / _DESCRIPTION).write_text(json.dumps({"version": FORMAT_VERSION, "body": body, "check": digest(body)}))


def _store_array(array: np.ndarray, path: Path) -> dict[str, Any]:
    if isinstance(array, np.memmap) and array.filename and array.flags.c_contiguous and array.ndim > 1:
        whole = np.load(array.filename, mmap_mode="r")
        if (whole.shape, whole.dtype) == (array.shape, array.dtype):
            return {"file": str(array.filename), "check": None}  # The user's own file serves as it is.
    array = np.ascontiguousarray(array)
    np.save(path, array, allow_pickle=False)
    # Damaged indices could crash a kernel. Large features are not checked, since they may not fit into memory.
    unchecked = array.ndim > 1 and array.nbytes > _LARGEST_CHECKED_FLOATS and array.dtype.kind != "i"
    return {"file": path.name, "check": None if unchecked else _checksum(array)}


def _load(folder: Path, stamp: str) -> Any:
    def decode(item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        if "class" in item:
            return _CLASSES[item["class"]](*map(decode, item["fields"]))
        if "items" in item:
            return {tuple(key) if isinstance(key, list) else key: decode(each) for key, each in item["items"]}
        array = np.load(folder / item["file"], mmap_mode="r", allow_pickle=False)
        if item["check"] not in (None, item["check"] and _checksum(array)):
            raise ValueError("The array has changed.")
        return array

    try:
        description = json.loads((folder / _DESCRIPTION).read_text())
        if description["version"] != FORMAT_VERSION or description["check"] != digest(description["body"]):
            return None
        body = json.loads(description["body"])
        if body["stamp"] != stamp:
            return None
        value = decode(body["value"])
    except (OSError, ValueError, KeyError, TypeError, EOFError):
        return None
    with contextlib.suppress(OSError):
        os.utime(folder)
    _repeat(body["warnings"])
    return value


def _checksum(array: np.ndarray) -> str:
    return f"{array.dtype.str}{array.shape}{zlib.crc32(array.reshape(-1).view(np.uint8).data)}"


def _remove_unused(root: Path) -> None:
    for entry in root.iterdir():
        with contextlib.suppress(OSError, Timeout):
            if entry.is_dir() and time.time() - entry.stat().st_mtime > UNUSED_DAYS * 86_400:
                with FileLock(f"{entry}.lock", timeout=0):
                    shutil.rmtree(entry)


def _repeat(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, FastloadWarning, stacklevel=2)


def _warn_unshared(folder: Path, error: Exception) -> None:
    warnings.warn(
        f"Cannot keep the graph in {folder.parent} ({error}), so each process builds and holds its own copy. Set "
        "FASTLOAD_CACHE_DIR to a writable folder with room.",
        FastloadWarning,
        stacklevel=3,
    )
