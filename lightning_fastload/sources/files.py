"""Where a sample's bytes come from. Workers unpickle these classes, so this module stays light."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.sources.strings import StringTable


class Files(ABC):
    """An indexed collection of files."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def path(self, index: int) -> str:
        """What users know the file by."""

    @abstractmethod
    def read(self, index: int) -> bytes:
        """The whole file. Raises `BadFileError` if this file, rather than the storage, is at fault."""

    def read_many(self, indices: Sequence[int]) -> Iterator[bytes | BadFileError]:
        """The files in order, with the error in place of a bad one. Slow storage reads them concurrently."""
        for index in indices:
            try:
                yield self.read(index)
            except BadFileError as error:
                yield error


class LocalFiles(Files):
    def __init__(self, root: str, names: StringTable) -> None:
        self.root = root
        self.names = names

    def __len__(self) -> int:
        return len(self.names)

    def path(self, index: int) -> str:
        return os.path.join(self.root, self.names[index])

    def read(self, index: int) -> bytes:
        try:
            with open(self.path(index), "rb", buffering=0) as file:
                return file.readall()
        except OSError as error:
            raise BadFileError(self.path(index), error.strerror or str(error)) from error
