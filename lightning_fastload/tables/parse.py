"""From bytes to a table: CSV, TSV, JSON Lines and Parquet, as people really save them."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_fastload.core.errors import DataError
from lightning_fastload.tables.delimited import read_delimited
from lightning_fastload.tables.layout import folded
from lightning_fastload.tables.numbers import NotNumbersError, has_decimal_comma, has_decimal_point
from lightning_fastload.tables.table import Column, Table
from lightning_fastload.tables.text import PADDING, as_utf8, table_suffix

# Numbers keep their spelling, so that nothing is rounded on the way.
_AS_SPELLED = json.JSONDecoder(parse_int=str, parse_float=str).decode


def parse_table(
    data: bytes, path: str, *, expected: Collection[str] = (), header: bool | None = None, text: bool = True
) -> Table:
    """The table in `data`, without its titles, comments and empty rows.

    Args:
        path: What messages call the table. Its suffix hints at the format.
        expected: Column names that help to find the header below a title.
        header: Whether a text table has a header; None detects it.
        text: Keep every cell as text. Otherwise a column of numbers becomes int64 ("007" is 7), or float64 with NaN
            for its gaps; others stay text.

    Raises:
        DataError: The table is malformed or ambiguous.
    """
    if table_suffix(path) in (".parquet", ".pq") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return from_frame(_read_parquet(data, path), path, text=text)
    data = as_utf8(data, path)
    table = read_json(data, path) if is_json(data, path) else read_delimited(data, path, expected, header, text)
    if not table.names and table.delimiter is None:
        raise DataError(f"{path} holds no rows.")
    return finished(table, text)


def is_json(data: bytes, path: str) -> bool:
    return table_suffix(path) in (".jsonl", ".ndjson", ".json") or re.match(rb'\s*\{\s*"', data) is not None


def from_frame(frame: pd.DataFrame, name: str, *, text: bool = True) -> Table:
    """A copy of any frame, as `parse_table` would have returned it from a file called `name`."""
    if any(level is not None and level not in frame.columns for level in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    empty = np.ones(len(frame), bool)
    columns = {}
    for number, (_, cells) in enumerate(frame.items()):
        numeric = not text and isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iuf"
        columns[number] = cells.reset_index(drop=True) if numeric else _column_as_text(cells)
        empty &= (columns[number].isna() if numeric else columns[number] == "").to_numpy()
    result = pd.DataFrame(columns, index=pd.RangeIndex(len(frame)))
    result.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    result.columns = [str(column).strip(PADDING) for column in frame.columns]
    # pandas also makes floats of integers with gaps, so those do not count.
    floats = [pd.api.types.is_float_dtype(cells.dtype) and not cells.hasnans for _, cells in frame.items()]
    table = Table(result[~empty] if empty.any() else result, name, float_columns=tuple(result.columns[floats]))

    def originals(column: str, rows: pd.Index) -> list[Any]:
        cells = frame.iloc[rows - 1, list(result.columns).index(column)]
        return cells.astype(object).where(cells.notna(), None).tolist()

    return finished(replace(table, originals=originals), text)


def finished(table: Table, text: bool) -> Table:
    if twice := [name for name, count in Counter(table.names).items() if count > 1]:
        raise DataError(f"{table.path} has several columns called {twice[0]!r}. Rename or remove all but one.")
    texts = [name for name, kind in table.frame.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]
    table = replace(table, decimal_comma=_decimal_comma(table, texts))
    for name in [] if text else texts:
        if _may_hold_numbers(table[name]):
            with suppress(NotNumbersError):
                table.frame[name] = table[name].numbers()
    return table


def _may_hold_numbers(column: Column) -> bool:
    """Spares a column of words the full scan."""
    try:
        replace(column, cells=column.cells.iloc[:1]).numbers()
    except DataError as error:
        return not isinstance(error, NotNumbersError)
    return not len(column.cells) or (column.cells != "").any()


def _decimal_comma(table: Table, texts: list[str]) -> bool | None:
    if table.delimiter in (";", "\t") and any(has_decimal_comma(table.frame[name]) for name in texts):
        return True
    return None if table.delimiter == ";" and not any(has_decimal_point(table.frame[name]) for name in texts) else False


def _read_parquet(data: bytes, path: str) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read()
        table.validate(full=True)
        for column in table.schema:
            if pa.types.is_struct(column.type) and {"bytes", "path"} == {part.name for part in column.type}:
                table = _without_embedded_files(table, column.name, path)
        # pandas' own metadata would bring back its index; an unnamed one is no column of the user's.
        table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
        return table.replace_schema_metadata().to_pandas(integer_object_nulls=True, split_blocks=True)
    except DataError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{path} is not a readable Parquet file: {error}") from error


def _without_embedded_files(table: pa.Table, name: str, path: str) -> pa.Table:
    """Hugging Face stores a file as its bytes, its path or both."""
    if pc.struct_field(table[name], "bytes").null_count < len(table):
        raise DataError(f"{path} holds the files themselves in its column {name!r}, and a table only lists them.")
    return table.set_column(table.column_names.index(name), name, pc.struct_field(table[name], "path"))


def read_json(data: bytes, path: str, first_line: int = 1, spellings: dict[str, str] | None = None) -> Table:
    """`spellings` has the name for each folded key, and learns the new ones."""
    content, spellings = data.decode(), {} if spellings is None else spellings
    is_array = first_line == 1 and content.lstrip().startswith("[")
    names: dict[str, str] = {}
    rows = {}
    for number, record in _json_records(content, path, is_array, first_line, _AS_SPELLED):
        if not isinstance(record, dict):
            raise DataError(f"{path}, {'row' if is_array else 'line'} {number}: {record!r:.80} is not a JSON object.")
        for key in record.keys() - names.keys():
            names[key] = spellings.setdefault(folded(key), key.strip(PADDING))
        row = {names[key]: _cell_as_text(value) for key, value in record.items()}
        if len(row) < len(record):
            raise DataError(f"{path}, line {number}: some keys differ only in case or spacing: {list(record)}.")
        if any(row.values()):
            rows[number] = row
    columns = dict.fromkeys(name for row in rows.values() for name in row)
    index = pd.Index(list(rows), name="row" if is_array else "line")
    frame = pd.DataFrame({name: [row.get(name, "") for row in rows.values()] for name in columns}, index)

    def originals(column: str, wanted: pd.Index) -> list[Any]:
        keys, records = (
            [key for key in names if names[key] == column],
            _json_records(content, path, is_array, first_line),
        )
        found = {number: next((record[key] for key in keys if key in record), None) for number, record in records}
        return [found[number] for number in wanted]

    return Table(frame, path, originals=originals)


def _json_records(
    content: str, path: str, is_array: bool, first_line: int, decode: Callable[[str], Any] = json.loads
) -> Iterator[tuple[int, Any]]:
    number = 1
    try:
        if is_array:
            yield from enumerate(decode(content), 1)
            return
        for number, line in enumerate(content.split("\n"), first_line):
            if (line := line.strip(PADDING)) and not line.startswith(("#", "//")):
                yield number, decode(line)
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 40) : error.pos + 40]
        raise DataError(
            f"{path}, line {number + error.lineno - 1}: invalid JSON ({error.msg}) in {near!r}. "
            "Expected one object per line."
        ) from error
    except RecursionError:
        raise DataError(f"{path}, line {number}: the JSON is nested too deeply.") from None


def _column_as_text(cells: pd.Series) -> pd.Series:
    if pd.api.types.infer_dtype(cells) in ("string", "integer", "floating", "boolean"):
        try:
            text = pc.cast(pa.array(cells, from_pandas=True), pa.large_string())
            return pc.utf8_trim(text.fill_null(""), PADDING).to_pandas()
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
    return pd.Series([_cell_as_text(cell) for cell in cells], dtype=object)


def _cell_as_text(value: Any) -> Any:
    if isinstance(value, str):
        # A lone surrogate, as Python gives for a file name in another encoding, has no place in a column of text.
        return (value if value.isascii() else value.encode(errors="replace").decode()).strip(PADDING)
    if isinstance(value, list | tuple | np.ndarray):
        return [str(_cell_as_text(item)) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(str(_cell_as_text(item)) for item in value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip(PADDING)
    return "" if pd.isna(value) is True else str(value)
