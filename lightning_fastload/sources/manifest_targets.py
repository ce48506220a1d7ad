"""From a manifest's label columns to classes, sets of labels or numbers."""

import ast
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable
from itertools import chain

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.numbers import NotNumbersError, parse_numbers
from lightning_fastload.sources.tables import column_numbers, holds_lists, locate
from lightning_fastload.sources.text import PADDING
from lightning_fastload.tables.labels import Labels

LARGEST_TARGET_MATRIX = 2_000_000_000
"""Samples times labels."""

_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_GAPS = ("na", "n/a", "nan", "null", "none", "-", "?", "inf", "-inf")
_NUMBER = re.compile(r"[-+\u2212]?([0-9]([0-9.,]|[\s'\u2019](?=[0-9]{3}))*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FULL_WIDTH = str.maketrans({code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)})  # Digits, signs and marks.
_INTEGER = re.compile(r"-?[0-9]+")


def read_labels(frame: pd.DataFrame, columns: list[str], separator: str | None, kind: str | None) -> Labels:
    if not columns:
        return Labels.none(len(frame))
    if len(columns) > 1:
        if kind == "class":
            raise ConfigError(f'target_kind="class" takes one label column, not {columns}.')
        return _matrix(frame, np.stack([_quantities(frame, column) for column in columns], axis=1), columns, kind)
    column, cells = columns[0], frame[columns[0]]
    if separator or holds_lists(cells).any() or (kind != "class" and _are_written_lists(cells)):
        return _lists(frame, column, separator, kind)
    if kind == "multilabel":
        names = [name for name in cells.unique() if not name.startswith("[")]
        _refuse_compounds(names, lambda name: _quote(frame, column, (cells == name).to_numpy(), name))
        return _lists(frame, column, None, kind)
    if kind == "regression" or (kind is None and column in frame.attrs.get("float_columns", ())):
        return _matrix(frame, _quantities(frame, column)[:, None], columns, "regression")
    return _single(frame, column, kind)


def _quote(frame: pd.DataFrame, column: str, rows: np.ndarray, value: object) -> str:
    """For messages: `value`, at the first row that is true in `rows`."""
    return f"{locate(frame, int(rows.argmax()))}, column {column!r}: {value!r}"


def _single(frame: pd.DataFrame, column: str, kind: str | None) -> Labels:
    values, names = _factorize(frame[column].where(frame[column] != ""))

    def quote(name: str) -> str:
        return _quote(frame, column, values == names.index(name), name)

    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    words = [name for name in names if not _NUMBER.fullmatch(name)]
    fractional = [name for name in numbers if not _INTEGER.fullmatch(name)]
    if kind is None and numbers and words:
        # A spreadsheet's errors start with #.
        if len(words) <= 2 and (gaps := [word for word in words if word.lower() in _GAPS or word[0] == "#"]):
            raise DataError(
                f"{quote(gaps[0])} stands among numbers. Leave the cell empty if there is no label, or pass "
                'Manifest(..., target_kind="class") if it is a class.'
            )
        if len(fractional) > len(words):
            column_numbers(frame, column)  # Raises, naming the word.
        if len(words) <= 2 and len(words) < len(numbers):
            message = f"{quote(words[0])} is no integer, so all labels are taken as names and numbered anew."
            warnings.warn(message, FastloadWarning, stacklevel=2)
    if fractional and not words:
        quantities = column_numbers(frame, column) if kind is None else None
        if quantities is not None and (np.nan_to_num(quantities) % 1).any():
            return _matrix(frame, quantities[:, None], [column], "regression")
        if kind is None:
            raise DataError(
                f"{quote(fractional[0])} could be a class or a quantity, as all labels are whole numbers. Pass "
                'Manifest(..., target_kind="class") or target_kind="regression".'
            )
        if all(re.fullmatch(r"-?[0-9]+([.,]0+)?", name) for name in names):
            values, names = _merged(values, [re.sub(r"[.,]0+$", "", name) for name in names])
    if kind is None:
        _refuse_compounds(names, quote)
    return Labels(values.astype(np.int64), names, integers_are_indices=True)


def _refuse_compounds(names: list[str], quote: Callable[[str], str]) -> None:
    known = set(names)
    for mark in ";|, ":
        compounds = {name: {piece.strip() for piece in name.split(mark)} for name in names if mark in name}
        uses = Counter(chain(known, *compounds.values()))
        for name, pieces in compounds.items():
            # Commas and spaces are at home in a name, so they need better evidence.
            if pieces <= known or (mark in ";|" and any(uses[piece] > 1 for piece in pieces)):
                raise DataError(
                    f"{quote(name)} looks like several labels. Pass Manifest(..., label_separator={mark!r}), or "
                    'target_kind="class" if it is one.'
                )
    if record := next((name for name in names if name.startswith("{") and name.endswith("}")), None):
        raise DataError(f"{quote(record)} is a record. Give the label a column of its own.")


def _factorize(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    codes, names = pd.factorize(cells)
    return _merged(codes, [name if name.isascii() else _respelled(name) for name in names.tolist()])


def _respelled(name: str) -> str:
    """East Asian keyboards type wide digits, and macOS writes an accent as a character of its own."""
    narrow = name.translate(_FULL_WIDTH)
    return narrow if _NUMBER.fullmatch(narrow) else unicodedata.normalize("NFC", name)


def _merged(codes: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """One code for names that are the same."""
    numbers: dict[str, int] = {}
    merged = [numbers.setdefault(name, len(numbers)) for name in names]
    return np.array([*merged, UNLABELLED], np.int64)[codes], list(numbers)


def _quantities(frame: pd.DataFrame, column: str) -> np.ndarray:
    try:
        return column_numbers(frame, column)
    except NotNumbersError:
        flags = frame[[column]].map(lambda cell: _FLAGS.get(cell.lower(), cell) if isinstance(cell, str) else cell)
        flags.attrs = frame.attrs
        return column_numbers(flags, column)


def _matrix(frame: pd.DataFrame, values: np.ndarray, names: list[str], kind: str | None) -> Labels:
    with np.errstate(over="ignore"):
        matrix = values.astype(np.float32)
    if kind is None:
        kind = "multilabel" if ((matrix == 0) | (matrix == 1) | np.isnan(matrix)).all() else "regression"
    gaps = np.isnan(matrix)
    problems = {
        "is not a finite float32": np.isinf(matrix),
        "is missing, though the row has other targets": gaps & ~gaps.all(axis=1, keepdims=True),
        "is not between 0 and 1": ((matrix < 0) | (matrix > 1)) & (kind == "multilabel"),
    }
    for problem, wrong in problems.items():
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise DataError(f"{locate(frame, row)}: the target {names[column]!r} ({values[row, column]}) {problem}.")
    return Labels(matrix, names, kind, integers_are_indices=True, are_columns=True)


def _are_written_lists(cells: pd.Series) -> bool:
    """As pandas writes a column of lists to CSV."""
    filled = cells[cells != ""]
    return len(filled) > 0 and bool(filled.str.startswith("[").all() and filled.str.endswith("]").all())


def _items(cell: str | list[str], separator: str | None) -> list[str]:
    if isinstance(cell, list):
        items = cell
    elif cell.startswith("[") and cell.endswith("]"):
        # Not evaluated as a whole, because NumPy writes its arrays without commas.
        tokens = re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,'"]+""", cell[1:-1])
        items = [item for token in tokens for item in _unquoted(token)]
    else:
        items = cell.split(separator) if separator else [cell]
    return [stripped for item in items if (stripped := item.strip(PADDING))]


def _unquoted(token: str) -> list[str]:
    if token[0] not in "'\"":
        return token.split() if all(map(_NUMBER.fullmatch, token.split())) else [token]
    try:
        return [ast.literal_eval(token)]
    except (SyntaxError, ValueError):
        return [token[1:-1]]


def _lists(frame: pd.DataFrame, column: str, separator: str | None, kind: str | None) -> Labels:
    rows = [_items(cell, separator) for cell in frame[column].tolist()]
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    owners = np.repeat(np.arange(len(rows)), lengths)
    items = pd.Series(list(chain.from_iterable(rows)), dtype=object)
    codes, names = _factorize(items)
    if not names:
        return Labels.none(len(frame))
    width = int(lengths.max())

    def refuse(rows: np.ndarray, problem: str) -> DataError:
        return DataError(f"{_quote(frame, column, rows, frame[column].iloc[int(rows.argmax())])} {problem}.")

    if kind == "class":
        if width > 1:
            raise refuse(lengths > 1, 'is more than the one label that target_kind="class" allows')
        values = Labels.none(len(frame)).values
        values[owners] = codes
        return Labels(values, names, integers_are_indices=True)
    uneven = (lengths != width) & (lengths > 0)
    numeric = all(map(_NUMBER.fullmatch, names))
    integers = all(map(_INTEGER.fullmatch, names))
    could_be_vectors = integers and width > 1 and not uneven.any()
    are_flags = could_be_vectors and set(names) <= {"0", "1"}
    if kind == "regression" or are_flags or (numeric and not integers):
        if uneven.any():
            raise refuse(uneven, f"has fewer than the {width} numbers of other rows")
        matrix = np.full((len(rows), width), np.nan)
        numbers = parse_numbers(items, lambda at: f"{locate(frame, owners[at])}, column {column!r}")
        matrix[lengths > 0] = numbers.reshape(-1, width)
        return _matrix(frame, matrix, [str(number) for number in range(width)], kind)
    if kind is None and could_be_vectors:
        raise refuse(
            lengths > 0,
            f"could be {width} classes or {width} quantities, as every row has that many integers. Pass "
            'Manifest(..., target_kind="multilabel") or target_kind="regression"',
        )
    if len(rows) * len(names) > LARGEST_TARGET_MATRIX:
        raise refuse(
            lengths > 0, f"and the other rows have {len(names):,} labels: past {LARGEST_TARGET_MATRIX:,} cells"
        )
    flags = np.zeros((len(rows), len(names)), np.float16)
    flags[owners, codes] = 1
    return Labels(flags, names, "multilabel", integers_are_indices=True)
