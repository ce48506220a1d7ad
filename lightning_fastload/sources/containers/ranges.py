"""A large sample that is read only where it is needed: a remote object, or a member of a larger file."""

import io
from typing import NamedTuple

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.containers.members import TAR_BLOCK, Members, TarMembers
from lightning_fastload.sources.containers.parquet import VERBATIM, ParquetMembers
from lightning_fastload.sources.containers.zip import LOCAL_HEADER, STORED, ZipMembers
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.storage.base import UNKNOWN, ChangedError, NoRangesError, Storage
from lightning_fastload.sources.storage.remote_files import RemoteFiles
from lightning_fastload.sources.videos import innermost

PAGE_BYTES = 1 << 18
"""Pages are what the cache of downloads keeps, so every reader must cut a file alike."""

_SWEEP_BYTES = 8 << 20
_PAGES_KEPT = 4
_GZIP_MAGIC = b"\x1f\x8b\x08"


class _Extent(NamedTuple):
    storage: Storage
    path: str
    pin: int
    start: int
    size: int


class RangedFile(io.RawIOBase):
    """After a failure it pretends to end and keeps the error in `failure`, since C libraries lose exceptions.

    Args:
        sweeps: All of it will be read once, so the requests are large and pass by the cache.
    """

    def __init__(self, files: Files, index: int, extent: _Extent, sweeps: bool) -> None:
        self.size = extent.size
        self.failure: DataError | None = None
        self._files, self._index, self._extent, self._position = files, index, extent, 0
        self._page_bytes = _SWEEP_BYTES if sweeps else PAGE_BYTES
        self._fetch = extent.storage.read_pinned if sweeps else extent.storage.read_part
        self._pages: dict[int, bytes] = {}

    @classmethod
    def of(cls, files: Files, index: int, sweeps: bool = False) -> "RangedFile | None":
        """None for a file that is small, or can only be read whole."""
        files, index = innermost(files, index)
        extent = _of_object(files, index) if isinstance(files, RemoteFiles) else _of_member(files, index)
        # Without a pin, nothing would show that two ranges come from the same file.
        if extent is None or extent.pin == UNKNOWN or extent.size <= 2 * PAGE_BYTES:
            return None
        file = cls(files, index, extent, sweeps)
        return None if file._page(0).startswith(_GZIP_MAGIC) else file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self._position >= self.size or self.failure is not None:
            return 0
        try:
            page = self._page(self._position // self._page_bytes)
        except NoRangesError:
            return self._read_whole() and self.readinto(buffer)
        except DataError as error:
            self.failure = error
            return 0
        data = memoryview(page)[self._position % self._page_bytes :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _page(self, number: int) -> bytes:
        if number not in self._pages:
            _, path, pin, start, size = self._extent
            length = min(self._page_bytes, size - number * self._page_bytes)
            if len(page := self._fetch(path, start + number * self._page_bytes, length, pin)) != length:
                raise ChangedError(path)
            self._pages = dict([*self._pages.items(), (number, page)][-_PAGES_KEPT:])
        return self._pages[number]

    def _read_whole(self) -> int:
        try:
            self._pages, self._page_bytes = {0: self._files.read(self._index)}, self.size
        except DataError as error:
            self.failure = error
        return self.failure is None


def _of_object(files: RemoteFiles, index: int) -> _Extent | None:
    status = files.stat(index)
    if status.is_folder or status.is_encoded:
        return None
    return _Extent(files.storage_of(index), files.path(index), status.pin, 0, status.size)


def _of_member(members: Files, index: int) -> _Extent | None:
    if not isinstance(members, Members):
        return None
    container, check, start, size = members.places[index, members.column].item()
    storage, paths, _, pins = members.containers
    path, pin = paths[container], int(pins[container])
    if size <= 2 * PAGE_BYTES or (isinstance(members, ParquetMembers) and check != VERBATIM):
        return None
    try:
        if isinstance(members, TarMembers):
            members.unwrap(index, storage.read_part(path, start - TAR_BLOCK, TAR_BLOCK, pin))  # Checks the header.
        elif isinstance(members, ZipMembers):
            size, deflated = members.lengths[index].tolist()
            if deflated != STORED:
                return None
            start += members.content_start(index, storage.read_part(path, start, LOCAL_HEADER.size, pin))
    except BadFileError as error:
        raise BadFileError(members.path(index), error.reason) from error
    return _Extent(storage, path, pin, start, size)
