"""A table that knows where it came from, so that every message can name a line."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import DataError
from lightning_fastload.tables.layout import folded
from lightning_fastload.tables.numbers import FLAGS, GAP_WORDS, NotNumbersError, parse_numbers, parse_vectors


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame
    """Cells are stripped text ("" for none), lists of texts, or numbers. The index holds each row's line or number."""
    path: str
    has_header: bool = True
    """Without one, the columns are "0", "1" and so on."""
    delimiter: str | None = None
    decimal_comma: bool | None = False
    """None if no column tells, but semicolons hint at a locale where 1.200 is a whole number."""
    float_columns: tuple[str, ...] = ()
    """Those that were stored as floats, which their text no longer shows."""
    originals: Callable[[str, pd.Index], list[Any]] | None = None
    """Gives a column's values in some rows, for a format whose values have types."""

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, name: str) -> "Column":
        return Column(self, name, self.frame[name])

    @property
    def names(self) -> list[str]:
        return list(self.frame.columns)

    def find(self, *names: str) -> str | None:
        """The column that goes by the first of `names` that any does, whatever its case and spacing."""
        for name in names:
            if name in self.frame.columns:
                return name
            found = [column for column in self.names if folded(column) == folded(name)]
            if len(found) > 1:
                raise DataError(f"{self.path} has several columns called {name!r}: {found}.")
            if found:
                return found[0]
        return None

    def require(self, name: object, option: str) -> str:
        """The column that the user named with `option`."""
        if (found := self.find(str(name))) is None:
            raise DataError(f"{self.path} has no column {name!r} ({option}). Its columns: {self.names!r:.1000}.")
        return found

    def values(self, name: str) -> list[Any]:
        """A column as it was stored."""
        return self.frame[name].tolist() if self.originals is None else self.originals(name, self.frame.index)

    def locate(self, row: int) -> str:
        return f"{self.path}, {self.frame.index.name} {self.frame.index[row]}"

    def without(self, *names: str) -> "Table":
        return replace(self, frame=self.frame.drop(columns=list(names)))


@dataclass(frozen=True, eq=False)
class Column:
    table: Table
    name: str
    cells: pd.Series
    """All of the column or a part. Its index is that of the table."""

    def where(self, row: int) -> str:
        return f"{self.table.path}, {self.cells.index.name} {self.cells.index[row]}, column {self.name!r}"

    @property
    def is_numeric(self) -> bool:
        return pd.api.types.is_numeric_dtype(self.cells.dtype)

    def lists(self) -> np.ndarray:
        """Which cells hold a list."""
        if self.cells.dtype != object or pd.api.types.infer_dtype(self.cells) == "string":
            return np.zeros(len(self.cells), bool)
        return np.fromiter((isinstance(cell, list) for cell in self.cells), bool, len(self.cells))

    def distinct(self) -> tuple[np.ndarray, "Column"]:
        """The first cell with each text, and for every row the position of its text among them."""
        codes, _ = pd.factorize(self.cells)
        # Codes count up in the order of first use.
        firsts = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
        return codes, replace(self, cells=self.cells.iloc[firsts])

    def with_written_lists(self) -> "Column":
        written = self.cells.map(lambda cell: f"[{','.join(cell)}]" if isinstance(cell, list) else cell)
        return replace(self, cells=written)

    def with_flags_as_digits(self) -> "Column":
        digits = self.cells.map(lambda cell: FLAGS.get(cell.lower(), cell) if isinstance(cell, str) else cell)
        return replace(self, cells=digits)

    def numbers(self) -> np.ndarray:
        """int64, or float64 with NaN for empty cells. Raises `DataError` at a cell that is no clear number."""
        if self.is_numeric:
            return self.cells.to_numpy()
        if (nested := self.lists()).any():
            row = int(nested.argmax())
            raise NotNumbersError(f"{self.where(row)}: {self.cells.iloc[row]} is not a number.")
        return parse_numbers(self.cells, self.where, self.table.decimal_comma)

    def array(self, *, commas_separate: bool = False, flags: bool = False) -> np.ndarray:
        """As `numbers`, with NaN for words such as NA too; or float64 (N, K) if cells hold several numbers.

        Args:
            commas_separate: Whether "1,5" is two numbers.
            flags: Whether a column of nothing but true and false, or yes and no, counts. Without gaps it is bool.
        """
        if self.is_numeric:
            return self.numbers()
        if self.lists().any():
            return parse_vectors(self.with_written_lists().cells, self.where)
        # One number in round brackets is no list: accountants write negative numbers so.
        if self.cells.str.contains("," if commas_separate else r"^(?:\[|\(.*[\s,;])").any():
            return parse_vectors(self.cells, self.where)
        lowered = self.cells.str.lower()
        if flags and lowered.isin([*FLAGS, ""]).all() and (lowered != "").any():
            values = replace(self, cells=lowered.replace(FLAGS)).numbers()
            return values.astype(bool) if values.dtype.kind == "i" else values
        try:
            return replace(self, cells=self.cells.mask(lowered.isin(GAP_WORDS), "")).numbers()
        except NotNumbersError:
            if not self.cells.str.fullmatch(r"([-+.0-9eE]+[\s,;|]+)+[-+.0-9eE]+").all():
                raise
        return parse_vectors(self.cells, self.where)
