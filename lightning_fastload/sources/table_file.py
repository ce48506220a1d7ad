"""Tables from a local file or a URL."""

import io
import os
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, BinaryIO, cast

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.containers.zip import ZipStorage
from lightning_fastload.sources.containers.zip_index import resolve_within
from lightning_fastload.sources.storage import Stat, Storage
from lightning_fastload.sources.storage.seekable import Seekable
from lightning_fastload.sources.storage.signed import address_of
from lightning_fastload.tables.text import PIECE_BYTES, check_table_size, decompressed

if TYPE_CHECKING:
    from lightning_fastload.tables.table import Table


def read_table(
    path: str | os.PathLike[str], *, expected: Collection[str] = (), header: bool | None = None, text: bool = True
) -> "Table":
    """`parse_table` for a file, which may be gzipped."""
    from lightning_fastload.tables.parse import parse_table  # pandas is slow to import.

    name = os.fspath(path)
    return parse_table(table_bytes(name), address_of(name), expected=expected, header=header, text=text)


def read_pieces(path: str, expected: Collection[str]) -> "Iterator[Table]":
    """`parse_pieces` for a file."""
    from lightning_fastload.tables.pieces import parse_pieces

    return parse_pieces(open_table(path), address_of(path), expected)


def table_bytes(path: str) -> bytes:
    storage, location, status = _find(path)
    try:
        return decompressed(storage.read_whole(location, status), address_of(path))
    except BadFileError as error:
        raise _unreadable(path, error) from error


def open_table(path: str) -> BinaryIO:
    """A large local table is read as it is needed. A server may know no ranges."""
    storage, location, status = _find(path)
    if status.size <= PIECE_BYTES or storage.is_remote or isinstance(storage, ZipStorage):
        return io.BytesIO(table_bytes(path))
    return cast(BinaryIO, Seekable(storage, location, status))


def _find(path: str) -> tuple[Storage, str, Stat]:
    storage, location = resolve_within(path, is_file=True)
    try:
        status = storage.stat(location)
    except BadFileError as error:
        raise _unreadable(path, error) from error
    check_table_size(address_of(path), status.size)
    return storage, location, status


def _unreadable(path: str, error: BadFileError) -> DataError:
    return DataError(f"Cannot read the table {address_of(path)}: {error.reason}.")
