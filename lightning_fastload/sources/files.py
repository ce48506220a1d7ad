"""Where a sample's bytes come from. Workers unpickle these classes, so this module stays light."""

import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.storage.base import CONCURRENT_READS, UNKNOWN, Stat, Storage, check_file_size, stamp_of
from lightning_fastload.sources.storage.local import LOCAL
from lightning_fastload.sources.storage.paths import join
from lightning_fastload.sources.strings import StringTable

TAR_BLOCK = 512

MEMBER = np.dtype([("shard", "<i4"), ("header_crc", "<u4"), ("offset", "<i8"), ("size", "<i8")])


class Files(ABC):
    """An indexed collection of files. Each worker process gets a pickled copy, and reads from several threads."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def path(self, index: int) -> str:
        """What users know the file by."""

    @abstractmethod
    def read(self, index: int) -> bytes:
        """The whole file. Raises `BadFileError` if this file, rather than the storage, is at fault."""

    def stamp(self, index: int) -> int:
        """63 bits that change when the file's content does. Raises like `read`."""
        return stamp_of(zlib.crc32(data := self.read(index)), len(data))

    @property
    def is_remote(self) -> bool:
        return False

    def read_many(self, indices: Sequence[int]) -> Iterator[bytes | BadFileError]:
        """The files in order, with the error in place of a bad one. Slow storage reads them concurrently."""
        if not self.is_remote or len(indices) < 2:
            yield from map(self._read_or_error, indices)
            return
        from concurrent.futures import Future, ThreadPoolExecutor

        pool = ThreadPoolExecutor(CONCURRENT_READS, "fastload-read")
        ahead: deque[Future[bytes | BadFileError]] = deque()
        try:
            for index in indices:
                ahead.append(pool.submit(self._read_or_error, index))
                if len(ahead) > 2 * CONCURRENT_READS:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _read_or_error(self, index: int) -> bytes | BadFileError:
        try:
            return self.read(index)
        except BadFileError as error:
            return error


class LocalFiles(Files):
    def __init__(self, root: str, names: StringTable) -> None:
        self.root = root
        self.names = names

    def __len__(self) -> int:
        return len(self.names)

    def path(self, index: int) -> str:
        return join(self.root, self.names[index])

    def read(self, index: int) -> bytes:
        return LOCAL.read(self.path(index))

    def stamp(self, index: int) -> int:
        return LOCAL.stat(self.path(index)).stamp


@dataclass(frozen=True, eq=False)
class RemoteFiles(Files):
    storage: Storage
    root: str
    names: StringTable
    versions: NDArray[np.int64] | None = None
    """Each object's size and stamp, if a listing gave them. Otherwise every read first asks for them."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_remote(self) -> bool:
        return True

    def path(self, index: int) -> str:
        return join(self.root, self.names[index])

    def read(self, index: int) -> bytes:
        path, status = self.path(index), self._stat(index)
        for _ in range(2):
            if status.is_folder:
                raise BadFileError(path, "it is a folder")
            # One byte more than expected shows an object that has grown since it was listed.
            size = check_file_size(path, status.size)
            data = self.storage.read_part(path, 0, size + 1, status.stamp) if size else b""
            if len(data) == size:
                return data
            status = self.storage.stat(path)
        raise DataError(f"The storage returns {len(data):,} bytes for {path}, but says that it has {size:,}.")

    def stamp(self, index: int) -> int:
        stamp = self._stat(index).stamp
        return super().stamp(index) if stamp == UNKNOWN else stamp

    def _stat(self, index: int) -> Stat:
        if self.versions is None or self.versions[index, 0] == UNKNOWN:
            return self.storage.stat(self.path(index))
        return Stat(False, *self.versions[index].tolist())


def files_in(storage: Storage, root: str, names: StringTable, versions: NDArray[np.int64] | None = None) -> Files:
    """Whole files, by their paths from the folder `root`."""
    return RemoteFiles(storage, root, names, versions) if storage.is_remote else LocalFiles(root, names)


@dataclass(frozen=True, eq=False)
class ShardFiles(Files):
    """Members of tar files. No shard stays open, so any number of them fits any limit on descriptors."""

    storage: Storage
    shards: StringTable
    shard_stamps: NDArray[np.int64]
    names: StringTable
    members: np.ndarray
    """One `MEMBER` per sample."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_remote(self) -> bool:
        return self.storage.is_remote

    def path(self, index: int) -> str:
        return f"{self.shards[self.members['shard'][index]]}/{self.names[index]}"

    def read(self, index: int) -> bytes:
        shard, header_crc, offset, size = self.members[index].item()
        path, stamp = self.shards[shard], int(self.shard_stamps[shard])
        try:
            # The header comes along, as proof that the member still lies where the index says.
            data = self.storage.read_part(path, offset - TAR_BLOCK, TAR_BLOCK + check_file_size(path, size), stamp)
        except BadFileError as error:
            raise BadFileError(self.path(index), error.reason) from error
        if len(data) != TAR_BLOCK + size or zlib.crc32(data[:TAR_BLOCK]) != header_crc:
            raise DataError(f"The shard {path} has changed since it was indexed. Start the run again.")
        return data[TAR_BLOCK:]

    def stamp(self, index: int) -> int:
        shard, *place = self.members[index].item()
        stamp = int(self.shard_stamps[shard])
        return super().stamp(index) if stamp == UNKNOWN else stamp_of(stamp, place)


@dataclass(frozen=True, eq=False)
class Selection(Files):
    """Some files of another collection."""

    whole: Files
    indices: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def is_remote(self) -> bool:
        return self.whole.is_remote

    def path(self, index: int) -> str:
        return self.whole.path(int(self.indices[index]))

    def read(self, index: int) -> bytes:
        return self.whole.read(int(self.indices[index]))

    def stamp(self, index: int) -> int:
        return self.whole.stamp(int(self.indices[index]))
