"""Where a sample's bytes come from. Workers unpickle these classes, so this module stays light."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.sources.storage.collection import CONCURRENT_READS, Files
from lightning_fastload.sources.storage.local import LocalFiles
from lightning_fastload.sources.strings import StringTable

__all__ = ["CONCURRENT_READS", "Files", "HeldFiles", "Joined", "LocalFiles", "Selection"]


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

    def read_cached(self, index: int) -> bytes | None:
        return self.whole.read_cached(int(self.indices[index]))

    def stamp(self, index: int) -> int:
        return self.whole.stamp(int(self.indices[index]))

    def pin(self, index: int) -> int:
        return self.whole.pin(int(self.indices[index]))

    def has_changed(self, index: int, pin: int) -> bool:
        return self.whole.has_changed(int(self.indices[index]), pin)

    def freeze(self, at: float | None) -> None:
        self.whole.freeze(at)

    def members(self) -> tuple[Any, NDArray[np.int64] | None] | None:
        if (found := self.whole.members()) is None:
            return None
        return found[0], self.indices if found[1] is None else found[1][self.indices]


@dataclass(frozen=True, eq=False)
class Joined(Files):
    """Files of several collections, in any order."""

    collections: list[Files]
    places: NDArray[np.int64]
    """Each file's collection, and its index there."""

    @classmethod
    def of(cls, pieces: Sequence[tuple[Files, np.ndarray]], count: int) -> "Joined":
        """Each collection comes with the indices that its files get."""
        places = np.zeros((count, 2), np.int64)
        for number, (_, rows) in enumerate(pieces):
            places[rows, 0], places[rows, 1] = number, np.arange(len(rows))
        return cls([files for files, _ in pieces], places)

    def __len__(self) -> int:
        return len(self.places)

    @property
    def is_remote(self) -> bool:
        return any(files.is_remote for files in self.collections)

    def path(self, index: int) -> str:
        return self.collections[self.places[index, 0]].path(int(self.places[index, 1]))

    def read(self, index: int) -> bytes:
        return self.collections[self.places[index, 0]].read(int(self.places[index, 1]))

    def freeze(self, at: float | None) -> None:
        for files in self.collections:
            files.freeze(at)


@dataclass(frozen=True, eq=False)
class HeldFiles(Files):
    """Files in memory. Number `i` goes by `names[rows[i]]`."""

    root: str
    names: StringTable
    rows: NDArray[np.int64]
    contents: StringTable

    def __len__(self) -> int:
        return len(self.rows)

    def path(self, index: int) -> str:
        return f"{self.root}/{self.names[self.rows[index]]}"

    def read(self, index: int) -> bytes:
        return self.contents.encoded(index)
