"""The one place that reads tables: CSV, TSV, JSON Lines and Parquet, as people really save them."""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_fastload.core.errors import DataError
from lightning_fastload.sources.delimited import read_delimited
from lightning_fastload.sources.numbers import NotNumbersError, has_decimal_comma, has_decimal_point, parse_numbers
from lightning_fastload.sources.table_layout import folded
from lightning_fastload.sources.text import PADDING, as_utf8, load


def read_table(
    path: str | os.PathLike[str], *, expected: Collection[str] = (), header: bool | None = None, text: bool = True
) -> pd.DataFrame:
    """Read a table, which may be gzipped. Titles, comments and empty rows are left out.

    Args:
        path: A local file or an fsspec URL.
        expected: Column names that help to find the header below a title.
        header: Whether a text table has a header; None detects it. Without one the columns are "0", "1", ... and
            `frame.attrs["header"]` is False.
        text: Keep every cell as stripped text, with "" for a missing one and a list of texts for a list. Otherwise a
            column of numbers becomes int64 ("007" is 7), or float64 with NaN for its gaps; others stay text.

    Returns:
        A frame whose index holds each row's line number (its row number for Parquet); see `locate`.

    Raises:
        DataError: The file is missing, malformed or ambiguous.
    """
    name = os.fspath(path)
    data, suffix = load(name), table_suffix(name)
    if suffix in (".parquet", ".pq") or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return tidy(_read_parquet(data, name), name, text=text)
    data = as_utf8(data, name)
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(rb'\s*\{\s*"', data):
        frame = _read_json(data.decode(), name)
    else:
        frame = read_delimited(data, name, expected, header, text)
        frame.index.name = "line"
    return _finished(frame, name, text)


def tidy(frame: pd.DataFrame, name: str, *, text: bool = True) -> pd.DataFrame:
    """A copy of any frame, as `read_table` would have returned it from a file called `name`."""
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
    # Text no longer shows that 1.0 was a float. pandas also makes floats of integers with gaps, so those do not count.
    floats = [pd.api.types.is_float_dtype(cells.dtype) and not cells.hasnans for _, cells in frame.items()]
    result.attrs["float_columns"] = list(result.columns[floats])
    return _finished(result[~empty] if empty.any() else result, name, text)


def find_column(frame: pd.DataFrame, *names: str) -> str | None:
    """The column that goes by the first of `names` that any does, whatever its case and spacing."""
    for name in names:
        if name in frame.columns:
            return name
        found = [column for column in frame.columns if folded(column) == folded(name)]
        if len(found) > 1:
            raise DataError(f"{frame.attrs.get('path', 'The table')} has several columns called {name!r}: {found}.")
        if found:
            return found[0]
    return None


def locate(frame: pd.DataFrame, position: int) -> str:
    """For messages: the file and line of the row at `position`."""
    return f"{frame.attrs.get('path', 'The table')}, {frame.index.name or 'row'} {frame.index[position]}"


def column_numbers(frame: pd.DataFrame, column: str) -> np.ndarray:
    """A column as int64, or as float64 with NaN for its gaps. Raises `DataError` at a cell that is no clear number."""
    cells = frame[column]
    if pd.api.types.is_numeric_dtype(cells.dtype):
        return cells.to_numpy()

    def where(position: int) -> str:
        return f"{locate(frame, position)}, column {column!r}"

    if (nested := holds_lists(cells)).any():
        raise NotNumbersError(f"{where(int(nested.argmax()))}: {cells.iloc[int(nested.argmax())]} is not a number.")
    return parse_numbers(cells, where, frame.attrs.get("decimal_comma", False))


def holds_lists(cells: pd.Series) -> np.ndarray:
    if cells.dtype != object or pd.api.types.infer_dtype(cells) == "string":
        return np.zeros(len(cells), bool)
    return np.fromiter((isinstance(cell, list) for cell in cells), bool, len(cells))


def table_suffix(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def _finished(frame: pd.DataFrame, path: str, text: bool) -> pd.DataFrame:
    if twice := [name for name, count in Counter(frame.columns).items() if count > 1]:
        raise DataError(f"{path} has several columns called {twice[0]!r}. Rename or remove all but one.")
    texts = [name for name, kind in frame.dtypes.items() if not pd.api.types.is_numeric_dtype(kind)]
    frame.attrs.setdefault("header", True)
    frame.attrs["path"] = path
    frame.attrs["decimal_comma"] = _decimal_comma(frame, texts)
    for name in [] if text else texts:
        try:
            column_numbers(frame.iloc[:1], name)  # Spares a column of words the full scan.
        except NotNumbersError:
            continue
        except DataError:
            pass
        try:
            if (frame[name] != "").any() or not len(frame):
                frame[name] = column_numbers(frame, name)
        except NotNumbersError:
            continue
    return frame


def _decimal_comma(frame: pd.DataFrame, texts: list[str]) -> bool | None:
    """None if no column tells, but semicolons hint at a locale where 1.200 is a whole number."""
    delimiter = frame.attrs.get("delimiter")
    if delimiter in (";", "\t") and any(has_decimal_comma(frame[name]) for name in texts):
        return True
    return None if delimiter == ";" and not any(has_decimal_point(frame[name]) for name in texts) else False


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
        raise DataError(
            f"{path} holds the files themselves in its column {name!r}, and a manifest only lists them. "
            "Write them to a folder or to tar shards."
        )
    return table.set_column(table.column_names.index(name), name, pc.struct_field(table[name], "path"))


def _read_json(content: str, path: str) -> pd.DataFrame:
    is_array = content.lstrip().startswith("[")
    names: dict[str, str] = {}
    spellings: dict[str, str] = {}
    rows = {}
    for number, record in _json_records(content, path, is_array):
        if not isinstance(record, dict):
            raise DataError(f"{path}, {'row' if is_array else 'line'} {number}: {record!r:.80} is not a JSON object.")
        for key in record.keys() - names.keys():
            names[key] = spellings.setdefault(folded(key), key.strip(PADDING))
        row = {names[key]: _cell_as_text(value) for key, value in record.items()}
        if len(row) < len(record):
            raise DataError(f"{path}, line {number}: some keys differ only in case or spacing: {list(record)}.")
        if any(row.values()):
            rows[number] = row
    if not rows:
        raise DataError(f"{path} holds no rows.")
    columns = dict.fromkeys(name for row in rows.values() for name in row)
    index = pd.Index(list(rows), name="row" if is_array else "line")
    return pd.DataFrame({name: [row.get(name, "") for row in rows.values()] for name in columns}, index)


def _json_records(content: str, path: str, is_array: bool) -> Iterator[tuple[int, Any]]:
    # Numbers keep their spelling, so that nothing is rounded on the way.
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode
    number = 1
    try:
        if is_array:
            yield from enumerate(decode(content), 1)
            return
        for number, line in enumerate(content.split("\n"), 1):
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
