"""What every collection of samples' files can do."""

import hashlib
import zlib
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import BadFileError

CONCURRENT_READS = 16


def stamp_of(*facts: object) -> int:
    """63 bits that stand for the facts."""
    return int.from_bytes(hashlib.blake2b(ascii(facts).encode(), digest_size=8).digest(), "little") >> 1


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

    def read_cached(self, index: int) -> bytes | None:
        """As `read`, if that takes no request."""
        return None

    def stamp(self, index: int) -> int:
        """63 bits that change when the file's content does. Raises like `read`."""
        return stamp_of(zlib.crc32(data := self.read(index)), len(data))

    def pin(self, index: int) -> int:
        """For `has_changed`. Raises like `read`."""
        return self.stamp(index)

    def has_changed(self, index: int, pin: int) -> bool:
        return self.pin(index) != pin

    def freeze(self, at: float | None) -> None:  # noqa: B027
        """Have `read` refuse a file that was written after this time, unless it does so anyway. None ends that."""

    def members(self) -> tuple[Any, NDArray[np.int64] | None] | None:
        """If these lie within larger files: the `Members` of those, and these files' indices there, unless all."""
        return None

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
        ahead: deque[bytes | Future[bytes | BadFileError]] = deque()
        try:
            for index in indices:
                # Handing a read to a thread costs more than reading from the cache does.
                data = self.read_cached(index)
                ahead.append(pool.submit(self._read_or_error, index) if data is None else data)
                while ahead and (isinstance(ahead[0], bytes) or len(ahead) > 2 * CONCURRENT_READS):
                    yield first if isinstance(first := ahead.popleft(), bytes) else first.result()
            yield from (each if isinstance(each, bytes) else each.result() for each in ahead)
        finally:
            pool.shutdown(cancel_futures=True)

    def _read_or_error(self, index: int) -> bytes | BadFileError:
        try:
            return self.read(index)
        except BadFileError as error:
            return error
