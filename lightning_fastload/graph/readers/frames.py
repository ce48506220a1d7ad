"""Node and edge tables that were read from text."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_fastload.core.errors import DataError
from lightning_fastload.graph.readers.ids import Where, rows_of
from lightning_fastload.graph.readers.raw import Columns, RawNodes
from lightning_fastload.sources.numbers import NotNumbersError
from lightning_fastload.sources.tables import column_numbers, find_column, holds_lists, locate

_MISSING = ("na", "n/a", "#n/a", "null", "none", "?", "-")
_FLAGS = {"true": 1, "false": 0, "yes": 1, "no": 0}


class FrameColumns(Columns):
    """The columns of a table, and arrays from files beside it.

    Args:
        commas_separate: Whether a comma in a cell always separates numbers, as in DGL's format.
    """

    def __init__(self, frame: pd.DataFrame, beside: Mapping[str, Any], *, commas_separate: bool = False) -> None:
        super().__init__(beside, from_file=True)
        self.frame = frame
        self._commas_separate = commas_separate

    def names(self) -> list[str]:
        return [*self.tables, *self.frame.columns]

    def find(self, *names: str) -> str | None:
        return super().find(*names) or find_column(self.frame, *names)

    def values(self, name: str) -> np.ndarray:
        if name in self.tables:
            return super().values(name)
        try:
            return self._numbers(name, self._commas_separate, flags=False)
        except NotNumbersError:
            if holds_lists(self.frame[name]).any():
                raise
            return self.frame[name].to_numpy(object)

    def numbers(self, name: str, *, vectors: bool = False) -> np.ndarray:
        if name in self.tables:
            return super().numbers(name)
        decimal_comma = self.frame.attrs.get("decimal_comma", False)
        return self._numbers(name, self._commas_separate or (vectors and not decimal_comma), flags=True)

    def describe(self, name: str) -> str:
        return super().describe(name) if name in self.tables else f"{self.frame.attrs['path']}, column {name!r}"

    def locate(self, name: str, row: int) -> str:
        return super().locate(name, row) if name in self.tables else cell_of(self.frame, name)(row)

    def _numbers(self, name: str, commas_separate: bool, flags: bool) -> np.ndarray:
        cells = self.frame[name]
        if pd.api.types.is_numeric_dtype(cells.dtype):
            return cells.to_numpy()
        if holds_lists(cells).any():
            return self._vectors(name, cells.map(lambda cell: ",".join(cell) if isinstance(cell, list) else cell))
        # One number in round brackets is no list: accountants write negative numbers so.
        if cells.str.contains("," if commas_separate else r"^(?:\[|\(.*[\s,;])").any():
            return self._vectors(name, cells)
        lowered = cells.str.lower()
        if flags and lowered.isin([*_FLAGS, ""]).all() and (lowered != "").any():
            return lowered.map(_FLAGS).to_numpy(np.float64 if (lowered == "").any() else bool)
        frame = self.frame[[name]].assign(**{name: cells.mask(lowered.isin(_MISSING), "")})
        frame.attrs = self.frame.attrs
        try:
            return column_numbers(frame, name)
        except NotNumbersError:
            if not cells.str.fullmatch(r"([-+.0-9eE]+[\s,;|]+)+[-+.0-9eE]+").all():
                raise
        return self._vectors(name, cells)

    def _vectors(self, name: str, cells: pd.Series) -> np.ndarray:
        where = cell_of(self.frame, name)
        lists = pc.split_pattern_regex(pc.utf8_trim(pa.array(cells, pa.large_string()), "[]() ,"), r"[\s,;|]+")
        items = lists.flatten()
        numeric = pc.match_substring_regex(items, r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf)$")
        if not pc.all(numeric).as_py():
            row = pc.list_parent_indices(lists)[pc.index(numeric, False).as_py()].as_py()
            raise NotNumbersError(f"{where(row)}: {cells.iloc[row]!r:.80} is not a list of numbers.")
        lengths = pc.list_value_length(lists).to_numpy()
        if (lengths != lengths[0]).any():
            row = int((lengths != lengths[0]).argmax())
            raise DataError(f"{where(row)}: {lengths[row]} numbers, where the first row has {lengths[0]}.")
        return pc.cast(items, pa.float64()).to_numpy().reshape(len(cells), -1)


def cell_of(frame: pd.DataFrame, column: str) -> Where:
    return lambda position: f"{locate(frame, position)}, column {column!r}"


def require_column(frame: pd.DataFrame, name: str, option: str) -> str:
    if (found := find_column(frame, name)) is None:
        raise DataError(f"{frame.attrs['path']} has no column {name!r} ({option}). It has: {listed(frame)}.")
    return found


def listed(frame: pd.DataFrame) -> str:
    return ", ".join(frame.columns[:20])


def id_cells(frame: pd.DataFrame, column: str, *, as_text: bool = False) -> np.ndarray:
    """Integers if that loses nothing, so that "007" stays itself, and otherwise text."""
    cells, where = frame[column], cell_of(frame, column)
    numeric = pd.api.types.is_numeric_dtype(cells.dtype)
    if (empty := (cells.isna() if numeric else cells == "").to_numpy()).any():
        raise DataError(f"{where(int(empty.argmax()))}: the node id is missing.")
    if numeric:
        if cells.dtype.kind == "f" and not (whole := ((cells % 1 == 0) & (cells.abs() <= 2**53)).to_numpy()).all():
            raise DataError(f"{where(int(whole.argmin()))}: {cells.iloc[whole.argmin()]} is not a node id.")
        return cells.to_numpy(np.int64)
    if (nested := holds_lists(cells)).any():
        raise DataError(f"{where(int(nested.argmax()))}: a list is not a node id.")
    text = pa.array(cells, pa.large_string())
    if not as_text and pc.all(pc.match_substring_regex(text, r"^(0|-?[1-9][0-9]{0,17})([.,]00?)?$")).as_py():
        return pc.cast(pc.replace_substring_regex(text, "[.,].*", ""), pa.int64()).to_numpy()
    return cells.to_numpy(object)


def refuse_totals(frame: pd.DataFrame, column: str) -> None:
    if len(frame) and re.fullmatch(r"(?i)(grand |sub)?totals?:?|sum:?", last := str(frame[column].iloc[-1])):
        raise DataError(
            f"{cell_of(frame, column)(len(frame) - 1)}: {last!r} looks like a row of totals. Remove it, or move it "
            "up if it is a node."
        )


def has_text_ids(nodes: RawNodes) -> bool:
    return nodes.ids is not None and nodes.ids.dtype.kind not in "iu"


def end_rows(frame: pd.DataFrame, column: str, nodes: RawNodes, hint: str = "") -> np.ndarray:
    """The rows of the nodes that a column of an edge table names."""
    ids, where = id_cells(frame, column, as_text=has_text_ids(nodes)), cell_of(frame, column)
    return rows_of(ids, nodes.count, nodes.ids, lambda position: where(position) + hint)
