"""Which of a manifest's columns hold the paths, the labels and the splits."""

import warnings

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.splits import SPLITS, any_split_named, split_named
from lightning_fastload.sources.formats.manifests.names import (
    FLAG_NAMES,
    FOLD_NAMES,
    LABEL_NAMES,
    PATH_NAMES,
    SPLIT_NAMES,
)
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.storage.signed import address_of
from lightning_fastload.tables.table import Table

Splits = tuple[np.ndarray, list[str]]
"""Each row's position among some names of splits."""


def deciding_columns(table: Table, manifest: Manifest, paths: list[str]) -> list[str]:
    """Those that labels or splits may come from, as far as the top of a table shows."""
    chosen = [*(manifest.label_columns or LABEL_NAMES), *filter(None, [manifest.split_column])]
    named = {table.find(str(name)) for name in (*chosen, *SPLIT_NAMES, *FOLD_NAMES, *FLAG_NAMES)}
    takes_any = manifest.label_columns is None and (not table.has_header or manifest.target_kind == "multilabel")
    return [
        name
        for name in table.names
        if name in named or (takes_any and name not in paths) or all(map(split_named, table.frame[name][:20]))
    ]


def usual_column(table: Table, names: tuple[str, ...], option: str) -> str | None:
    """The column called `names[0]`, or else the only one with another of the names."""
    if (column := table.find(names[0])) is not None:
        return column
    found = [column for name in names[1:] if (column := table.find(name)) is not None]
    if len(found) > 1:
        raise DataError(f"{table.path} has the columns {found}. Choose one with Manifest(..., {option}=...).")
    return found[0] if found else None


def find_path_column(table: Table, chosen: str | None, endings: tuple[str, ...]) -> str:
    if chosen is not None:
        return table.require(chosen, "path_column")
    if (column := table.find("path")) is not None:
        return column
    found = [
        name
        for name in table.names
        if any(address_of(str(cell)).lower().endswith(endings) for cell in table.frame[name][:20])
    ]
    column = found[0] if len(found) == 1 else usual_column(table, PATH_NAMES, "path_column")
    if column is None:
        raise DataError(
            f"{table.path} has no column called 'path'. Name the one that holds the files with "
            f'Manifest(..., path_column=...), or build paths from ids with path_template="images/{{id}}.jpg". '
            f"Its columns: {table.names}."
        )
    return column


def find_label_columns(table: Table, manifest: Manifest, taken: set[str]) -> list[str]:
    if manifest.label_columns is not None:
        return [table.require(name, "label_columns") for name in manifest.label_columns]
    if (column := usual_column(table, LABEL_NAMES, "label_columns")) is not None:
        return [column]
    rest = [name for name in table.names if name not in taken and name != "Unnamed: 0"]
    if (
        len(rest) > 1
        and manifest.target_kind == "multilabel"
        and table.frame[rest].isin(["-1", "0", "1"]).all(axis=None)
    ):
        return rest
    if len(rest) > 1 or (rest and table.has_header):
        raise DataError(
            f"{table.path} has no column called 'label'. Choose among {rest} with "
            "Manifest(..., label_columns=[...]), or pass label_columns=[] if the samples have no labels."
        )
    return rest


def find_splits(table: Table, manifest: Manifest) -> tuple[Splits | None, list[str]]:
    """The splits, if the table has any, and the columns that say so."""
    chosen = None if manifest.split_column is None else table.require(manifest.split_column, "split_column")
    fold_column = table.find(*FOLD_NAMES)
    if manifest.fold is not None:
        fold_column = chosen or fold_column or table.require("split", "or 'fold', for the option fold")
        chosen = None
    # Beside the folds, another column may set test rows aside.
    rest = table if manifest.fold is None else table.without(str(fold_column))
    column = chosen or usual_column(rest, SPLIT_NAMES, "split_column") or _unnamed_split_column(rest, manifest)
    splits, names = (None, list(SPLITS)) if column is None else _named_splits(table, column)
    if manifest.fold is not None and fold_column is not None:
        splits = _fold_splits(table, fold_column, str(manifest.fold), splits)
    return None if splits is None else (splits, names), [name for name in (column, fold_column) if name is not None]


def _unnamed_split_column(table: Table, manifest: Manifest) -> str | None:
    """Overlooking it would mean training on the test set."""
    labels = {table.find(name) for name in manifest.label_columns or LABEL_NAMES}
    could_be_label = table.has_header or len(table.names) <= 2
    for name in table.names:
        if name in labels or not all(map(split_named, table.frame[name][:20])):
            continue
        if not could_be_label or names_several_splits(table.frame[name]):
            return name
    if (flag := table.find(*FLAG_NAMES)) and flag not in labels and table.frame[flag].astype(str).nunique() > 1:
        message = (
            f"{table.path}: the column {flag!r} is ignored. If it marks the validation rows, pass "
            f"Manifest(..., split_column={flag!r}, fold=...) with their value."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)
    return None


def names_several_splits(cells: pd.Series) -> bool:
    """One such word proves little: a column of vehicles may start with "train"."""
    return all(map(split_named, cells[:20])) and len(set(map(split_named, cells.astype(str).unique())) - {None}) > 1


def _named_splits(table: Table, column: str) -> Splits:
    codes, names = pd.factorize(table.frame[column].astype(str))
    for code, name in enumerate(names):
        if not any_split_named(name):
            raise DataError(
                f"{table.locate(int(np.argmax(codes == code)))}, column {column!r}: {name!r} is none of "
                f"{', '.join(SPLITS)}. If the column holds folds, choose one with Manifest(..., fold=...)."
            )
    known = list(dict.fromkeys([*SPLITS, *map(str, map(any_split_named, names))]))
    return np.array([known.index(str(any_split_named(name))) for name in names], np.int16)[codes], known


def _fold_splits(table: Table, column: str, fold: str, splits: np.ndarray | None) -> np.ndarray:
    folds = table.frame[column].astype(str).str.replace(r"[.,]0+$", "", regex=True)
    train, val = SPLITS.index("train"), SPLITS.index("val")
    splits = np.full(len(table), train, np.int16) if splits is None else splits
    rotating = (splits == train) | (splits == val)
    if (empty := rotating & (folds == "").to_numpy()).any():
        raise DataError(f"{table.locate(int(empty.argmax()))}: the column {column!r} is empty.")
    if not (held := rotating & (folds.str.lower() == fold.lower()).to_numpy()).any():
        known = sorted(set(folds[rotating]))[:20]
        raise DataError(f"{table.path} has no fold {fold!r} in the column {column!r}. Its folds: {known}.")
    return np.where(held, val, np.where(rotating, train, splits)).astype(np.int16)
