"""Samples that are whole objects."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.storage import base
from lightning_fastload.sources.storage.base import UNKNOWN, ChangedError, Stat
from lightning_fastload.sources.storage.collection import Files
from lightning_fastload.sources.storage.paths import join
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.tables.text import GZIP_ERRORS, gunzip

_MOST_REMEMBERED = 1 << 16


@dataclass(eq=False)
class RemoteFiles(Files):
    storage: Any
    """A `RemoteStorage`."""
    root: str
    names: StringTable
    versions: NDArray[np.int64] | None = None
    """Each object's size and stamp, if a listing gave them. Otherwise every read first asks for them."""
    signed: StringTable | None = None
    """The URL to ask for, where that is more than the path."""
    _frozen_at: float | None = None
    _first_read: dict[int, int] = field(default_factory=dict)
    """Checksums from this run, for servers that tell no date or only a coarse one."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def is_remote(self) -> bool:
        return True

    def path(self, index: int) -> str:
        return join(self.root, self.names[index])

    def read(self, index: int) -> bytes:
        data = self._read(index)
        if self._frozen_at is not None and (index in self._first_read or len(self._first_read) < _MOST_REMEMBERED):
            checksum = xxh3_64_intdigest(data)
            if self._first_read.setdefault(index, checksum) != checksum:
                raise ChangedError(self.path(index))
        return data

    def _read(self, index: int) -> bytes:
        path, status, storage = self.path(index), self.stat(index), self.storage_of(index)
        for _ in range(2):
            if status.is_folder:
                raise BadFileError(path, "it is a folder")
            if self._frozen_at is not None and self._frozen_at < status.written_at <= time.time():
                raise ChangedError(path)
            if status.is_encoded:
                return _decoded(path, storage.read_whole(path, status))
            size, is_listed = base.check_file_size(path, status.size), self.versions is not None
            try:
                # One byte more than expected shows an object that has grown, where it has no stamp.
                data = storage.read_part(path, 0, size + 1, status.stamp) if size else b""
                if len(data) == size:
                    return _decoded(path, data)
            except ChangedError:
                if self._frozen_at is not None and is_listed:
                    raise
                data = storage.read(path, 0, size + 1)
                if len(data) == size and not is_listed:  # A server that makes up its replies dates each anew.
                    return _decoded(path, data)
            status = storage.stat(path, fresh=True)
        raise DataError(f"The storage returns {len(data):,} bytes for {path}, but says that it has {size:,}.")

    def stamp(self, index: int) -> int:
        stamp = self.stat(index).stamp
        return super().stamp(index) if stamp == UNKNOWN else stamp

    def freeze(self, at: float | None) -> None:
        if at != self._frozen_at:
            self._frozen_at, self._first_read = at, {}

    def stat(self, index: int) -> Stat:
        if self.versions is None or self.versions[index, 0] == UNKNOWN:
            return self.storage_of(index).stat(self.path(index))
        return Stat(False, *self.versions[index].tolist())

    def storage_of(self, index: int) -> Any:
        url = self.signed and self.signed[index]
        return self.storage.signed_as({self.path(index): url}) if url else self.storage


def _decoded(path: str, data: bytes) -> bytes:
    """An object that was uploaded with the content encoding gzip. No image or video starts like one."""
    if not data.startswith(b"\x1f\x8b\x08"):
        return data
    try:
        return gunzip(data, lambda size: base.check_file_size(path, size))
    except GZIP_ERRORS as error:
        raise BadFileError(path, f"its gzip encoding is damaged ({error})") from error
