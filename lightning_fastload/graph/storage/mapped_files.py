"""Reading the user's memory-mapped files only while they are as they were.

A file that is saved again in place changes under its mapping, which then gives other numbers or a bus error.
"""

import fcntl
import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from lightning_fastload.core.errors import DataError


class MappedFiles:
    def __init__(self, arrays: Iterable[Any] = ()) -> None:
        self._stamps: dict[str, tuple[int, int, int | None]] = {}
        self._mapped_here = True
        for array in arrays:
            # Our cache's own files have another kind of name, and are never rewritten.
            if isinstance(array, np.memmap) and isinstance(array.filename, str | Path):
                with suppress(OSError):
                    status = os.stat(array.filename)
                    if status.st_size < array.offset + array.nbytes:  # Cut short since it was mapped.
                        raise _changed(array.filename)
                    # Whoever maps a file for writing may mean to change its numbers.
                    changed = status.st_mtime_ns if array.mode in ("r", "c") else None
                    self._stamps[str(array.filename)] = status.st_ino, status.st_size, changed

    def __getstate__(self) -> dict[str, Any]:
        """Another process maps the files anew, by their paths."""
        return vars(self) | {"_mapped_here": False}

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raises, before or after the block, if a file has changed. Where it can, it makes writers wait meanwhile."""
        with ExitStack() as stack:
            files = {}
            for path in self._stamps:
                with suppress(FileNotFoundError):  # The mapping keeps a deleted file.
                    files[path] = stack.enter_context(open(path, "rb", buffering=0)).fileno()
                    _hold_off_writers(files[path])
            self._check(files)
            self._mapped_here = True
            yield
            self._check(files)

    def _check(self, files: dict[str, int]) -> None:
        for path, file in files.items():
            status, (inode, size, changed) = os.fstat(file), self._stamps[path]
            if status.st_ino != inode and self._mapped_here:
                continue  # Another file has taken the name, and the mapping keeps ours.
            if (status.st_ino, status.st_size) != (inode, size) or changed not in (None, status.st_mtime_ns):
                raise _changed(path)


def _changed(path: str | Path) -> DataError:
    return DataError(
        f"{path} was changed while the graph is read from it. Start the run again. To update the file during a run, "
        "write it under another name and then rename it."
    )


def _hold_off_writers(file: int) -> None:
    """Until `file` is closed. Linux grants such a lease on one's own local files."""
    with suppress(OSError, AttributeError):
        # A waiting writer is announced, by default with a fatal signal.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
