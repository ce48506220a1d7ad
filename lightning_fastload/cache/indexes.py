"""Keeps an index between runs, and lets one process build it while the others wait.

A file holds `_PREAMBLE` (magic, format version, CRC-32 of the rest, length of the JSON), the JSON (key, notes, and each
array's name, type and shape), and then the arrays, each padded to 8 bytes.
"""

import hashlib
import json
import math
import os
import struct
import uuid
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.cache.rules import INDEXES
from lightning_fastload.core.errors import FastloadWarning

FORMAT_VERSION = 2
"""Goes up whenever the layout of the file, or what any kind of index puts into it, changes."""
_EARLIER_VERSIONS = (1,)
"""They have the same layout, and lack some notes and arrays."""

_MAGIC = b"FLINDEX\n"
_PREAMBLE = struct.Struct("<8sIIQ")
_CHECKED_FROM = struct.calcsize("<8sII")


@dataclass(frozen=True, eq=False)
class Entry:
    notes: dict[str, Any]
    arrays: dict[str, np.ndarray]
    is_secret: bool = False
    """It holds signatures, and is not written to the disk."""


class IndexCache:
    """The place of one index. `key` is any JSON value that says what is indexed."""

    def __init__(self, *key: Any) -> None:
        self._key = json.dumps(key)
        self._folder = CacheFolder.of(INDEXES)
        self.path = self._folder.path / f"{hashlib.sha256(self._key.encode()).hexdigest()[:32]}.index"

    def get(self, is_current: Callable[[Entry], bool], build: Callable[[Entry | None], Entry]) -> Entry:
        """The stored entry if it is current. Otherwise one process builds a new one, given the outdated one."""
        stored: Entry | None = None

        def find() -> Entry | None:
            nonlocal stored
            stored = self.load()
            return stored if stored is not None and is_current(stored) else None

        def build_and_store() -> Entry:
            if not (entry := build(stored)).is_secret:
                self.store(entry)
            return entry

        return self._folder.build_once(self.path, find, build_and_store, f"the index of {self._key}")

    def get_stamped(
        self, stamp: int, build: Callable[[], Entry], is_usable: Callable[[Entry], bool] = lambda entry: True
    ) -> Entry:
        """`get` for the index of one file. A negative stamp tells nothing."""

        def stamped(_: Entry | None) -> Entry:
            entry = build()
            return replace(entry, notes=entry.notes | {"stamp": stamp})

        return self.get(lambda entry: stamp >= 0 and entry.notes["stamp"] == stamp and is_usable(entry), stamped)

    def load(self) -> Entry | None:
        """None if the file is missing, damaged or of another version."""
        try:
            # Not mapped: another run may replace the file while this one's workers are still starting.
            content = self.path.read_bytes()
            magic, version, checksum, length = _PREAMBLE.unpack_from(content)
        except (OSError, struct.error):
            return None
        if magic != _MAGIC or version not in (FORMAT_VERSION, *_EARLIER_VERSIONS):
            return None
        if zlib.crc32(memoryview(content)[_CHECKED_FROM:]) != checksum:
            return None
        offset = _PREAMBLE.size + length
        header = json.loads(content[_PREAMBLE.size : offset])
        if header["key"] != self._key:
            return None
        arrays = {}
        for name, dtype, shape in header["arrays"]:
            arrays[name] = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
            offset += arrays[name].nbytes + _padding(arrays[name].nbytes)
        return Entry(header["notes"], arrays)

    def store(self, entry: Entry) -> None:
        described = [(name, array.dtype.str, array.shape) for name, array in entry.arrays.items()]
        header = json.dumps({"key": self._key, "notes": entry.notes, "arrays": described}).encode()
        header += b" " * _padding(len(header))
        blocks: list[Any] = [header]
        for array in entry.arrays.values():
            blocks += [np.ascontiguousarray(array).reshape(-1).view(np.uint8), bytes(_padding(array.nbytes))]
        checksum = zlib.crc32(len(header).to_bytes(8, "little"))
        for block in blocks:
            checksum = zlib.crc32(block, checksum)
        draft = self.path.with_suffix(f".{uuid.uuid4().hex}.draft")
        try:
            self._folder.create()
            with open(draft, "wb") as file:
                file.writelines([_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, checksum, len(header)), *blocks])
            os.replace(draft, self.path)
        except OSError as error:
            _warn_once(self.path.parent, error.strerror)
        finally:
            with suppress(OSError):
                draft.unlink(missing_ok=True)
        _trim_once(self._folder)


def _padding(nbytes: int) -> int:
    return -nbytes % 8


@cache
def _warn_once(folder: Path, reason: str | None) -> None:
    message = f"Cannot write to {folder} ({reason}), so every start indexes the data anew. Set FASTLOAD_CACHE_DIR."
    warnings.warn(message, FastloadWarning, stacklevel=2)


@cache
def _trim_once(folder: CacheFolder) -> None:
    """A job that unpacks its data to a new place each time leaves a new index each time."""
    with suppress(OSError):
        folder.trim()
