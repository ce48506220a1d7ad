"""Reads a manifest's table into flat arrays: each row's path, split and target."""

import os
import re
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa

from lightning_fastload.cache.indexes import Entry
from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.splits import SPLITS, split_named
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.storage.paths import is_url, shared_folder
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.sources.table_file import read_table, table_bytes
from lightning_fastload.tables.class_names import TargetRules
from lightning_fastload.tables.labels import Labels
from lightning_fastload.tables.parse import from_frame
from lightning_fastload.tables.table import Table
from lightning_fastload.tables.targets import parse_targets
from lightning_fastload.tables.text import PADDING, as_utf8, table_suffix

_PATH_NAMES = ("path", "filepath", "file_path", "filename", "file_name", "file", "image_path", "image", "video")
_LABEL_NAMES = ("label", "labels", "class", "class_name", "target", "category")
_SPLIT_NAMES = ("split", "subset", "partition")
_FOLD_NAMES = ("fold", "kfold")
_FLAG_NAMES = ("is_valid", "is_val", "is_test", "is_train")
_LIST_SUFFIXES = (".txt", ".lst", ".list", "")
_MOST_PROBES = 50
# A first row that must not pass for a title, such as "a.heic 3".
_OTHER_FILE = re.compile(r"[^\s,;|]+\.[A-Za-z][A-Za-z0-9]{1,3} +[^\s,;|]+$")


def read_rows(manifest: Manifest, suffixes: Collection[str], labelled: bool) -> Entry:
    endings = tuple(suffixes)
    table = _read_table(manifest, endings)
    if not len(table):
        raise DataError(f"{table.path} holds no rows.")
    path_column = _path_column(table, manifest.path_column, endings)
    splits, split_columns = _splits(table, manifest)
    columns = _label_columns(table, manifest, {path_column, *split_columns}) if labelled else []
    rules = TargetRules(manifest.target_kind, manifest.label_separator)
    labels = parse_targets([table[name] for name in columns], rules) if columns else Labels.none(len(table))
    paths, prefix = _paths(table, path_column)
    names = _string_table(paths)
    notes = {
        "table": f"{table.path}, {table.frame.index.name}",
        "prefix": prefix,
        "label_columns": columns,
        "labels": [labels.names, labels.kind, labels.integers_are_indices, labels.are_columns],
        "unusual": np.flatnonzero(~paths.str.lower().str.endswith(endings))[-_MOST_PROBES:].tolist(),
    }
    arrays: dict[str, np.ndarray] = {
        "names": names.data,
        "offsets": names.offsets,
        "hashes": names.hashes(),
        "labels": labels.values,
    }
    arrays["lines"] = table.frame.index.to_numpy(np.int64)
    if labels.kind == "class":
        _warn_of_conflicts(table, paths, arrays["hashes"], labels.values)
    return Entry(notes, arrays if splits is None else arrays | {"splits": splits})


def _read_table(manifest: Manifest, endings: tuple[str, ...]) -> Table:
    if not isinstance(manifest.path, str):
        return from_frame(manifest.path, "The DataFrame")
    chosen = [manifest.path_column, manifest.split_column, *(manifest.label_columns or ())]
    named = [str(name) for name in chosen if name is not None and not str(name).isdigit()]
    if table_suffix(manifest.path) in _LIST_SUFFIXES and not named:
        table = _read_list(manifest.path, endings)
        if table is not None:
            return table
    return read_table(manifest.path, expected=[*named, *_PATH_NAMES, *_LABEL_NAMES, *_SPLIT_NAMES, *_FOLD_NAMES])


def _read_list(path: str, endings: tuple[str, ...]) -> Table | None:
    """`path label` lines, where both may hold spaces: the path ends with its suffix. None for any other table."""
    ending = "|".join(map(re.escape, endings))
    pattern = re.compile(rf'"?([^\t"]+?(?:{ending}))"?(?:\s+"?([^\t,;|][^\t]*?)"?)?', re.IGNORECASE)
    rows: dict[int, tuple[str, str]] = {}
    for number, line in enumerate(as_utf8(table_bytes(path), path).decode().split("\n"), 1):
        if not (line := line.strip(PADDING)) or line.startswith("# "):
            continue
        match = pattern.fullmatch(line)
        if match and (rows or not re.search("[,;|]", match[1])):
            rows[number] = match[1], match[2] or ""
        elif rows or _OTHER_FILE.match(line):
            raise DataError(f"{path}, line {number}: {line[:80]!r} is not a path that ends in {', '.join(endings)}.")
        else:
            words = re.split(r"[\s,;|]+", line.lower())
            is_header = not set(words).isdisjoint(_PATH_NAMES) and not set(words).isdisjoint(
                _LABEL_NAMES + _SPLIT_NAMES
            )
            if (
                (is_header and words[1:] != ["label"])
                or re.search(f"({ending})\\b", line, re.IGNORECASE)
                or number > 99
            ):
                return None
    if not rows:
        return None
    frame = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="line"), ["path", "label"])
    if all(split_named(rest.rpartition(" ")[2]) and " " in rest for rest in frame["label"]):
        frame[["label", "split"]] = frame["label"].str.rsplit(n=1, expand=True)
    if frame["label"].str.contains(" ").any() and frame["label"].str.fullmatch(r"[-+0-9.eE ]*").all():
        frame["label"] = frame["label"].str.split()
    if (frame["label"] == "").all():
        del frame["label"]
    elif "split" not in frame and _names_several_splits(frame["label"]):
        frame = frame.rename(columns={"label": "split"})
    return Table(frame, path)


def _usual_column(table: Table, names: tuple[str, ...], option: str) -> str | None:
    """The column called `names[0]`, or else the only one with another of the names."""
    if (column := table.find(names[0])) is not None:
        return column
    found = [column for name in names[1:] if (column := table.find(name)) is not None]
    if len(found) > 1:
        raise DataError(f"{table.path} has the columns {found}. Choose one with Manifest(..., {option}=...).")
    return found[0] if found else None


def _path_column(table: Table, chosen: str | None, endings: tuple[str, ...]) -> str:
    if chosen is not None:
        return table.require(chosen, "path_column")
    if (column := table.find("path")) is not None:
        return column
    found = [
        name for name in table.names if any(str(cell).lower().endswith(endings) for cell in table.frame[name][:20])
    ]
    column = found[0] if len(found) == 1 else _usual_column(table, _PATH_NAMES, "path_column")
    if column is None:
        raise DataError(
            f"{table.path} has no column called 'path'. Name the one that holds the files with "
            f"Manifest(..., path_column=...). Its columns: {table.names}."
        )
    return column


def _label_columns(table: Table, manifest: Manifest, taken: set[str]) -> list[str]:
    if manifest.label_columns is not None:
        return [table.require(name, "label_columns") for name in manifest.label_columns]
    if (column := _usual_column(table, _LABEL_NAMES, "label_columns")) is not None:
        return [column]
    rest = [name for name in table.names if name not in taken and name != "Unnamed: 0"]
    if len(rest) > 1 or (rest and table.has_header):
        raise DataError(
            f"{table.path} has no column called 'label'. Choose among {rest} with "
            "Manifest(..., label_columns=[...]), or pass label_columns=[] if the samples have no labels."
        )
    return rest


def _splits(table: Table, manifest: Manifest) -> tuple[np.ndarray | None, list[str]]:
    """Each row's position in `SPLITS`, if the table has splits, and the columns that say so."""
    chosen = None if manifest.split_column is None else table.require(manifest.split_column, "split_column")
    fold_column = table.find(*_FOLD_NAMES)
    if manifest.fold is not None:
        fold_column = chosen or fold_column or table.require("split", "or 'fold', for the option fold")
        chosen = None
    # Beside the folds, another column may set test rows aside.
    rest = table if manifest.fold is None else table.without(str(fold_column))
    column = chosen or _usual_column(rest, _SPLIT_NAMES, "split_column") or _unnamed_split_column(rest, manifest)
    splits = None if column is None else _named_splits(table, column)
    if manifest.fold is not None and fold_column is not None:
        splits = _fold_splits(table, fold_column, str(manifest.fold), splits)
    return splits, [name for name in (column, fold_column) if name is not None]


def _unnamed_split_column(table: Table, manifest: Manifest) -> str | None:
    """Overlooking it would mean training on the test set."""
    labels = {table.find(name) for name in manifest.label_columns or _LABEL_NAMES}
    could_be_label = table.has_header or len(table.names) <= 2
    for name in table.names:
        if name in labels or not all(map(split_named, table.frame[name][:20])):
            continue
        if not could_be_label or _names_several_splits(table.frame[name]):
            return name
    if (flag := table.find(*_FLAG_NAMES)) and flag not in labels and table.frame[flag].astype(str).nunique() > 1:
        message = (
            f"{table.path}: the column {flag!r} is ignored. If it marks the validation rows, pass "
            f"Manifest(..., split_column={flag!r}, fold=...) with their value."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)
    return None


def _names_several_splits(cells: pd.Series) -> bool:
    """One such word proves little: a column of vehicles may start with "train"."""
    return all(map(split_named, cells[:20])) and len(set(map(split_named, cells.astype(str).unique())) - {None}) > 1


def _named_splits(table: Table, column: str) -> np.ndarray:
    codes, names = pd.factorize(table.frame[column].astype(str))
    for code, name in enumerate(names):
        if not split_named(name):
            raise DataError(
                f"{table.locate(int(np.argmax(codes == code)))}, column {column!r}: {name!r} is none of "
                f"{', '.join(SPLITS)}. If the column holds folds, choose one with Manifest(..., fold=...)."
            )
    return np.array([SPLITS.index(split_named(name)) for name in names], np.int8)[codes]


def _fold_splits(table: Table, column: str, fold: str, splits: np.ndarray | None) -> np.ndarray:
    folds = table.frame[column].astype(str).str.replace(r"[.,]0+$", "", regex=True)
    train, val = SPLITS.index("train"), SPLITS.index("val")
    splits = np.full(len(table), train, np.int8) if splits is None else splits
    rotating = (splits == train) | (splits == val)
    if (empty := rotating & (folds == "").to_numpy()).any():
        raise DataError(f"{table.locate(int(empty.argmax()))}: the column {column!r} is empty.")
    if not (held := rotating & (folds.str.lower() == fold.lower()).to_numpy()).any():
        known = sorted(set(folds[rotating]))[:20]
        raise DataError(f"{table.path} has no fold {fold!r} in the column {column!r}. Its folds: {known}.")
    return np.where(held, val, np.where(rotating, train, splits)).astype(np.int8)


def _paths(table: Table, column: str) -> tuple[pd.Series, str]:
    """The paths, and the folder that was cut from their start if they were all absolute."""
    if (wrong := table[column].lists() | (table.frame[column] == "").to_numpy()).any():
        row = int(wrong.argmax())
        raise DataError(f"{table.locate(row)}: the column {column!r} holds no path: {table.frame.iloc[row].tolist()}.")
    paths = table.frame[column].str.replace("\\", "/", regex=False).str.removeprefix("./").str.removeprefix("file://")
    # Without its folder a name is the same wherever the dataset lies, and so are the fingerprint and `val_split`.
    shared = shared_folder([paths.min(), paths.max()])
    if is_url(shared) or os.path.isabs(shared):
        return paths.str.removeprefix(shared), shared
    if (urls := paths.str.contains("://", regex=False).to_numpy()).any():
        row = int(urls.argmax())
        raise DataError(f"{table.locate(row)}: {paths.iloc[row]} is on another kind of storage than other rows.")
    return paths, ""


def _warn_of_conflicts(table: Table, paths: pd.Series, hashes: np.ndarray, classes: np.ndarray) -> None:
    """A row per label is a common way to write several labels, and it would train each against the others."""
    suspects = np.flatnonzero(pd.Series(hashes).duplicated(keep=False).to_numpy() & (classes != UNLABELLED))
    rows = pd.DataFrame({"path": paths.iloc[suspects].to_numpy(), "class": classes[suspects]}, suspects)
    if len(again := rows.index[rows["path"].duplicated() & ~rows.duplicated()]):
        message = (
            f"{table.locate(again[0])}: {paths.iloc[again[0]]} is listed before with another label. Each row is a "
            "sample; several labels go into one cell, with Manifest(..., label_separator=...)."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)


def _string_table(paths: pd.Series) -> StringTable:
    array = pa.array(paths, pa.large_string())
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    offsets = np.frombuffer(array.buffers()[1], np.int64)[array.offset :][: len(array) + 1]
    return StringTable(np.frombuffer(array.buffers()[2], np.uint8), offsets).between(0, len(array))
