"""The one parser of targets: from a table's columns to classes, sets of labels or numbers."""

import ast
import re
import warnings
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.tables.class_names import TargetRules, merged, parse_names, refuse_compounds, respelled
from lightning_fastload.tables.labels import ZERO_PADDED, Labels, kind_of, warn_of_compounds
from lightning_fastload.tables.numbers import (
    BRACKETS,
    INTEGER,
    NOT_FINITE,
    NUMERAL,
    NotNumbersError,
    parse_numbers,
    parse_vectors,
)
from lightning_fastload.tables.table import Column
from lightning_fastload.tables.text import PADDING

LARGEST_TARGET_MATRIX = 2_000_000_000
"""Samples times labels."""


def parse_targets(columns: Sequence[Column], rules: TargetRules) -> Labels:
    """The targets in one column of text, or in one column per label or quantity."""
    if len(columns) > 1:
        names = [column.name for column in columns]
        if rules.kind == "class":
            raise ConfigError(f'target_kind="class" takes one label column, not {names}.')
        return _matrix(columns[0], np.stack(list(map(_quantities, columns)), axis=1), names, rules.kind, rules)
    (column,) = columns
    if rules.settles_doubts:
        return _single(column, rules)
    if rules.separator or column.lists().any() or (rules.kind != "class" and _are_written_lists(column.cells)):
        return _lists(column, rules)
    if rules.kind == "multilabel":
        _, distinct = column.distinct()
        if set(distinct.cells) == {"-1", "1"}:
            return _matrix(column, column.numbers()[:, None], [column.name], rules.kind, rules)
        firsts = {name: row for row, name in enumerate(distinct.cells) if name[:1] != "["}
        refuse_compounds(firsts, distinct.where)
        warn_of_compounds(firsts, lambda name: distinct.where(firsts[name]))
        return _lists(column, rules)
    if rules.kind == "regression" or (rules.kind is None and column.name in column.table.float_columns):
        return _matrix(column, _quantities(column)[:, None], [column.name], "regression", rules)
    return _single(column, rules)


def _single(column: Column, rules: TargetRules) -> Labels:
    """A class or a fixed count of quantities per row."""
    if column.lists().any():
        codes, distinct = column.with_written_lists().distinct()
        return _of_numbers(column, codes, distinct, parse_vectors(distinct.cells, distinct.where), rules)
    codes, distinct = column.distinct()

    def as_names(why: DataError | None = None) -> Labels:
        return parse_names(codes, distinct.cells.tolist(), distinct.where, rules, why)

    if rules.kind == "class":
        return as_names()
    # Unless gaps are usual, "nan" is a word like any other.
    has_words = not rules.partly_labelled and distinct.cells.str.fullmatch(NOT_FINITE, case=False).any()
    try:
        numbers = distinct.array(commas_separate=rules.commas_separate) if rules.partly_labelled else distinct.numbers()
    except DataError as error:
        if has_words or isinstance(error, NotNumbersError):
            return as_names(error)
        raise
    return as_names() if has_words else _of_numbers(column, codes, distinct, numbers, rules)


def _of_numbers(column: Column, codes: np.ndarray, distinct: Column, numbers: np.ndarray, rules: TargetRules) -> Labels:
    """`numbers` are those of the `distinct` cells."""
    if numbers.size > len(numbers):
        return _matrix(column, numbers[codes], list(map(str, range(numbers.shape[1]))), None, rules)
    numbers = numbers.reshape(-1)
    given = numbers[~np.isnan(numbers)]
    if np.isinf(given).any() or (given % 1).any():
        return _matrix(column, numbers[codes, None], [column.name], "regression", rules)
    return Labels(*merged(codes, _whole_numbers(distinct, numbers, rules)), integers_are_indices=True)


def _whole_numbers(column: Column, numbers: np.ndarray, rules: TargetRules) -> list[str]:
    """The class that each cell names, or "" for none."""
    texts = column.cells.tolist()
    if not rules.settles_doubts:
        if odd := [row for row, text in enumerate(texts) if text and not INTEGER.fullmatch(text)]:
            raise DataError(
                f"{column.where(odd[0])}: {texts[odd[0]]!r} could be a class or a quantity, as all labels are whole "
                'numbers. Pass Manifest(..., target_kind="class") or target_kind="regression".'
            )
        return texts
    # Known classes that have no such names can only be meant by their numbers.
    keeps_zeros = not rules.classes or any(map(ZERO_PADDED.fullmatch, rules.classes))

    def name(row: int, number: float) -> str:
        text = texts[row].strip(BRACKETS)
        if np.isnan(number) or number == -1:
            return ""
        if INTEGER.fullmatch(text):  # Beside a gap, `number` is a float, which rounds a long integer.
            return text if keeps_zeros and ZERO_PADDED.fullmatch(text) else str(int(text))
        if abs(number) >= 2**63:
            raise DataError(f"{column.where(row)}: {text!r} is a whole number, but too large for a class.")
        return str(int(number))

    return [name(row, number) for row, number in enumerate(numbers.tolist())]


def _quantities(column: Column) -> np.ndarray:
    try:
        return column.numbers()
    except NotNumbersError:
        return column.with_flags_as_digits().numbers()


def _matrix(column: Column, values: np.ndarray, names: list[str], kind: str | None, rules: TargetRules) -> Labels:
    with np.errstate(over="ignore"):
        matrix = values.astype(np.float32)
    if kind != "regression" and not rules.settles_doubts and (matrix == -1).any() and (np.abs(matrix) == 1).all():
        if kind == "multilabel":
            matrix = np.maximum(matrix, 0)
        else:
            message = (
                f"{column.table.path}: the targets are all -1 or 1, and are taken as quantities. For flags, pass "
                'Manifest(..., target_kind="multilabel").'
            )
            warnings.warn(message, FastloadWarning, stacklevel=2)
    kind = kind or kind_of(matrix)
    gaps = np.isnan(matrix)
    problems = {
        "is not a finite float32": np.isinf(matrix),
        "is missing, though the row has other targets": gaps & ~gaps.all(axis=1, keepdims=True),
        "is not between 0 and 1": ((matrix < 0) | (matrix > 1)) & (kind == "multilabel"),
    }
    for problem, wrong in {} if rules.partly_labelled else problems.items():
        if wrong.any():
            row, at = np.argwhere(wrong)[0]
            raise DataError(f"{column.table.locate(row)}: the target {names[at]!r} ({values[row, at]}) {problem}.")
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
        return token.split() if all(map(NUMERAL.fullmatch, token.split())) else [token]
    try:
        return [ast.literal_eval(token)]
    except (SyntaxError, ValueError):
        return [token[1:-1]]


def _lists(column: Column, rules: TargetRules) -> Labels:
    kind, rows = rules.kind, [_items(cell, rules.separator) for cell in column.cells.tolist()]
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    owners = np.repeat(np.arange(len(rows)), lengths)
    items = pd.Series(list(chain.from_iterable(rows)), dtype=object)
    codes, spellings = pd.factorize(items)
    codes, names = merged(codes, list(map(respelled, spellings)))
    if not names:
        return Labels.none(len(rows))
    width = int(lengths.max())

    def refuse(rows: np.ndarray, problem: str) -> DataError:
        row = int(rows.argmax())
        return DataError(f"{column.where(row)}: {column.cells.iloc[row]!r} {problem}.")

    if kind == "class":
        if width > 1:
            raise refuse(lengths > 1, 'is more than the one label that target_kind="class" allows')
        values = Labels.none(len(rows)).values
        values[owners] = codes
        return Labels(values, names, integers_are_indices=True)
    uneven = (lengths != width) & (lengths > 0)
    numeric = all(map(NUMERAL.fullmatch, names))
    integers = all(map(INTEGER.fullmatch, names))
    could_be_vectors = integers and width > 1 and not uneven.any()
    are_flags = could_be_vectors and (set(names) <= {"0", "1"} or (set(names) == {"-1", "1"} and kind == "multilabel"))
    if kind == "regression" or are_flags or (numeric and not integers):
        if uneven.any():
            raise refuse(uneven, f"has fewer than the {width} numbers of other rows")
        matrix = np.full((len(rows), width), np.nan)
        numbers = parse_numbers(items, lambda at: column.where(owners[at]))
        matrix[lengths > 0] = numbers.reshape(-1, width)
        return _matrix(column, matrix, list(map(str, range(width))), kind, rules)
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
