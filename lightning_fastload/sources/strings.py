"""Many strings in two flat arrays, which processes share where they would each copy a list."""

import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray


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
    def joined(cls, tables: Sequence["StringTable"]) -> "StringTable":
        starts = np.cumsum([0, *(len(table.data) for table in tables)])
        offsets = [table.offsets[1:] + start for table, start in zip(tables, starts, strict=False)]
        data = np.concatenate([np.empty(0, np.uint8), *(table.data for table in tables)])
        return cls(data, np.concatenate([np.zeros(1, np.int64), *offsets]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self.data[self.offsets[index] : self.offsets[index + 1]].tobytes())

    def between(self, start: int, stop: int) -> "StringTable":
        offsets = self.offsets[start : stop + 1]
        return StringTable(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def hashes(self, salt: str = "") -> NDArray[np.uint32]:
        """One number per string, the same on every machine."""
        data, first = self.data.tobytes(), zlib.crc32(os.fsencode(salt))
        spans = pairwise(self.offsets.tolist())
        return np.fromiter((zlib.crc32(data[start:stop], first) for start, stop in spans), np.uint32, len(self))
