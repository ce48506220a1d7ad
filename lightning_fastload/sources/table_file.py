"""Tables from a local file or a URL."""

import os
from collections.abc import Collection

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.sources.storage import resolve
from lightning_fastload.tables.parse import parse_table
from lightning_fastload.tables.table import Table
from lightning_fastload.tables.text import check_table_size, decompressed


def read_table(
    path: str | os.PathLike[str], *, expected: Collection[str] = (), header: bool | None = None, text: bool = True
) -> Table:
    """`parse_table` for a file, which may be gzipped."""
    name = os.fspath(path)
    return parse_table(table_bytes(name), name, expected=expected, header=header, text=text)


def table_bytes(path: str) -> bytes:
    storage, location = resolve(path)
    try:
        status = storage.stat(location)
        check_table_size(path, status.size)
        data = storage.read(location, 0, status.size) if status.size or not storage.is_remote else b""
    except BadFileError as error:
        raise DataError(f"Cannot read the table {path}: {error.reason}.") from error
    return decompressed(data, path)
