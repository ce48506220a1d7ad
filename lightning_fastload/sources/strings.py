"""Many strings in two flat arrays, which processes share where they would each copy a list."""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class StringTable:
    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    @classmethod
    def of(cls, strings: Iterable[str]) -> "StringTable":
        encoded = [os.fsencode(string) for string in strings]
        offsets = np.zeros(len(encoded) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets)

    @classmethod
    def from_arrow(cls, strings: Any) -> "StringTable":
        """From an Arrow array of text or bytes without nulls, chunked or not."""
        import pyarrow as pa

        array = strings.cast(pa.large_binary())
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if not len(array):
            return cls.of([])
        offsets = np.frombuffer(array.buffers()[1], np.int64)[array.offset :][: len(array) + 1]
        return cls(np.frombuffer(array.buffers()[2] or b"", np.uint8), offsets).between(0, len(array))

    @classmethod
    def joined(cls, tables: Sequence["StringTable"]) -> "StringTable":
        starts = np.cumsum([0, *(len(table.data) for table in tables)])
        offsets = [table.offsets[1:] + start for table, start in zip(tables, starts, strict=False)]
        data = np.concatenate([np.empty(0, np.uint8), *(table.data for table in tables)])
        return cls(data, np.concatenate([np.zeros(1, np.int64), *offsets]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self.encoded(index))

    def __iter__(self) -> Iterator[str]:
        return map(os.fsdecode, self.each_encoded())

    def encoded(self, index: int) -> bytes:
        return self.data[self.offsets.item(index) : self.offsets.item(index + 1)].tobytes()

    def each_encoded(self) -> Iterator[bytes]:
        for first in range(0, len(self), _AT_ONCE):
            some = self.between(first, first + _AT_ONCE)
            data = some.data.tobytes()
            yield from [data[start:stop] for start, stop in pairwise(some.offsets.tolist())]

    def between(self, start: int, stop: int) -> "StringTable":
        offsets = self.offsets[start : stop + 1]
        return StringTable(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def hashes(self, salt: str = "") -> NDArray[np.uint32]:
        """One number per string, the same on every machine."""
        crcs = map(zlib.crc32, self.each_encoded(), repeat(zlib.crc32(os.fsencode(salt))))
        return np.fromiter(crcs, np.uint32, len(self))


class StringBuilder:
    """Grows a table in place, so that it is never in memory twice."""

    def __init__(self) -> None:
        self._data, self._offsets = bytearray(), bytearray(8)

    def __len__(self) -> int:
        return len(self._offsets) // 8 - 1

    def add(self, table: StringTable) -> None:
        self._offsets += (table.offsets[1:] + len(self._data)).data
        self._data += table.data.data

    def build(self, without_first: int = 0) -> StringTable:
        """Each string loses `without_first` bytes."""
        table, end = StringTable(np.frombuffer(self._data, np.uint8), np.frombuffer(self._offsets, np.int64)), 0
        if not without_first:
            return table
        for first in range(0, len(table), _AT_ONCE):
            some = table.between(first, first + _AT_ONCE)
            keep = np.ones(len(some.data), bool)
            for skipped in range(without_first):
                keep[some.offsets[:-1] + skipped] = False
            rest = some.data[keep]
            table.data[end : end + len(rest)] = rest
            table.offsets[first : first + len(some)] -= without_first * np.arange(first, first + len(some))
            end += len(rest)
        table.offsets[-1], offsets = end, table.offsets
        table = some = StringTable.of([])  # A buffer cannot shrink while an array refers to it.
        del self._data[end:]
        return StringTable(np.frombuffer(self._data, np.uint8), offsets)


def are_among(hashes: NDArray[np.uint32], known: np.ndarray) -> NDArray[np.bool_]:
    """`np.isin` in a fraction of its memory."""
    if not len(known):
        return np.zeros(len(hashes), bool)
    ordered = np.sort(known).astype(np.uint32, copy=False)
    pieces = (hashes[start : start + _AT_ONCE] for start in range(0, len(hashes) + 1, _AT_ONCE))
    return np.concatenate([ordered.take(ordered.searchsorted(piece), mode="clip") == piece for piece in pieces])
