"""From the bytes of a table, however it was compressed and encoded, to UTF-8."""

import gzip
import io
import json
import os
import warnings
import zlib

from lightning_fastload.core.errors import DataError, FastloadWarning

LARGEST_TABLE_BYTES = 8 << 30

# What editors and spreadsheets leave around a cell, including no-break and zero-width spaces.
PADDING = " \t\r\n\v\f\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"

_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def table_suffix(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def as_utf8(data: bytes, path: str) -> bytes:
    """`data` in UTF-8 without a byte-order mark, with every line ending in a line feed alone."""
    if data.startswith(_WORKBOOK_MAGICS):
        raise DataError(f"{path} is a workbook or a zip archive. Save the table as CSV, or unpack it.")
    encoding = json.detect_encoding(data)  # Tells UTF-8, UTF-16 and UTF-32 apart, in any text.
    try:
        if encoding != "utf-8" or not data.isascii():  # Spares a large table two copies.
            data = data.decode(encoding).encode()
    except UnicodeDecodeError as error:
        data = _as_excel_saved_it(data, path, error).encode()
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (at := data.find(b"\0")) >= 0:
        raise DataError(f"{path}, line {_line_at(data, at)}: a zero byte. The file is damaged, or it is not text.")
    return data.removesuffix(b"\x1a")  # The end-of-file mark that `copy` appends on Windows.


def _as_excel_saved_it(data: bytes, path: str, error: UnicodeDecodeError) -> str:
    found = error.object[error.start : error.end]
    problem = f"{path}, line {_line_at(error.object, error.start)}: {found!r} is not {error.encoding}"
    text = data.decode("cp1252", errors="replace")
    # A file that is partly UTF-8 is damaged or mixed, and no single code page reads it.
    if "\ufffd" in text or "\0" in text or not data.decode(errors="ignore").isascii():
        raise DataError(f"{problem}. Save the file as UTF-8 text.") from error
    message = f"{problem}, so the file is read as Windows-1252. If that is wrong, save it as UTF-8."
    warnings.warn(message, FastloadWarning, stacklevel=3)
    return text


def _line_at(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def decompressed(data: bytes, path: str) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    result = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while block := file.read(1 << 24):
                result.write(block)
                check_table_size(path, result.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is a damaged gzip file: {error}.") from error
    return result.getvalue()


def check_table_size(path: str, size: int) -> None:
    if size > LARGEST_TABLE_BYTES:
        raise DataError(f"{path} holds more than {LARGEST_TABLE_BYTES:,} bytes, which is the limit for a table.")
