"""Files on a disk of this machine."""

import errno
import glob
import os
import stat
import unicodedata
from pathlib import PurePath

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.storage.base import MissingFileError, Stat, Storage, check_file_size, stamp_of
from lightning_fastload.sources.storage.paths import is_hidden

_FAULTS_OF_ONE_FILE = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ELOOP)
# Without O_NONBLOCK, opening a named pipe would wait for a writer forever.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class LocalStorage(Storage):
    def stat(self, path: str) -> Stat:
        try:
            status = os.stat(as_stored(path))
        except (OSError, ValueError) as error:
            raise _our_error(path, error) from error
        # The change time also moves when a copy restores the modification time.
        stamp = stamp_of(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return Stat(stat.S_ISDIR(status.st_mode), status.st_size, stamp)

    def read(self, path: str, start: int = 0, size: int | None = None) -> bytes:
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
                return b"".join(blocks)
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


LOCAL = LocalStorage()


def as_stored(path: str) -> str:
    """macOS finds a file whether its accents are composed or not, so a table made there may spell it either way."""
    if path.isascii() or os.path.lexists(path):
        return path
    found = ""
    for name in PurePath(path).parts:
        spellings = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
        candidates = [os.path.join(found, spelling) for spelling in spellings]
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
