"""Where the values of an uncompressed, plainly encoded Parquet column lie. pyarrow reads them, but does not say."""

from typing import Any

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.sources.storage.seekable import Seekable

# Numbers of fields and constants in the format's PageHeader.
_TYPE, _SIZE, _DATA_HEADER, _DATA_HEADER_V2 = 1, 3, 5, 8
_DATA_PAGE, _DATA_PAGE_V2 = 0, 3
_ENCODING, _LEVEL_ENCODING = 2, 3
_ENCODING_V2, _LEVEL_BYTES_V2 = 4, (5, 6)
_PLAIN, _RLE = 0, 3

_BOOLEANS, _INTEGERS, _BINARY, _STRUCT = (1, 2), (4, 5, 6), 8, 12


def verbatim_places(file: Seekable, chunk: Any, has_levels: bool) -> list[tuple[int, int]] | None:
    """Each row's offset and size. None if the chunk has nulls or needs decoding, or if pyarrow should judge it."""
    if chunk.compression != "UNCOMPRESSED" or chunk.has_dictionary_page or chunk.file_path:
        return None
    places: list[tuple[int, int]] = []
    position, end = chunk.data_page_offset, chunk.data_page_offset + chunk.total_compressed_size
    if not 0 <= position <= end <= file.size:
        return None
    try:
        while position < end:
            file.seek(position)
            header = _struct(file)
            page_end = file.tell() + header[_SIZE]
            if (position := _first_value(file, header, has_levels)) is None or not file.tell() <= page_end <= end:
                return None
            while position < page_end and len(places) < chunk.num_values:
                size = int.from_bytes(file.read_at(position, 4), "little")
                places.append((position + 4, size))
                position += 4 + size
            if position != page_end:
                return None
    except FastloadError:
        raise
    except (ValueError, LookupError, TypeError, OSError, RecursionError):
        return None
    return places if len(places) == chunk.num_values else None


def _first_value(file: Seekable, header: dict[int, Any], has_levels: bool) -> int | None:
    if header[_TYPE] == _DATA_PAGE_V2 and (page := header[_DATA_HEADER_V2])[_ENCODING_V2] == _PLAIN:
        return file.tell() + sum(abs(page[field]) for field in _LEVEL_BYTES_V2)
    if header[_TYPE] != _DATA_PAGE or (page := header[_DATA_HEADER])[_ENCODING] != _PLAIN:
        return None
    if not has_levels:
        return file.tell()
    return int.from_bytes(file.read(4), "little") + file.tell() if page[_LEVEL_ENCODING] == _RLE else None


def _struct(file: Seekable) -> dict[int, Any]:
    """The integers and structs of a struct in Thrift's compact protocol, by the numbers of their fields."""
    fields: dict[int, Any] = {}
    number = 0
    while tag := file.read(1)[0]:
        step, kind = divmod(tag, 16)
        number = number + step if step else _signed(file)
        if kind in _INTEGERS:
            fields[number] = _signed(file)
        elif kind == _STRUCT:
            fields[number] = _struct(file)
        elif kind == _BINARY:
            file.seek(_unsigned(file), 1)
        elif kind not in _BOOLEANS:
            raise ValueError(f"a field of type {kind}")
    return fields


def _unsigned(file: Seekable) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("an integer without an end")


def _signed(file: Seekable) -> int:
    value = _unsigned(file)
    return value >> 1 ^ -(value & 1)
