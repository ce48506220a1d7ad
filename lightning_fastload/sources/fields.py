"""What comes with the samples beside their targets. Workers unpickle these classes, so this module stays light."""

import io
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import BadFileError, ConfigError
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.strings import StringTable

_TEXT_SUFFIXES = ("txt", "text", "caption", "transcript", "md", "csv", "xml", "html", "srt", "vtt")
_INTEGER_SUFFIXES = ("cls", "cls2", "class", "count", "index", "inx", "id")


class Field(ABC):
    """One value per sample."""

    @abstractmethod
    def take(self, indices: Sequence[int]) -> list[Any]: ...

    def freeze(self, at: float | None) -> None:  # noqa: B027
        """As `Files.freeze`."""


@dataclass(frozen=True, eq=False)
class ColumnField(Field):
    """A table's column, held in the index."""

    cells: StringTable
    form: str
    """What the cells are: "text", "bytes" or "json"."""

    @classmethod
    def of(cls, values: Iterable[Any]) -> "ColumnField":
        return cls(StringTable.of(json.dumps(value, default=_plain) for value in values), "json")

    def take(self, indices: Sequence[int]) -> list[Any]:
        cells = map(self.cells.encoded, indices)
        return list(cells if self.form == "bytes" else map(bytes.decode if self.form == "text" else json.loads, cells))


@dataclass(frozen=True, eq=False)
class FileField(Field):
    """A file per sample, decoded by its suffix as WebDataset does. Nothing is ever unpickled."""

    files: Files
    suffix: str
    key: str | None = None
    """To be taken from each file's JSON object."""

    def take(self, indices: Sequence[int]) -> list[Any]:
        return list(map(self._value, indices, self.files.read_many(indices)))

    def freeze(self, at: float | None) -> None:
        self.files.freeze(at)

    def _value(self, index: int, data: bytes | BadFileError) -> Any:
        try:
            if isinstance(data, BadFileError):
                raise ValueError(data.reason)
            value = decode_member(data, self.suffix)
            return value if self.key is None else value[self.key]
        except (KeyError, TypeError):
            reason = f"its .{self.suffix} has no key {self.key!r}"
        except (ValueError, EOFError, RecursionError) as error:
            reason = f"its field {self.key or self.suffix!r} cannot be read: {error}"
        raise BadFileError(self.files.path(index), reason)


@dataclass(frozen=True, eq=False)
class SelectedField(Field):
    whole: Field
    indices: NDArray[np.int64]

    def take(self, indices: Sequence[int]) -> list[Any]:
        return self.whole.take(self.indices[list(indices)].tolist())

    def freeze(self, at: float | None) -> None:
        self.whole.freeze(at)


def decode_member(data: bytes, suffix: str) -> Any:
    last = suffix.rpartition(".")[2].lower()
    if last in ("json", "jsn"):
        return json.loads(data)
    if last == "npy":
        return np.load(io.BytesIO(data), allow_pickle=False)
    if last in _INTEGER_SUFFIXES and data.strip().removeprefix(b"-").isdigit():
        return int(data)
    return data.decode("utf-8-sig") if last in (*_TEXT_SUFFIXES, *_INTEGER_SUFFIXES) else data


def check_fields(fields: Iterable[str] | None) -> tuple[str, ...]:
    names = [] if fields is None else [fields] if isinstance(fields, str) else fields
    listed = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) and name for name in listed):
        raise ConfigError(f'fields must be a list of names, such as ["txt"], not {fields!r}.')
    return tuple(dict.fromkeys(listed))


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
