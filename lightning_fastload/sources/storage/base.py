"""The few operations that sources need from a file system."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.storage.collection import CONCURRENT_READS as CONCURRENT_READS
from lightning_fastload.sources.storage.collection import Files
from lightning_fastload.sources.storage.collection import stamp_of as stamp_of
from lightning_fastload.sources.strings import StringTable

LARGEST_FILE_BYTES = 2 << 30


class Stat(NamedTuple):
    is_folder: bool
    size: int
    stamp: int
    """Changes with the content. `UNKNOWN` where the storage does not tell."""
    local_pin: int | None = None
    is_encoded: bool = False
    """Whether it can only be read whole, because it is unpacked on the way or of unknown size."""
    written_at: float = 0

    @property
    def pin(self) -> int:
        """For asking the storage later whether this is still the same file."""
        return self.stamp if self.local_pin is None else self.local_pin


UNKNOWN = -1


class Storage(ABC):
    """Methods raise `BadFileError` where one file is at fault, and a plain `DataError` where the storage is."""

    is_remote = False
    session = 0
    """Stands in for unknown stamps in the keys of what may be cached for one run."""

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

    def read_pinned(self, path: str, start: int, size: int, pin: int) -> bytes:
        """`read`, which raises `ChangedError` unless the file is still the one with this `Stat.pin`."""
        return self.read(path, start, size)

    def read_part(self, path: str, start: int, size: int, pin: int) -> bytes:
        """`read_pinned` for a sample, which will be wanted again every epoch."""
        return self.read_pinned(path, start, size, pin)

    def read_whole(self, path: str, status: Stat) -> bytes:
        return self.read(path, 0, status.size)

    @abstractmethod
    def files(self, root: str, names: StringTable) -> Files:
        """Whole files, by their paths from the folder `root`."""

    def check_containers(self, paths: list[str]) -> None:  # noqa: B027
        """Raise unless ranges of these files can be read in any order."""

    def find(self, path: str) -> Stat | None:
        try:
            return self.stat(path)
        except MissingFileError:
            return None


class MissingFileError(BadFileError):
    """Nothing goes by this path."""


class NoRangesError(DataError):
    """The server gives a file only as a whole."""


class ChangedError(DataError):
    """No bad file, which could be skipped: what else the index says about it is wrong too."""

    def __str__(self) -> str:
        return f"{self.args[0]} has changed since it was indexed. Put it back as it was, or start the run again."


def check_file_size(path: str, size: int) -> int:
    if size > LARGEST_FILE_BYTES:
        raise BadFileError(path, f"it has {size:,} bytes, and the limit for one file is {LARGEST_FILE_BYTES:,}")
    return size
