"""Files on a disk of this machine."""

import errno
import glob
import os
import stat
import time
from pathlib import PurePath

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.storage.base import (
    ChangedError,
    MissingFileError,
    Stat,
    Storage,
    check_file_size,
    stamp_of,
)
from lightning_fastload.sources.storage.collection import Files
from lightning_fastload.sources.storage.paths import is_hidden, join, spellings_of
from lightning_fastload.sources.strings import StringTable

_FAULTS_OF_ONE_FILE = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ELOOP)
# Without O_NONBLOCK, opening a named pipe would wait for a writer forever.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_PIN_BITS = 16
_PIN_MASK = (1 << _PIN_BITS) - 1


class LocalStorage(Storage):
    def stat(self, path: str) -> Stat:
        status = _status(path)
        return Stat(stat.S_ISDIR(status.st_mode), status.st_size, _stamp(status), _pin(status))

    def read(self, path: str, start: int = 0, size: int | None = None) -> bytes:
        return self.read_with_status(path, start, size)[0]

    def read_pinned(self, path: str, start: int, size: int, pin: int) -> bytes:
        data, status = self.read_with_status(path, start, size)
        if not is_same_file(pin, _pin(status)):
            raise ChangedError(path)
        return data

    def read_with_status(self, path: str, start: int = 0, size: int | None = None) -> tuple[bytes, os.stat_result]:
        """The status is that after reading, so it shows any change that the bytes do."""
        try:
            descriptor = os.open(as_stored(path), _OPEN_FLAGS)
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise BadFileError(path, "it is not a regular file")
                if size is None:
                    size = check_file_size(path, status.st_size)
                if start:
                    os.lseek(descriptor, start, os.SEEK_SET)
                blocks = []
                while size > 0 and (block := os.read(descriptor, size)):
                    blocks.append(block)
                    size -= len(block)
                return b"".join(blocks), os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except BadFileError:
            raise
        except (OSError, ValueError) as error:
            raise _our_error(path, error) from error

    def subfolders(self, path: str) -> list[str]:
        try:
            with os.scandir(path) as entries:
                return sorted(entry.name for entry in entries if not is_hidden(entry.name) and is_folder(entry))
        except OSError as error:
            raise DataError(f"Cannot list the folder {path}: {error.strerror}.") from error

    def glob(self, pattern: str) -> list[str]:
        return sorted(glob.glob(pattern, recursive=True))

    def files(self, root: str, names: StringTable) -> Files:
        return LocalFiles(root, names)


LOCAL = LocalStorage()


class LocalFiles(Files):
    def __init__(self, root: str, names: StringTable) -> None:
        self.root = root
        self.names = names
        self._frozen_at: float | None = None

    def __len__(self) -> int:
        return len(self.names)

    def path(self, index: int) -> str:
        return join(self.root, self.names[index])

    def read(self, index: int) -> bytes:
        data, status = LOCAL.read_with_status(path := self.path(index))
        # Times spare the start a look at every file. One that was moved here keeps its own, but not its folder's.
        if (since := self._frozen_at) is not None and since < status.st_ctime <= time.time():
            folder = os.path.dirname(os.path.realpath(as_stored(path)))
            if since < max(status.st_mtime, os.stat(folder).st_mtime):
                raise ChangedError(path)
        return data

    def stamp(self, index: int) -> int:
        return _stamp(_status(self.path(index)))

    def pin(self, index: int) -> int:
        return _pin(_status(self.path(index)))

    def has_changed(self, index: int, pin: int) -> bool:
        return not is_same_file(pin, self.pin(index))

    def freeze(self, at: float | None) -> None:
        self._frozen_at = at


def _status(path: str) -> os.stat_result:
    try:
        return os.stat(as_stored(path))
    except (OSError, ValueError) as error:
        raise _our_error(path, error) from error


def _stamp(status: os.stat_result) -> int:
    """The change time also moves when a copy restores the modification time."""
    return stamp_of(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _pin(status: os.stat_result) -> int:
    """Three hashes side by side: of what shows new content, of the attributes, and of the time of any change."""
    content = hash((status.st_size, status.st_mtime_ns)) % (1 << 63 - 2 * _PIN_BITS)
    attributes = hash((status.st_mode, status.st_uid, status.st_gid, status.st_nlink)) & _PIN_MASK
    return (content << _PIN_BITS | attributes) << _PIN_BITS | hash((status.st_ctime_ns,)) & _PIN_MASK


def is_same_file(earlier: int, now: int) -> bool:
    """A new change time counts, as a copy may restore the other times, unless `chmod` or a new link explains it."""
    differing = earlier ^ now
    new_content, new_attributes = divmod(differing >> _PIN_BITS, 1 << _PIN_BITS)
    return not differing or (not new_content and new_attributes > 0)


def as_stored(path: str) -> str:
    """macOS finds a file whether its accents are composed or not, so a table made there may spell it either way."""
    if path.isascii() or os.path.lexists(path):
        return path
    found = ""
    for name in PurePath(path).parts:
        candidates = [os.path.join(found, spelling) for spelling in spellings_of(name)]
        found = next(filter(os.path.lexists, candidates), candidates[0])
    return found


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False


def _our_error(path: str, error: OSError | ValueError) -> DataError:
    if not isinstance(error, OSError):
        return BadFileError(path, str(error))
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
        return MissingFileError(path, error.strerror or str(error))
    if error.errno in _FAULTS_OF_ONE_FILE:
        return BadFileError(path, error.strerror or str(error))
    return DataError(f"The system failed to read {path}: {error.strerror or error}.")
