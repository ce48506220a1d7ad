"""From the bytes of a table, however it was compressed and encoded, to UTF-8."""

import gzip
import io
import json
import os
import warnings
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from typing import Any, BinaryIO

from lightning_fastload.core.errors import DataError, FastloadWarning

LARGEST_TABLE_BYTES = 8 << 30
PIECE_BYTES = 8 << 20
GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)

# What editors and spreadsheets leave around a cell, including no-break and zero-width spaces.
PADDING = " \t\r\n\v\f\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"

_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# 7-Zip, RAR, xz and Zstandard.
_ARCHIVE_MAGICS = (b"7z\xbc\xaf", b"Rar!\x1a", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def table_suffix(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def as_utf8(data: bytes, path: str, first_line: int = 1) -> bytes:
    """`data` in UTF-8 without a byte-order mark, with every line ending in a line feed alone."""
    if first_line == 1 and data.startswith(_WORKBOOK_MAGICS):
        raise DataError(f"{path} is a workbook or a zip archive. Save the table as CSV, or unpack it.")
    if first_line == 1 and data.startswith(_ARCHIVE_MAGICS):
        raise DataError(f"{path} is packed in a format that is not read. Unpack it.")
    if first_line == 1 and table_suffix(path) == ".arrow":
        raise DataError(f"{path} is an Arrow file. Pass datasets.Dataset.from_file(...) or load_from_disk(...).")
    # This tells UTF-8, UTF-16 and UTF-32 apart, in any text.
    encoding = json.detect_encoding(data) if first_line == 1 else "utf-8"
    try:
        if encoding != "utf-8" or not data.isascii():  # Spares a large table two copies.
            data = data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        data = _as_excel_saved_it(data, path, first_line, error).encode()
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (at := data.find(b"\0")) >= 0:
        raise DataError(
            f"{path}, line {_line_at(data, at, first_line)}: a zero byte. The file is damaged, or it is not text."
        )
    return data.removesuffix(b"\x1a")  # The end-of-file mark that `copy` appends on Windows.


def _as_excel_saved_it(data: bytes, path: str, first_line: int, error: UnicodeDecodeError) -> str:
    found = error.object[error.start : error.end]
    problem = f"{path}, line {_line_at(error.object, error.start, first_line)}: {found!r} is not {error.encoding}"
    text = data.decode("cp1252", errors="replace")
    # A file that is partly UTF-8 is damaged or mixed, and no single code page reads it.
    if "\ufffd" in text or "\0" in text or not data.decode(errors="ignore").isascii():
        raise DataError(f"{problem}. Save the file as UTF-8 text.") from error
    message = f"{problem}, so the file is read as Windows-1252. If that is wrong, save it as UTF-8."
    warnings.warn(message, FastloadWarning, stacklevel=3)
    return text


def _line_at(data: bytes, offset: int, first_line: int) -> int:
    return data.count(b"\n", 0, offset) + first_line


def utf8_pieces(file: BinaryIO, path: str) -> Iterator[bytes]:
    """`as_utf8` and `decompressed` for a file, in pieces of whole lines."""
    is_gzip, size, line, rest = file.read(2) == b"\x1f\x8b", 0, 1, b""
    file.seek(0)
    source: Any = gzip.GzipFile(fileobj=file) if is_gzip else file

    def read() -> bytes:
        nonlocal size
        try:
            block = source.read(PIECE_BYTES)
        except GZIP_ERRORS as error:
            raise DataError(f"{path} is a damaged gzip file: {error}.") from error
        check_table_size(path, size := size + len(block))
        return block

    blocks = iter(read, b"")
    first = next(blocks, b"")
    if not json.detect_encoding(first).startswith("utf-8") or b"\n" not in first:
        # A line feed's byte does not mark the end of a line here, until the whole is converted.
        whole = memoryview(as_utf8(b"".join([first, *blocks]), path))
        first, blocks = b"", (bytes(whole[at : at + PIECE_BYTES]) for at in range(0, len(whole), PIECE_BYTES))
    for block, following in pairwise(chain([first], blocks, [b""])):
        end = block.rfind(b"\n") + 1 if following else len(block)
        if end:
            piece, rest = as_utf8(rest + block[:end], path, line), block[end:]
            line += piece.count(b"\n")
            yield piece
        else:
            rest += block


def decompressed(data: bytes, path: str) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return gunzip(data, lambda size: check_table_size(path, size))
    except GZIP_ERRORS as error:
        raise DataError(f"{path} is a damaged gzip file: {error}.") from error


def gunzip(data: bytes, check_size: Callable[[int], object]) -> bytes:
    """`check_size` is asked as the content grows, so that a small file cannot fill the memory."""
    content = io.BytesIO()
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
        while block := file.read(1 << 24):
            content.write(block)
            check_size(content.tell())
    return content.getvalue()


def check_table_size(path: str, size: int) -> None:
    if size > LARGEST_TABLE_BYTES:
        raise DataError(f"{path} holds more than {LARGEST_TABLE_BYTES:,} bytes, which is the limit for a table.")
