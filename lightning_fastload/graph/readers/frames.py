"""Node and edge tables that were read from text."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_fastload.core.errors import DataError
from lightning_fastload.graph.readers.ids import rows_of
from lightning_fastload.graph.readers.raw import Columns, RawNodes
from lightning_fastload.tables.class_names import TargetRules
from lightning_fastload.tables.dates import parse_dates
from lightning_fastload.tables.labels import PLAIN_INTEGER, Labels
from lightning_fastload.tables.numbers import NUMERAL, NotNumbersError
from lightning_fastload.tables.table import Column, Table
from lightning_fastload.tables.targets import parse_targets


class TableColumns(Columns):
    """The columns of a table, and arrays from files beside it.

    Args:
        commas_separate: Whether a comma in a cell always separates numbers, as in DGL's format.
    """

    def __init__(self, table: Table, beside: Mapping[str, Any], *, commas_separate: bool = False) -> None:
        super().__init__(beside, from_file=True)
        self._table = table
        self._commas_separate = commas_separate

    def names(self) -> list[str]:
        return [*self.tables, *self._table.names]

    def find(self, *names: str) -> str | None:
        return super().find(*names) or self._table.find(*names)

    def values(self, name: str) -> np.ndarray:
        if name in self.tables:
            return super().values(name)
        column = self._table[name]
        try:
            return column.array(commas_separate=self._commas_separate)
        except NotNumbersError:
            if column.lists().any():
                raise
            return column.cells.to_numpy(object)

    def numbers(self, name: str, *, vectors: bool = False) -> np.ndarray:
        if name in self.tables:
            return super().numbers(name)
        commas_separate = self._commas_separate or (vectors and not self._table.decimal_comma)
        return self._table[name].array(commas_separate=commas_separate, flags=True)

    def labels(self, name: str, rules: TargetRules) -> Labels | np.ndarray:
        if name in self.tables:
            return super().labels(name, rules)
        return parse_targets([self._table[name]], replace(rules, commas_separate=self._commas_separate))

    def times(self, name: str) -> tuple[np.ndarray, bool]:
        if name in self.tables:
            return super().times(name)
        column = self._table[name]
        try:
            return column.numbers(), False
        except NotNumbersError:
            first = str(column.cells.iloc[0])
            if NUMERAL.fullmatch(first) and first.count(".") < 2:  # Then the fault lies with a later cell.
                raise
        cells = column.with_written_lists().cells if column.lists().any() else column.cells
        return parse_dates(cells, column.where), True

    def describe(self, name: str) -> str:
        return super().describe(name) if name in self.tables else f"{self._table.path}, column {name!r}"

    def locate(self, name: str, row: int) -> str:
        return super().locate(name, row) if name in self.tables else self._table[name].where(row)


def id_cells(column: Column, *, as_text: bool = False) -> np.ndarray:
    """Integers if that loses nothing, so that "007" stays itself, and otherwise text."""
    cells, where, numeric = column.cells, column.where, column.is_numeric
    if (empty := (cells.isna() if numeric else cells == "").to_numpy()).any():
        raise DataError(f"{where(int(empty.argmax()))}: the node id is missing.")
    if numeric:
        if cells.dtype.kind == "f" and not (whole := ((cells % 1 == 0) & (cells.abs() <= 2**53)).to_numpy()).all():
            raise DataError(f"{where(int(whole.argmin()))}: {cells.iloc[whole.argmin()]} is not a node id.")
        return cells.to_numpy(np.int64)
    if (nested := column.lists()).any():
        raise DataError(f"{where(int(nested.argmax()))}: a list is not a node id.")
    text = pa.array(cells, pa.large_string())
    if not as_text and pc.all(pc.match_substring_regex(text, f"^({PLAIN_INTEGER.pattern})([.,]00?)?$")).as_py():
        return pc.cast(pc.replace_substring_regex(text, "[.,].*", ""), pa.int64()).to_numpy()
    return cells.to_numpy(object)


def refuse_totals(column: Column) -> None:
    if len(column.cells) and re.fullmatch(r"(?i)(grand |sub)?totals?:?|sum:?", last := str(column.cells.iloc[-1])):
        raise DataError(
            f"{column.where(-1)}: {last!r} looks like a row of totals. Remove it, or move it up if it is a node."
        )


def has_text_ids(nodes: RawNodes) -> bool:
    return nodes.ids is not None and nodes.ids.dtype.kind not in "iu"


def end_rows(column: Column, nodes: RawNodes, hint: str = "") -> np.ndarray:
    """The rows of the nodes that a column of an edge table names."""
    ids = id_cells(column, as_text=has_text_ids(nodes))
    return rows_of(ids, nodes.count, nodes.ids, lambda position: column.where(position) + hint)
