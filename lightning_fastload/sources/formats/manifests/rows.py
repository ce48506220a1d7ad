"""Reads a manifest's table into flat arrays: each row's path, split, target and fields.

It holds one piece of the table at a time. Of the cells that decide labels and splits it keeps each piece's distinct
rows, so that the rules for those see a small table.
"""

import json
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_fastload.cache.indexes import Entry
from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.sources.fields import ColumnField
from lightning_fastload.sources.formats.manifests.columns import (
    deciding_columns,
    find_label_columns,
    find_path_column,
    find_splits,
)
from lightning_fastload.sources.formats.manifests.lists import LIST_SUFFIXES, read_list, with_columns
from lightning_fastload.sources.formats.manifests.names import FOLD_NAMES, LABEL_NAMES, PATH_NAMES, SPLIT_NAMES
from lightning_fastload.sources.formats.manifests.paths import Paths
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.storage.signed import address_of
from lightning_fastload.sources.strings import StringBuilder, StringTable, are_among
from lightning_fastload.sources.table_file import open_table, read_pieces
from lightning_fastload.tables.class_names import TargetRules
from lightning_fastload.tables.labels import PLAIN_INTEGER, Labels
from lightning_fastload.tables.layout import BLANKS
from lightning_fastload.tables.parse import from_frame
from lightning_fastload.tables.table import Table
from lightning_fastload.tables.targets import parse_targets
from lightning_fastload.tables.text import table_suffix, utf8_pieces

_JSON_NUMBER = rf"^({PLAIN_INTEGER.pattern}|-?(0|[1-9][0-9]*)(\.[0-9]+|\.[0-9]+[eE][-+]?[0-9]+|[eE][-+][0-9]+))?$"
_MOST_SUSPECTS = 100_000


def read_rows(
    manifest: Manifest, suffixes: Collection[str], labelled: bool, fields: Sequence[str], exists: Callable[[str], bool]
) -> Entry:
    """`exists` says whether a relative path leads to a file."""
    endings = tuple(suffixes)
    pieces, is_list = _pieces(manifest, endings, fields, exists)
    first = next((piece for piece in pieces if len(piece)), None)
    if first is None:
        raise DataError(f"{_name(manifest)} holds no rows.")
    if manifest.path_template is None:
        path_columns = [find_path_column(first, manifest.path_column, endings)]
    else:
        path_columns = [first.require(name, "path_template") for name in manifest.template_columns()]
    taken = {*path_columns, *_counter(first)}
    paths = Paths(path_columns, manifest.path_template, endings)
    rest = _DistinctRows(first, deciding_columns(first, manifest, list(taken)), manifest)
    values = [_FieldValues(first.require(name, "fields")) for name in fields]
    for piece in filter(len, chain([first], pieces)):
        piece = _with_all(piece, [*path_columns, *rest.columns, *(each.column for each in values)])
        paths.add(piece)
        rest.add(piece)
        for each in values:
            each.add(piece)
    del first, piece
    table, rows, lines = rest.build()
    table = with_columns(table) if is_list else table
    splits, split_columns = find_splits(table, manifest)
    taken |= {*split_columns, *(each.column for each in values if table.has_header)}
    columns = find_label_columns(table, manifest, taken) if labelled else []
    rules = TargetRules(manifest.target_kind, manifest.label_separator)
    labels = parse_targets([table[name] for name in columns], rules) if columns else Labels.none(len(table))
    names, prefix, signed = paths.build()
    arrays: dict[str, np.ndarray] = {
        "names": names.data,
        "offsets": names.offsets,
        "hashes": names.hashes(),
        "lines": lines,
    }
    arrays["labels"] = (labels.values.astype(np.int32) if labels.kind == "class" else labels.values)[rows]
    notes: dict[str, Any] = {
        "table": f"{table.path}, {table.frame.index.name}",
        "prefix": prefix,
        "label_columns": columns,
        "labels": [labels.names, labels.kind, labels.integers_are_indices, labels.are_columns],
        "unusual": paths.unusual,
        "unused_columns": [name for name in table.names if name not in (*taken, *columns)],
        "field_forms": [],
    }
    if splits is not None:
        arrays["splits"], notes["splits"] = splits[0][rows], splits[1]
    for number, field in enumerate(each.build() for each in values):
        arrays |= {f"field {number}": field.cells.data, f"field {number} offsets": field.cells.offsets}
        notes["field_forms"].append(field.form)
    if signed is not None:
        arrays |= {"signed": signed.data, "signed offsets": signed.offsets}
    del rows
    if labels.kind == "class" and manifest.start_column is None and manifest.end_column is None:
        _warn_of_conflicts(notes["table"], names, arrays)
    pa.default_memory_pool().release_unused()
    return Entry(notes, arrays, is_secret=signed is not None)


def _name(manifest: Manifest) -> str:
    return address_of(manifest.path) if isinstance(manifest.path, str) else "The DataFrame"


def _pieces(
    manifest: Manifest, endings: tuple[str, ...], fields: Sequence[str], exists: Callable[[str], bool]
) -> tuple[Iterator[Table], bool]:
    """Also whether they are those of a list."""
    name = _name(manifest)
    if not isinstance(manifest.path, str):
        return iter([from_frame(manifest.path, name)]), False
    given = [
        manifest.path_column,
        manifest.split_column,
        *(manifest.label_columns or ()),
        *manifest.template_columns(),
    ]
    chosen = [str(column) for column in (*given, *fields) if column is not None]
    if table_suffix(name) in LIST_SUFFIXES and not chosen:
        pieces = read_list(utf8_pieces(open_table(manifest.path), name), name, endings, exists)
        if pieces is not None:
            return pieces, True
    named = [column for column in chosen if not column.isdigit()]
    return read_pieces(manifest.path, [*named, *PATH_NAMES, *LABEL_NAMES, *SPLIT_NAMES, *FOLD_NAMES]), False


def _counter(table: Table) -> list[str]:
    """The column of a list that only numbers its lines."""
    cells = table.frame.iloc[:, 0]
    if table.has_header or table.delimiter != BLANKS or not re.fullmatch("[01]", cells.iloc[0]):
        return []
    counts_up = cells.tolist() == [str(int(cells.iloc[0]) + row) for row in range(len(cells))]
    return table.names[:1] if counts_up else []


def _with_all(piece: Table, columns: list[str]) -> Table:
    """A piece of JSON Lines may lack a key."""
    lacking = {name: "" for name in columns if name not in piece.frame}
    return replace(piece, frame=piece.frame.assign(**lacking)) if lacking else piece


class _DistinctRows:
    def __init__(self, first: Table, columns: list[str], manifest: Manifest) -> None:
        self.columns, self._manifest = columns, manifest
        self._empty = replace(first, frame=pd.DataFrame(columns=first.names), originals=None)
        self._names = dict.fromkeys(first.names)
        self._frames: list[pd.DataFrame] = []
        self._rows, self._lines = bytearray(), bytearray()
        self._count = 0
        self._decimal_commas: set[bool | None] = set()

    def add(self, piece: Table) -> None:
        if new := [name for name in piece.names if name not in self._names]:
            self._names |= dict.fromkeys(new)
            self.columns += [name for name in deciding_columns(piece, self._manifest, []) if name in new]
        codes = np.zeros(len(piece), np.int64)
        for name in self.columns:
            own = np.arange(len(piece)) if piece[name].lists().any() else piece[name].distinct()[0]
            codes = pd.factorize(codes * len(piece) + own)[0]
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        self._frames.append(piece.frame[self.columns].take(firsts))
        self._rows += (codes + self._count).astype(np.uint32).data
        self._lines += piece.frame.index.to_numpy(np.uint32).tobytes()
        self._count += len(firsts)
        self._decimal_commas.add(piece.decimal_comma)

    def build(self) -> tuple[Table, np.ndarray, np.ndarray]:
        """The table, whose other columns are empty, and each row's place in it and line in the file."""
        frames = [frame.reindex(columns=self.columns, fill_value="") for frame in self._frames]
        frame = pd.concat(frames).reindex(columns=list(self._names), fill_value="")
        decimal_comma = next(each for each in (True, False, None) if each in self._decimal_commas)
        table = replace(self._empty, frame=frame, decimal_comma=decimal_comma)
        self._frames, rows, self._rows = [], self._rows, bytearray()
        return table, np.frombuffer(rows, np.uint32), np.frombuffer(self._lines, np.uint32)


class _FieldValues:
    """Text stays text, unless every cell is a number that loses nothing by becoming one."""

    def __init__(self, column: str) -> None:
        self.column = column
        self._cells = StringBuilder()
        self._is_typed, self._are_numbers, self._has_gaps = False, True, False

    def add(self, piece: Table) -> None:
        self._is_typed = piece.originals is not None
        if self._is_typed:
            self._cells.add(ColumnField.of(piece.values(self.column)).cells)
            return
        cells = pa.array(piece.frame[self.column], pa.large_string())
        self._are_numbers = self._are_numbers and pc.all(pc.match_substring_regex(cells, _JSON_NUMBER)).as_py()
        self._has_gaps = self._has_gaps or pc.any(pc.equal(cells, "")).as_py()
        self._cells.add(StringTable.from_arrow(cells))

    def build(self) -> ColumnField:
        cells = self._cells.build()
        if self._is_typed or (self._are_numbers and not self._has_gaps):
            return ColumnField(cells, "json")
        if self._are_numbers and len(cells.data):
            return ColumnField.of(json.loads(cell) if cell else None for cell in cells.each_encoded())
        return ColumnField(cells, "text")


def _warn_of_conflicts(table: str, names: StringTable, arrays: dict[str, np.ndarray]) -> None:
    """A row per label is a common way to write several labels, and it would train each against the others."""
    ordered = np.sort(arrays["hashes"])
    suspects = are_among(arrays["hashes"], ordered[1:][ordered[1:] == ordered[:-1]]) & (arrays["labels"] >= 0)
    labels: dict[bytes, int] = {}
    for row in np.flatnonzero(suspects)[:_MOST_SUSPECTS].tolist():
        if labels.setdefault(names.encoded(row), arrays["labels"][row]) != arrays["labels"][row]:
            message = (
                f"{table} {arrays['lines'][row]}: {names[row]} is listed before with another label. Each row is a "
                "sample; several labels go into one cell, with Manifest(..., label_separator=...)."
            )
            warnings.warn(message, FastloadWarning, stacklevel=2)
            return
