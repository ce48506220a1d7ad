"""The few operations that sources need from a file system, and their local form. Workers import this module."""

import errno
import glob
import hashlib
import os
import re
import stat
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection
from itertools import takewhile
from pathlib import PurePath
from typing import NamedTuple

from lightning_fastload.core.errors import BadFileError, ConfigError, DataError

LARGEST_FILE_BYTES = 2 << 30

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.:-]+)://")
_FAULTS_OF_ONE_FILE = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ELOOP)
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found", "__pycache__"}
# Without O_NONBLOCK, opening a named pipe would wait for a writer forever.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class Stat(NamedTuple):
    is_folder: bool
    size: int
    stamp: int
    """Changes with the content. `UNKNOWN` where the storage does not tell."""


UNKNOWN = -1


class Storage(ABC):
    """Methods raise `BadFileError` where one file is at fault, and a plain `DataError` where the storage is."""

    is_remote = False

    @abstractmethod
    def stat(self, path: str) -> Stat: ...

    @abstractmethod
    def read(self, path: str, start: int, size: int) -> bytes:
        """Up to `size` bytes from `start` on."""

    @abstractmethod
    def subfolders(self, path: str) -> list[str]:
        """The sorted names of the folders in a folder, without hidden ones."""

    @abstractmethod
    def glob(self, pattern: str) -> list[str]: ...

    def read_part(self, path: str, start: int, size: int, stamp: int) -> bytes:
        """`read` for a sample, which will be wanted again every epoch."""
        return self.read(path, start, size)

    def find(self, path: str) -> Stat | None:
        try:
            return self.stat(path)
        except MissingFileError:
            return None


class MissingFileError(BadFileError):
    """Nothing goes by this path."""


class LocalStorage(Storage):
    def stat(self, path: str) -> Stat:
        try:
            status = os.stat(_as_stored(path))
        except (OSError, ValueError) as error:
            raise local_error(path, error) from error
        # The change time also moves when a copy restores the modification time.
        stamp = stamp_of(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return Stat(stat.S_ISDIR(status.st_mode), status.st_size, stamp)

    def read(self, path: str, start: int = 0, size: int | None = None) -> bytes:
        try:
            descriptor = os.open(_as_stored(path), _OPEN_FLAGS)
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
            raise local_error(path, error) from error

    def subfolders(self, path: str) -> list[str]:
        try:
            with os.scandir(path) as entries:
                return sorted(entry.name for entry in entries if not is_hidden(entry.name) and is_folder(entry))
        except OSError as error:
            raise DataError(f"Cannot list the folder {path}: {error.strerror}.") from error

    def glob(self, pattern: str) -> list[str]:
        return sorted(glob.glob(pattern, recursive=True))


LOCAL = LocalStorage()


def _as_stored(path: str) -> str:
    """macOS finds a file whether its accents are composed or not, so a table made there may spell it either way."""
    if path.isascii() or os.path.lexists(path):
        return path
    found = ""
    for name in PurePath(path).parts:
        spellings = [name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
        candidates = [os.path.join(found, spelling) for spelling in spellings]
        found = next(filter(os.path.lexists, candidates), candidates[0])
    return found


def resolve(location: str | os.PathLike[str]) -> tuple[Storage, str]:
    """The storage that holds a path or URL, and its absolute form."""
    text = os.fspath(location)
    if not text.strip():
        raise ConfigError("The path of the source is empty.")
    if not is_url(text) or text.startswith("file://"):
        return LOCAL, _as_stored(os.path.abspath(os.path.expanduser(text.removeprefix("file://"))))
    from lightning_fastload.sources.remote import RemoteStorage

    protocol, _, rest = text.partition("://")
    return RemoteStorage(protocol), f"{protocol}://{rest.rstrip('/')}"


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def join(folder: str, name: str) -> str:
    if "://" not in folder:
        return os.path.join(folder, name)
    return folder + name if folder.endswith("/") else f"{folder}/{name}"


def shared_folder(paths: Collection[str]) -> str:
    """What all the paths or URLs start with, up to a slash."""
    first, last = min(paths).split("/")[:-1], max(paths).split("/")[:-1]
    same = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "".join(name + "/" for name, _ in same)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False


def stamp_of(*facts: object) -> int:
    """63 bits that stand for the facts."""
    return int.from_bytes(hashlib.blake2b(ascii(facts).encode(), digest_size=8).digest(), "little") >> 1


def check_file_size(path: str, size: int) -> int:
    if size > LARGEST_FILE_BYTES:
        raise BadFileError(path, f"it has {size:,} bytes, and the limit for one file is {LARGEST_FILE_BYTES:,}")
    return size


def local_error(path: str, error: OSError | ValueError) -> DataError:
    if not isinstance(error, OSError):
        return BadFileError(path, str(error))
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
        return MissingFileError(path, error.strerror or str(error))
    if error.errno in _FAULTS_OF_ONE_FILE:
        return BadFileError(path, error.strerror or str(error))
    return DataError(f"The system failed to read {path}: {error.strerror or error}.")
