"""The few operations that sources need from a file system."""

import hashlib
from abc import ABC, abstractmethod
from typing import NamedTuple

from lightning_fastload.core.errors import BadFileError

CONCURRENT_READS = 16
LARGEST_FILE_BYTES = 2 << 30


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


def stamp_of(*facts: object) -> int:
    """63 bits that stand for the facts."""
    return int.from_bytes(hashlib.blake2b(ascii(facts).encode(), digest_size=8).digest(), "little") >> 1


def check_file_size(path: str, size: int) -> int:
    if size > LARGEST_FILE_BYTES:
        raise BadFileError(path, f"it has {size:,} bytes, and the limit for one file is {LARGEST_FILE_BYTES:,}")
    return size
