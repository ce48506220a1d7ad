"""Keeps an index between runs, and lets one process build it while the others wait.

A file holds `_PREAMBLE` (magic, format version, CRC-32 of the rest, length of the JSON), the JSON (key, notes, and each
array's name, type and shape), and then the arrays, each padded to 8 bytes.
"""

import hashlib
import json
import math
import os
import re
import struct
import time
import uuid
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from lightning_fastload.cache.location import cache_dir
from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.core.log import log

FORMAT_VERSION = 1
"""Goes up whenever the layout of the file, or what any kind of index puts into it, changes."""

_MAGIC = b"FLINDEX\n"
_PREAMBLE = struct.Struct("<8sIIQ")
_OUR_FILE = re.compile(r"[0-9a-f]{32}\.(index|lock|[0-9a-f]{32}\.draft)")
_DAY_S = 24 * 3600
_KEPT_DAYS = 90
_KEPT_BYTES = 2 << 30


@dataclass(frozen=True, eq=False)
class Entry:
    notes: dict[str, Any]
    arrays: dict[str, np.ndarray]


class IndexCache:
    """The place of one index. `key` is any JSON value that says what is indexed."""

    def __init__(self, *key: Any) -> None:
        self._key = json.dumps(key)
        self.path = cache_dir("index") / f"{hashlib.sha256(self._key.encode()).hexdigest()[:32]}.index"

    def get(self, is_current: Callable[[Entry], bool], build: Callable[[Entry | None], Entry]) -> Entry:
        """The stored entry if it is current. Otherwise one process builds a new one, given the outdated one."""
        if (entry := self.load()) and is_current(entry):
            with suppress(OSError):
                os.utime(self.path)  # Marks it as in use. Many file systems do not record reads.
            return entry
        with self._lock():
            if (entry := self.load()) and is_current(entry):
                return entry
            entry = build(entry)
            self.store(entry)
            return entry

    def load(self) -> Entry | None:
        """None if the file is missing, damaged or of another version."""
        try:
            # Not mapped: another run may replace the file while this one's workers are still starting.
            content = self.path.read_bytes()
            magic, version, checksum, length = _PREAMBLE.unpack_from(content)
        except (OSError, struct.error):
            return None
        if (magic, version) != (_MAGIC, FORMAT_VERSION) or zlib.crc32(memoryview(content)[16:]) != checksum:
            return None
        offset = _PREAMBLE.size + length
        header = json.loads(content[_PREAMBLE.size : offset])
        if header["key"] != self._key:
            return None
        arrays = {}
        for name, dtype, shape in header["arrays"]:
            arrays[name] = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape)
            offset += arrays[name].nbytes + -arrays[name].nbytes % 8
        return Entry(header["notes"], arrays)

    def store(self, entry: Entry) -> None:
        described = [(name, array.dtype.str, array.shape) for name, array in entry.arrays.items()]
        header = json.dumps({"key": self._key, "notes": entry.notes, "arrays": described}).encode()
        header += b" " * (-len(header) % 8)
        blocks: list[Any] = [header]
        for array in entry.arrays.values():
            blocks += [np.ascontiguousarray(array).reshape(-1).view(np.uint8), bytes(-array.nbytes % 8)]
        checksum = zlib.crc32(len(header).to_bytes(8, "little"))
        for block in blocks:
            checksum = zlib.crc32(block, checksum)
        draft = self.path.with_suffix(f".{uuid.uuid4().hex}.draft")
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with open(draft, "wb") as file:
                file.writelines([_PREAMBLE.pack(_MAGIC, FORMAT_VERSION, checksum, len(header)), *blocks])
            os.replace(draft, self.path)
        except OSError as error:
            _warn_once(self.path.parent, error.strerror)
        finally:
            with suppress(OSError):
                draft.unlink(missing_ok=True)
        _remove_unused(self.path.parent)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        with ExitStack() as stack:
            # Without a lock every process builds for itself, which is slower and just as right.
            with suppress(OSError, NotImplementedError):
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                lock = FileLock(self.path.with_suffix(".lock"))
                try:
                    stack.enter_context(lock.acquire(timeout=2))
                except Timeout:
                    log.info("Waiting for another process to finish the index of %s.", self._key)
                    stack.enter_context(lock.acquire())
            yield


@cache
def _warn_once(folder: Path, reason: str | None) -> None:
    message = f"Cannot write to {folder} ({reason}), so every start indexes the data anew. Set FASTLOAD_CACHE_DIR."
    warnings.warn(message, FastloadWarning, stacklevel=2)


@cache
def _remove_unused(folder: Path) -> None:
    """A job that unpacks its data to a new place each time leaves a new index each time."""
    with suppress(OSError):
        # FASTLOAD_CACHE_DIR may be a folder where the user keeps other things.
        ours = [(path.stat(), path) for path in folder.iterdir() if _OUR_FILE.fullmatch(path.name)]
        kept_bytes = 0
        for status, path in sorted(ours, key=lambda found: -found[0].st_mtime):
            kept_bytes += status.st_size
            if time.time() - status.st_mtime > _DAY_S * (_KEPT_DAYS if kept_bytes <= _KEPT_BYTES else 1):
                path.unlink(missing_ok=True)
