"""Reads the body of a CSV-like table: with pyarrow where it is regular, row by row where it is not."""

import io
import re
from collections.abc import Collection
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lightning_fastload.core.errors import DataError
from lightning_fastload.tables.layout import BLANKS, Layout, find_layout, folded, split_rows
from lightning_fastload.tables.numbers import INTEGER
from lightning_fastload.tables.table import Table
from lightning_fastload.tables.text import PADDING

_TOP_LINES = 200
_TOP_BYTES = 1 << 18
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")


def read_delimited(data: bytes, path: str, expected: Collection[str], header: bool | None, text: bool) -> Table:
    """Columns are stripped text. Unless `text`, those that plainly hold numbers may be numeric already."""
    layout, start = read_top(data, path, expected, header)
    return read_body(data, start, layout, path, text)[0]


def read_top(data: bytes, path: str, expected: Collection[str], header: bool | None) -> tuple[Layout, int]:
    """The layout, and where the body starts."""
    if not (top := _top_lines(data)):
        raise DataError(f"{path} holds no rows.")
    layout = find_layout(top, path, expected, header)
    return layout, sum(len(line.encode()) for line in top[: layout.first_line - 1])


def read_body(
    data: bytes, start: int, layout: Layout, path: str, text: bool, used: list[int] | None = None
) -> tuple[Table, list[int]]:
    """The table, and the positions of the columns that are not empty. `used` are those of an earlier piece."""
    frame = None
    if data.find(b"#", start) < 0 or data.find(b"\n#", max(start - 1, 0)) < 0:
        body = pa.py_buffer(data)[start:]
        frame = None if text else _read_regular(body, layout, _sampled_types(layout))
        if frame is None:
            frame = _read_regular(body, layout, [pa.string()] * layout.width)
        if frame is None and _is_plainly_quoted(body, layout.delimiter):
            frame = _read_regular(body, layout, [pa.string()] * layout.width, quotes=True)
    if frame is None:
        frame = _read_rows(data[start:], layout, path)
    frame, used = _named(frame, layout, path, used)
    frame.index.name = "line"
    return Table(frame, path, layout.names is not None, layout.delimiter), used


def matches(data: bytes | pa.Buffer, pattern: str) -> bool:
    """By Arrow, whose time is linear for any pattern."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(data)])
    return bool(pc.match_substring_regex(whole, pattern)[0].as_py())


def _is_plainly_quoted(body: pa.Buffer, delimiter: str) -> bool:
    """Whether quotes enclose whole cells without line breaks, which pyarrow and `csv` read alike."""
    mark = f"\\x{ord(delimiter):02x}"
    cell = rf'("([^"\n]|"")*"|[^"{mark}\n]*)'
    return delimiter != BLANKS and delimiter.isascii() and matches(body, rf"^{cell}([{mark}\n]{cell})*$")


def _top_lines(data: bytes) -> list[str]:
    lines, size, filled = [], 0, 0
    for line in islice(io.BytesIO(data), 100 * _TOP_LINES):
        lines.append(line.decode())
        size, filled = size + len(line), filled + bool(line.strip())
        if filled >= _TOP_LINES or (size > _TOP_BYTES and filled > 5):
            break
    return lines


def _sampled_types(layout: Layout) -> list[pa.DataType]:
    types = []
    for number in range(layout.width):
        cells = [cells[number] for cells in layout.sample if number < len(cells) and cells[number]]
        if cells and all(map(INTEGER.fullmatch, cells)):
            types.append(pa.int64())
        else:
            # Beside semicolons, 1.234 may yet turn out to be a thousand, which only the whole column shows.
            plain = cells and layout.delimiter != ";" and all(map(_DECIMAL.fullmatch, cells))
            types.append(pa.float64() if plain else pa.string())
    return types


def _read_regular(
    body: pa.Buffer, layout: Layout, types: list[pa.DataType], quotes: bool = False
) -> pd.DataFrame | None:
    names = [str(number) for number in range(layout.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 22),
            # Empty lines stay in for now, so that a row's position gives its line.
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, quote_char=quotes and '"', ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict(zip(names, types, strict=True)), null_values=[""]),
        )
    except pa.ArrowException:
        return None
    tidied = (lambda column: pc.utf8_trim(column, PADDING)) if quotes else _plain
    columns: list[Any] = [tidied(column) if column.type == pa.string() else column for column in table.columns]
    if any(column is None for column in columns):
        return None
    blank = [pc.equal(column, "") if column.type == pa.string() else column.is_null() for column in columns]
    empty = blank[0]
    for other in blank[1:]:
        empty = pc.and_(empty, other)
    if layout.delimiter == BLANKS and (
        any(pc.any(pc.xor(cells, empty)).as_py() for cells in blank)
        or any(column.type == pa.string() and pc.any(pc.match_substring(column, "\t")).as_py() for column in columns)
    ):
        return None  # Runs of blanks are one delimiter.
    table, lines = pa.table(columns, names), pd.RangeIndex(layout.first_line, layout.first_line + len(table))
    if pc.any(empty).as_py():
        kept = pc.invert(empty)
        table, lines = table.filter(kept), np.flatnonzero(kept.to_numpy()) + layout.first_line
    if any(column.type == pa.int64() and column.null_count for column in table.columns):
        return None  # pandas would round such a column to floats.
    return table.to_pandas(split_blocks=True).set_axis(lines)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Without padding and enclosing quotes. None if a quote does more, such as hiding a delimiter or a line break."""
    if not pc.any(pc.match_substring(column, '"')).as_py():
        return pc.utf8_trim(column, PADDING)
    if not pc.all(pc.match_substring_regex(column, '^([^"]*| *"[^"]*" *)$')).as_py():
        return None
    return pc.utf8_trim(column, PADDING + '"')


def _read_rows(body: bytes, layout: Layout, path: str) -> pd.DataFrame:
    lines, rows, width = [], [], layout.width
    for line, cells in split_rows(io.StringIO(body.decode()), layout.delimiter, layout.first_line, path):
        if cells[0].startswith("#") and _is_remark(cells, layout):
            continue
        if len(cells) != width:
            if any(cells[width:]):
                raise DataError(
                    f"{path}, line {line}: {len(cells)} cells where the table has {width} columns: {cells[:12]}. "
                    "Put quotes around a value that holds the delimiter."
                )
            cells = cells[:width] + [""] * (width - len(cells))
        lines.append(line)
        rows.append(cells)
    columns = [pa.array([cells[number] for cells in rows], pa.string()) for number in range(width)]
    return pa.table(columns, [str(number) for number in range(width)]).to_pandas().set_axis(np.array(lines, np.int64))


def _is_remark(cells: list[str], layout: Layout) -> bool:
    """A comment among the rows, as opposed to a value such as #12 or #N/A."""
    if layout.delimiter == BLANKS:
        return cells[0] == "#"
    return cells[0].startswith("# ") and not any(cells[1:])


def _named(frame: pd.DataFrame, layout: Layout, path: str, earlier: list[int] | None) -> tuple[pd.DataFrame, list[int]]:
    names = layout.names or [""] * layout.width
    is_text = [not pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes]
    if layout.names and all(is_text):
        # Files that were joined end to end repeat their header.
        probe = next(number for number, name in enumerate(names) if name)
        suspects = frame[frame.iloc[:, probe] == names[probe]]
        wanted = list(map(folded, names))
        repeats = [line for line, *cells in suspects.itertuples() if list(map(folded, cells)) == wanted]
        frame = frame.drop(index=repeats) if repeats else frame
    used = [n for n, name in enumerate(names) if name or not is_text[n] or (frame.iloc[:, n] != "").any()]
    if earlier is not None:
        if not layout.names and (late := set(used) - set(earlier)):
            raise DataError(
                f"{path}: column {min(late) + 1} is empty until near line {layout.first_line}. Add a header."
            )
        used = earlier
    if len(used) < len(names):
        frame = frame.iloc[:, used]
    frame.columns = [(names[n] or f"Unnamed: {n}") if layout.names else str(at) for at, n in enumerate(used)]
    return frame, used
