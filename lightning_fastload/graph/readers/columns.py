"""Choosing features, labels and other tables from a source's columns, and giving them the types that models expect."""

import re
import warnings

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.graph.readers.ids import look_of
from lightning_fastload.graph.readers.raw import Columns
from lightning_fastload.graph.storage.content import FEATURES, LABELS, UNLABELLED
from lightning_fastload.graph.tensors import BFLOAT16, as_table

FEATURE_NAMES = (FEATURES, "x", "features", "feature", "feats")
LABEL_NAMES = (LABELS, "y", "labels", "target", "class")

MOST_NUMBERED_CLASSES = 1 << 20
"""Integer labels from here on are names of classes and not their numbers."""

_LARGEST_SCANNED_BYTES = 1 << 26


def read_features(columns: Columns, names: tuple[str, ...], count: int) -> np.ndarray | None:
    found = _find(columns, names, FEATURE_NAMES)
    if not found and len(names) == 1:  # feat_0, feat_1 and so on
        stem = "feat(?:ure)?s?|x|f" if names == (FEATURES,) else re.escape(names[0])
        matches = [re.fullmatch(rf"(?i)(?:{stem})[\s_-]?([0-9]+)", name) for name in columns.names()]
        found = [match[0] for match in sorted(filter(None, matches), key=lambda match: int(match[1]))]
    if not found:
        return None
    parts = [_checked(columns, name, columns.numbers(name, vectors=len(found) == 1), count, "node") for name in found]
    for name, part in zip(found, parts, strict=True):
        # A gap in a table of text is easily missed. A large mapped file is left unread.
        if columns.from_file and part.dtype.kind == "f" and part.nbytes <= _LARGEST_SCANNED_BYTES:
            _require(np.isfinite(part), columns, name, "a feature is missing or not finite")
    table = _joined(parts)
    mapped = isinstance(table, np.memmap)
    if columns.from_file and not mapped and table.dtype.kind in "iuf" and table.itemsize >= 4:
        table = table.astype(np.float32, copy=False)
    if table.dtype.kind == "u" and table.itemsize > 1:  # torch can do little with these.
        table = table.astype(np.float32)
    return as_table(table.view(np.uint8) if table.dtype == bool else table)


def read_labels(columns: Columns, names: tuple[str, ...], count: int, classes: tuple[str, ...]) -> np.ndarray | None:
    """Classes as int64 (N,) or as an array of names, and anything else as float32 (N, K)."""
    if not (found := _find(columns, names, LABEL_NAMES)):
        return None
    read = columns.values if len(found) == 1 else columns.numbers
    table = _joined([_checked(columns, name, read(name), count, "node") for name in found])
    if table.dtype == BFLOAT16:
        table = (table.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if table.dtype.kind not in "biuf":
        if table.size != count:
            raise DataError(f"{columns.describe(found[0])} has several names per node. Use a 0/1 column per class.")
        cells = pd.Series(table.reshape(count)).infer_objects()
        if cells.dtype.kind not in "biuf" and pd.api.types.infer_dtype(cells) not in ("integer", "floating"):
            text = cells.mask(cells.isna(), "").astype(str).to_numpy(object)
            return _typed_names(text, columns, found[0], classes) if columns.from_file else text
        table = cells.to_numpy(np.float64, na_value=np.nan)
    if table.dtype.kind == "f":
        _require(~np.isinf(table), columns, found[0], "a label cannot be infinite")
    if table.size != count:
        return as_table(table.astype(np.float32, copy=False))
    flat = table.reshape(count)
    if flat.dtype.kind == "f":
        missing = np.isnan(flat)
        if not (columns.from_file or missing.any()) or (flat[~missing] % 1 != 0).any():
            return as_table(table.astype(np.float32, copy=False).reshape(count, 1))
        flat = np.where(missing, UNLABELLED, flat)
    flat = flat.astype(np.int64, copy=False)
    _require(flat >= UNLABELLED, columns, found[0], "a class cannot be negative, except -1 for none")
    if flat.max(initial=0) >= MOST_NUMBERED_CLASSES:
        return np.where(flat == UNLABELLED, "", flat.astype(str)).astype(object)
    return as_table(flat)


def _typed_names(cells: np.ndarray, columns: Columns, column: str, classes: tuple[str, ...]) -> np.ndarray:
    """Names that look the same become the same. A slip that would add a class, or renumber all, is reported."""
    codes, names = pd.factorize(cells)
    spellings = {look_of(name): name for name in classes}
    names = [name if name in classes else spellings.setdefault(look_of(name), " ".join(name.split())) for name in names]

    def quote(name: str) -> str:
        return f"{columns.locate(column, int((codes == names.index(name)).argmax()))}: {name!r}"

    distinct = [name for name in dict.fromkeys(names) if name and not classes]
    words = [name for name in distinct if not re.fullmatch(r"[-+]?[0-9][0-9.,]*", name)]
    if 0 < len(words) <= 2 and len(words) < len(distinct) - len(words):
        raise DataError(
            f"{quote(words[0])} stands among numbers. Correct it, or leave the cell empty. If it is a class, list all "
            "classes with classes=."
        )
    alike: dict[str, str] = {}
    for name in distinct:
        if (other := alike.setdefault(name.casefold().rstrip("."), name)) != name and len(name) > 1:
            warnings.warn(f"{quote(name)} and {other!r} are taken as two classes.", FastloadWarning, stacklevel=2)
    return np.array(names, object)[codes]


def number_classes(names: np.ndarray, classes: list[str]) -> np.ndarray:
    numbers = pd.Index(classes, dtype=object).get_indexer(names)
    if (unknown := (numbers < 0) & (names != "")).any():
        raise DataError(f"The class {names[unknown.argmax()]!r} is not among the known classes: {classes!r:.300}.")
    return numbers.astype(np.int64)


def renumber_classes(labels: np.ndarray, classes: list[str]) -> np.ndarray:
    """Integers are class indices, unless `classes` lists all of them as names, as it would years."""
    codes, values = pd.factorize(labels)
    numbers = pd.Index(classes, dtype=object).get_indexer(values.astype(str))
    return numbers[codes].astype(np.int64) if ((numbers >= 0) | (values == UNLABELLED)).all() else labels


def read_table_named(columns: Columns, name: str, count: int, what: str) -> np.ndarray | None:
    if (found := columns.find(name)) is None:
        return None
    table = _checked(columns, found, columns.numbers(found), count, what)
    return as_table(table.astype(np.float32) if columns.from_file and table.dtype == np.float64 else table)


def read_weights(columns: Columns, name: str, count: int) -> np.ndarray | None:
    if (table := read_table_named(columns, name, count, "edge")) is None:
        return None
    found = columns.find(name) or name
    if table.size != count or table.dtype == BFLOAT16:
        raise DataError(f"{columns.describe(found)} must hold one float or integer per edge to serve as edge_weights.")
    weights = as_table(table.reshape(count).astype(np.float32, copy=False))
    _require(np.isfinite(weights) & (weights >= 0), columns, found, "an edge weight must be a number of at least 0")
    return weights


def _find(columns: Columns, names: tuple[str, ...], usual: tuple[str, ...]) -> list[str]:
    """The columns for all of `names`, or none. The default name stands for any usual one."""
    found = [columns.find(*usual)] if names == usual[:1] else [columns.find(name) for name in names]
    if any(found) and not all(found):
        raise DataError(f"There is no column {names[found.index(None)]!r}. There are: {', '.join(columns.names())}.")
    return [name for name in found if name]


def _checked(columns: Columns, name: str, table: np.ndarray, count: int, what: str) -> np.ndarray:
    if len(table) != count:
        raise DataError(f"{columns.describe(name)} has {len(table):,} rows, but the graph has {count:,} {what}s.")
    return table


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    rows = [part[:, None] if part.ndim == 1 else part for part in parts]
    return rows[0] if len(rows) == 1 else np.concatenate([each.reshape(len(each), -1) for each in rows], axis=1)


def _require(valid: np.ndarray, columns: Columns, name: str, problem: str) -> None:
    if not valid.all():
        raise DataError(f"{columns.locate(name, int(np.argwhere(~valid)[0, 0]))}: {problem}.")
