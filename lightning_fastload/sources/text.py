"""From the bytes of a table, however it was compressed and encoded, to UTF-8."""

import codecs
import gzip
import io
import warnings
import zlib

from lightning_fastload.core.errors import BadFileError, DataError, FastloadWarning
from lightning_fastload.sources.storage import resolve

LARGEST_TABLE_BYTES = 8 << 30

# What editors and spreadsheets leave around a cell, including no-break and zero-width spaces.
PADDING = " \t\r\n\v\f\u00a0\u2007\u2009\u200b\u202f\u3000\ufeff"

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def load(path: str) -> bytes:
    """The content of a table's file, decompressed."""
    storage, location = resolve(path)
    try:
        status = storage.stat(location)
        _check_size(path, status.size)
        data = storage.read(location, 0, status.size) if status.size or not storage.is_remote else b""
    except BadFileError as error:
        raise DataError(f"Cannot read the table {path}: {error.reason}.") from error
    return _gunzip(data, path) if data.startswith(b"\x1f\x8b") else data


def as_utf8(data: bytes, path: str) -> bytes:
    """`data` in UTF-8 without a byte-order mark, with every line ending in a line feed alone."""
    if data.startswith(_WORKBOOK_MAGICS):
        raise DataError(f"{path} is a workbook or a zip archive. Save the table as CSV, or unpack it.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None) or _unmarked_encoding(data)
    if encoding != "utf-8" or not data.isascii():
        data = _decode(data, encoding, path).encode()
    if b"\r" in data:
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (at := data.find(b"\0")) >= 0:
        raise DataError(f"{path}, line {_line_at(data, at)}: a zero byte. The file is damaged, or it is not text.")
    return data.removesuffix(b"\x1a")  # The end-of-file mark that `copy` appends on Windows.


def _unmarked_encoding(data: bytes) -> str:
    head = data[:1024]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 8 and min(even, odd) <= len(head) // 32:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def _decode(data: bytes, encoding: str, path: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        problem = f"{path}, line {_line_at(data, error.start)}: {data[error.start : error.end]!r} is not {encoding}"
    # A file that is partly UTF-8 is damaged or mixed, and no single code page reads it.
    if encoding == "utf-8" and data.decode(errors="ignore").isascii() and b"\0" not in data:
        try:
            text = data.decode("cp1252")
        except UnicodeDecodeError:
            pass
        else:
            message = f"{problem}, so the file is read as Windows-1252. If that is wrong, save it as UTF-8."
            warnings.warn(message, FastloadWarning, stacklevel=2)
            return text
    raise DataError(f"{problem}. Save the file as UTF-8 text.")


def _line_at(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def _gunzip(data: bytes, path: str) -> bytes:
    result = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while block := file.read(1 << 24):
                result.write(block)
                _check_size(path, result.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is a damaged gzip file: {error}.") from error
    return result.getvalue()


def _check_size(path: str, size: int) -> None:
    if size > LARGEST_TABLE_BYTES:
        raise DataError(f"{path} holds more than {LARGEST_TABLE_BYTES:,} bytes, which is the limit for a table.")
