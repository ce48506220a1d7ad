"""A stored file for libraries that want a Python file."""

import io

from lightning_fastload.core.errors import DataError
from lightning_fastload.sources.storage.base import LARGEST_FILE_BYTES, Stat, Storage

_FAR_BYTES = 1 << 20
_LFS_POINTER = b"version https://git-lfs"
_LONGEST_POINTER = 200


class Seekable(io.RawIOBase):
    """It fails if the file changes, and no damaged length can make it read more than the limit for one file."""

    def __init__(self, storage: Storage, path: str, status: Stat, reads_ahead: bool = False) -> None:
        if status.is_encoded:
            raise DataError(
                f"{path} is stored compressed, or its server does not tell its size, so it cannot be read in place. "
                "Store it without a content encoding."
            )
        self.path, self.size = path, status.size
        self._storage, self._pin, self._reads_ahead = storage, status.pin, reads_ahead
        self._position, self._start, self._data = 0, 0, b""
        if self.size <= _LONGEST_POINTER and self.read(self.size).startswith(_LFS_POINTER):
            raise DataError(f"{path} is only a pointer of Git LFS. Run `git lfs pull` in its repository.")
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self.size)[whence]) < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self.size - self._position)
        size = left if size is None or size < 0 else min(size, left)
        if size > LARGEST_FILE_BYTES:
            raise DataError(f"{self.path} is damaged, or has a part of {size:,} bytes, which is too large to read.")
        end = self._start + len(self._data)
        if size and not self._start <= self._position <= end - size:
            # A request costs as much as megabytes do, unless so much is skipped that it would bring one header.
            is_near = self._storage.is_remote and self._position - end < _FAR_BYTES
            ahead = 0 if not self._reads_ahead else 4 * _FAR_BYTES if is_near else 1 << 13
            self._data = self._storage.read_pinned(self.path, self._position, min(max(size, ahead), left), self._pin)
            self._start = self._position
        at = self._position - self._start
        data = self._data[at : at + size]
        self._position += len(data)
        return data

    def read_at(self, position: int, size: int) -> bytes:
        self.seek(position)
        return self.read(size)
