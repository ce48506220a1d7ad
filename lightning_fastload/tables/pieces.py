"""A table in pieces of a few megabytes, for readers that keep less than all of it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain
from typing import BinaryIO

from lightning_fastload.tables.delimited import matches, read_body, read_top
from lightning_fastload.tables.layout import BLANKS
from lightning_fastload.tables.parse import finished, is_json, parse_table, read_json
from lightning_fastload.tables.table import Table
from lightning_fastload.tables.text import decompressed, table_suffix, utf8_pieces

_LONGEST_ROW_BYTES = 1 << 20


def parse_pieces(file: BinaryIO, path: str, expected: Collection[str]) -> Iterator[Table]:
    """As `parse_table`, with cells as text. There is at least one piece. Those of JSON Lines may differ in columns."""
    start = file.read(1 << 12)
    file.seek(0)
    if start.startswith(b"PAR1") or table_suffix(path) in (".parquet", ".pq"):
        yield parse_table(decompressed(file.read(), path), path, expected=expected)
        return
    pieces = utf8_pieces(file, path)
    first, second = next(pieces, b""), next(pieces, None)
    if second is None:
        yield parse_table(first, path, expected=expected)
    elif not is_json(first, path):
        yield from _delimited(first, chain([second], pieces), path, expected)
    elif first.lstrip().startswith(b"["):
        yield parse_table(b"".join([first, second, *pieces]), path)
    else:
        line, spellings = 1, dict[str, str]()
        for piece in chain([first, second], pieces):
            yield finished(read_json(piece, path, line, spellings), text=True)
            line += piece.count(b"\n")


def _delimited(piece: bytes, pieces: Iterator[bytes], path: str, expected: Collection[str]) -> Iterator[Table]:
    layout, start = read_top(piece, path, expected, None)
    piece, used = piece[start:], None
    for following in chain(pieces, [b""]):
        taken = _rest_of_row(piece, following, layout.delimiter)
        body, piece = piece + following[:taken], following[taken:]
        table, used = read_body(body, 0, layout, path, True, used)
        yield finished(table, text=True)
        layout = replace(layout, first_line=layout.first_line + body.count(b"\n"))


def _rest_of_row(piece: bytes, following: bytes, delimiter: str) -> int:
    """How many bytes of `following` belong to a row in which `piece` ends, at a line break within quotes."""
    if b'"' not in piece or delimiter == BLANKS or not delimiter.isascii():
        return 0
    mark = f"\\x{ord(delimiter):02x}"
    closed = rf'[^"]*(?:""[^"]*)*"(?:[^"{mark}\n][^{mark}\n]*)?'
    cell = rf' *(?:"{closed}|[^ "{mark}\n][^{mark}\n]*)?'
    if matches(piece, rf"^(?:{cell}[{mark}\n])*$"):
        return 0
    rest = re.compile(rf"{closed}(?:{mark}{cell})*(?:\n|\Z)".encode()).match(following[:_LONGEST_ROW_BYTES])
    return 0 if rest is None else rest.end()
