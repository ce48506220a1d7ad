"""Choosing features and other tables from a source's columns, and giving them the types that models expect."""

import re

import numpy as np

from lightning_fastload.core.errors import DataError
from lightning_fastload.graph.readers.raw import Columns
from lightning_fastload.graph.structure.content import FEATURES
from lightning_fastload.graph.tensors import BFLOAT16, as_table

FEATURE_NAMES = (FEATURES, "x", "features", "feature", "feats")

_LARGEST_SCANNED_BYTES = 1 << 26


def read_features(columns: Columns, names: tuple[str, ...], count: int) -> np.ndarray | None:
    found = find_columns(columns, names, FEATURE_NAMES)
    if not found and len(names) == 1:  # feat_0, feat_1 and so on
        stem = "feat(?:ure)?s?|x|f" if names == (FEATURES,) else re.escape(names[0])
        matches = [re.fullmatch(rf"(?i)(?:{stem})[\s_-]?([0-9]+)", name) for name in columns.names()]
        found = [match[0] for match in sorted(filter(None, matches), key=lambda match: int(match[1]))]
    if not found:
        return None
    parts = [
        checked_rows(columns, name, columns.numbers(name, vectors=len(found) == 1), count, "node") for name in found
    ]
    for name, part in zip(found, parts, strict=True):
        # A gap in a table of text is easily missed. A large mapped file is left unread.
        if columns.from_file and part.dtype.kind == "f" and part.nbytes <= _LARGEST_SCANNED_BYTES:
            require(np.isfinite(part), columns, name, "a feature is missing or not finite")
    table = joined(parts)
    mapped = isinstance(table, np.memmap)
    if columns.from_file and not mapped and table.dtype.kind in "iuf" and table.itemsize >= 4:
        table = table.astype(np.float32, copy=False)
    if table.dtype.kind == "u" and table.itemsize > 1:  # torch can do little with these.
        table = table.astype(np.float32)
    return as_table(table.view(np.uint8) if table.dtype == bool else table)


def read_table_named(columns: Columns, name: str, count: int, what: str) -> np.ndarray | None:
    if (found := columns.find(name)) is None:
        return None
    table = checked_rows(columns, found, columns.numbers(found), count, what)
    return as_table(table.astype(np.float32) if columns.from_file and table.dtype == np.float64 else table)


def read_weights(
    columns: Columns, name: str, count: int, what: str = "edge", option: str = "edge_weights"
) -> np.ndarray | None:
    if (table := read_table_named(columns, name, count, what)) is None:
        return None
    found = columns.find(name) or name
    if table.size != count or table.dtype == BFLOAT16:
        raise DataError(f"{columns.describe(found)} must hold one float or integer per {what} to serve as {option}.")
    weights = as_table(table.reshape(count).astype(np.float32, copy=False))
    subject = "an edge weight" if what == "edge" else "a weight"
    require(np.isfinite(weights) & (weights >= 0), columns, found, f"{subject} must be a number of at least 0")
    return weights


def find_columns(columns: Columns, names: tuple[str, ...], usual: tuple[str, ...]) -> list[str]:
    """The columns for all of `names`, or none. The default name stands for any usual one."""
    found = [columns.find(*usual)] if usual and names == usual[:1] else [columns.find(name) for name in names]
    if any(found) and not all(found):
        raise DataError(f"There is no column {names[found.index(None)]!r}. There are: {', '.join(columns.names())}.")
    return [name for name in found if name]


def checked_rows(columns: Columns, name: str, table: np.ndarray, count: int, what: str) -> np.ndarray:
    if len(table) != count:
        raise DataError(f"{columns.describe(name)} has {len(table):,} rows, but the graph has {count:,} {what}s.")
    return table


def joined(parts: list[np.ndarray]) -> np.ndarray:
    rows = [part[:, None] if part.ndim == 1 else part for part in parts]
    return rows[0] if len(rows) == 1 else np.concatenate([each.reshape(len(each), -1) for each in rows], axis=1)


def require(valid: np.ndarray, columns: Columns, name: str, problem: str) -> None:
    if not valid.all():
        raise DataError(f"{columns.locate(name, int(np.argwhere(~valid)[0, 0]))}: {problem}.")
