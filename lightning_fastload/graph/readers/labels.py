"""The labels of nodes, from arrays or from a table, and their numbers under one list of classes."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.graph.readers.columns import checked_rows, find_columns, joined, require
from lightning_fastload.graph.readers.raw import Columns
from lightning_fastload.graph.structure.content import LABELS, count_classes
from lightning_fastload.graph.tensors import BFLOAT16, as_table
from lightning_fastload.tables.class_names import TargetRules, parse_names
from lightning_fastload.tables.labels import ZERO_PADDED, Labels

LABEL_NAMES = (LABELS, "y", "labels", "target", "class")

MOST_NUMBERED_CLASSES = 1 << 20
"""Integer labels from here on are names of classes and not their numbers."""

_INFINITE = "a label cannot be infinite"
_NEGATIVE = "a class cannot be negative, except -1 for none"


def read_labels(
    columns: Columns, names: tuple[str, ...], count: int, classes: tuple[str, ...], what: str = "node"
) -> np.ndarray | None:
    """Classes as int64 (N,) or as an array of names, and anything else as float32 (N, K)."""
    if not (found := find_columns(columns, names, LABEL_NAMES)):
        return None
    name, rules = found[0], TargetRules(classes=classes, partly_labelled=True, settles_doubts=True)
    if len(found) > 1:
        parts = [checked_rows(columns, each, columns.numbers(each), count, what) for each in found]
        return _of_numbers(joined(parts), columns, name)
    if isinstance(table := columns.labels(name, rules), Labels):
        return _of_parsed(table, columns, name)
    table = joined([checked_rows(columns, name, table, count, what)])
    if table.dtype.kind in "biuf" or table.dtype == BFLOAT16:
        return _of_numbers(table, columns, name)
    if table.size != count:
        raise DataError(f"{columns.describe(name)} has several names per {what}. Use a 0/1 column per class.")
    cells = pd.Series(table.reshape(count)).infer_objects()
    if cells.dtype.kind in "biuf" or pd.api.types.infer_dtype(cells) in ("integer", "floating"):
        return _of_numbers(cells.to_numpy(np.float64, na_value=np.nan), columns, name)
    text = cells.mask(cells.isna(), "").astype(str).to_numpy(object)
    if not columns.from_file:
        return text
    codes, distinct = pd.factorize(text)
    labels = parse_names(codes, list(distinct), lambda code: columns.locate(name, int((codes == code).argmax())), rules)
    return _of_parsed(labels, columns, name)


def read_link_labels(
    columns: Columns, names: tuple[str, ...], count: int, classes: tuple[str, ...]
) -> np.ndarray | None:
    """As those of nodes, except that negative numbers are values, such as the signs of a network of trust."""
    if len(found := find_columns(columns, names, ())) == 1:
        with suppress(DataError):
            if (numbers := columns.numbers(found[0])).dtype.kind in "if" and (numbers < 0).any():
                return as_table(joined([checked_rows(columns, found[0], numbers, count, "edge")]).astype(np.float32))
    return read_labels(columns, tuple(found), count, classes, "edge") if found else None


def _of_parsed(labels: Labels, columns: Columns, name: str) -> np.ndarray:
    if labels.kind != "class":
        require(~np.isinf(labels.values), columns, name, _INFINITE)
        return as_table(labels.values)
    # A row without a label has the value -1, and so takes the last entry.
    if labels.are_numbered:
        return _of_numbers(np.array([*map(int, labels.names), UNLABELLED], np.int64)[labels.values], columns, name)
    if labels.integers_are_indices:
        require(np.array([each[:1] != "-" for each in [*labels.names, ""]])[labels.values], columns, name, _NEGATIVE)
    return np.array([*labels.names, ""], object)[labels.values]


def _of_numbers(table: np.ndarray, columns: Columns, name: str) -> np.ndarray:
    if table.dtype == BFLOAT16:
        table = (table.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if table.dtype.kind == "f":
        require(~np.isinf(table), columns, name, _INFINITE)
    if table.size != len(table):
        return as_table(table.astype(np.float32, copy=False))
    flat = table.reshape(-1)
    if flat.dtype.kind == "f":
        missing = np.isnan(flat)
        if not (columns.from_file or missing.any()) or (flat[~missing] % 1 != 0).any():
            return as_table(table.astype(np.float32, copy=False).reshape(-1, 1))
        flat = np.where(missing, UNLABELLED, flat)
    flat = flat.astype(np.int64, copy=False)
    require(flat >= UNLABELLED, columns, name, _NEGATIVE)
    return _as_names(flat) if flat.max(initial=0) >= MOST_NUMBERED_CLASSES else as_table(flat)


def _as_names(integers: np.ndarray) -> np.ndarray:
    return np.where(integers == UNLABELLED, "", integers.astype(str)).astype(object)


def number_classes(labelled: list[dict[str, np.ndarray]], known: tuple[str, ...]) -> list[str] | None:
    """Replace names among each node type's labels by their numbers, and return the classes if anything names them."""
    named = [data for data in labelled if data[LABELS].dtype == object]
    numbered = [data for data in labelled if data[LABELS].dtype != object and data[LABELS].ndim == 1]
    classes = list(known) or _sorted_names(named)
    if numbered and not known and all(map(str.isdigit, classes)) and any(map(ZERO_PADDED.fullmatch, classes)):
        # Beside one node type's 007, another's 100 is a name too.
        for data in numbered:
            data[LABELS] = _as_names(data[LABELS])
        classes = _sorted_names(named := named + numbered)
    for data in named:
        data[LABELS] = _by_name(data[LABELS], classes)
    for data in numbered if classes and not named else ():
        data[LABELS] = _by_name_or_index(data[LABELS], classes)
    for labels in (data[LABELS] for data in labelled if classes):
        if labels.max(initial=-1) >= len(classes) if labels.ndim == 1 else labels.shape[1] != len(classes):
            raise DataError(f"The labels need {count_classes(labels)} classes, but {len(classes)} are known.")
    return classes or None


def are_labelled(labels: np.ndarray) -> np.ndarray:
    if labels.ndim == 1:
        return labels != ("" if labels.dtype == object else UNLABELLED)
    return ~np.isnan(labels).all(tuple(range(1, labels.ndim)))


def _sorted_names(named: list[dict[str, np.ndarray]]) -> list[str]:
    return sorted(set().union(*(data[LABELS] for data in named)) - {""})


def _by_name(names: np.ndarray, classes: list[str]) -> np.ndarray:
    numbers = pd.Index(classes, dtype=object).get_indexer(names)
    if (unknown := (numbers < 0) & (names != "")).any():
        raise DataError(f"The class {names[unknown.argmax()]!r} is not among the known classes: {classes!r:.300}.")
    return numbers.astype(np.int64)


def _by_name_or_index(labels: np.ndarray, classes: list[str]) -> np.ndarray:
    """Integers are class indices, unless `classes` lists all of them as names, as it would years."""
    codes, values = pd.factorize(labels)
    numbers = pd.Index(classes, dtype=object).get_indexer(values.astype(str))
    if ((numbers >= 0) | (values == UNLABELLED)).all():
        return numbers[codes].astype(np.int64)
    # A spreadsheet drops leading zeros, perhaps from only one split's table.
    padded = {int(name): name for name in classes if ZERO_PADDED.fullmatch(name)}
    if padded and all(value in padded for value in values[numbers < 0] if value != UNLABELLED):
        moved = next((value for value in values if value in padded and classes.index(padded[value]) != value), None)
        if moved is not None:
            message = f"The label {moved} is taken as an index. If it means the class {padded[moved]!r}, write it so."
            warnings.warn(message, FastloadWarning, stacklevel=2)
    return labels
