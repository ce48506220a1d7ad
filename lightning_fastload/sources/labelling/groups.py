"""Samples that belong on one side of `val_split`, such as the frames of a video."""

import os
import re
import warnings
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import shared_folder
from lightning_fastload.sources.strings import StringTable

BY_FOLDER = "folder"
GROUP_COLUMN = re.compile(r"(?i)(patient|subject|lesion|study|video|clip|sequence|group|person|slide)[ _-]?(id)?")

_AT_ONCE = 1 << 16
_LOOKED_AT = 2000
_FEWEST_FRAMES = 3
_NUMBERED = re.compile(r"(?i)(.*[^/][-_](?=frame)|.*/)[^/]*[0-9]\.\w+")


def group_hashes(part: Part, by: str) -> NDArray[np.uint32]:
    """One number per sample, which like `Part.hashes` is the same wherever the dataset lies."""
    chunks = [range(start, min(start + _AT_ONCE, len(part))) for start in range(0, len(part), _AT_ONCE)]
    if by != BY_FOLDER:
        return np.concatenate([_of_column(part, by, chunk) for chunk in chunks])
    folders: dict[str, int] = {}
    paths = map(part.files.path, range(len(part)))
    codes = np.fromiter((folders.setdefault(os.path.dirname(path) + "/", len(folders)) for path in paths), np.int32)
    shared = len(shared_folder(folders))
    return StringTable.of(folder[shared:] for folder in folders).hashes()[codes]


def _of_column(part: Part, name: str, rows: range) -> NDArray[np.uint32]:
    values = part.fields[name].take(rows)
    for row, value in zip(rows, values, strict=True):
        if value is None or value == "":
            raise DataError(f"{part.where(row)} has no {name!r}, which val_groups needs.")
    return StringTable.of(str(value).strip() for value in values).hashes()


def warn_of_split_groups(part: Part, targets: np.ndarray, held: NDArray[np.bool_]) -> None:
    """Near copies of training samples make validation look better than it is."""
    if column := next(filter(GROUP_COLUMN.fullmatch, part.unused_columns), None):
        message = (
            f"val_split ignores the column {column!r} of {part.where(0)} and on, so one {column} may be on both sides. "
            f"Pass val_groups={column!r} to keep each together."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)
        return
    rows = np.union1d(np.arange(min(len(part), _LOOKED_AT)), np.linspace(0, len(part) - 1, _LOOKED_AT, dtype=np.int64))
    series: dict[str, list[int]] = defaultdict(list)
    for row in rows.tolist():
        if match := _NUMBERED.fullmatch(part.files.path(row)):
            series[match[1]].append(row)
    by_class: dict[bytes, list[str]] = defaultdict(list)
    for name, frames in series.items():
        is_shard = name.lower().endswith((".tar/", ".parquet/", ".arrow/"))
        if len(frames) >= _FEWEST_FRAMES and not is_shard and (targets[frames] == targets[frames[0]]).all():
            by_class[targets[frames[0]].tobytes()].append(name)
    for name in (name for names in by_class.values() if len(names) > 1 for name in names):
        if 0 < held[series[name]].sum() < len(series[name]):
            remedy = f'val_groups="{BY_FOLDER}"' if name.endswith("/") else "a manifest, and val_groups with its column"
            message = (
                f"val_split puts the numbered files {name}* on both sides. If they are frames of one video or pictures "
                f"of one subject, pass {remedy}."
            )
            warnings.warn(message, FastloadWarning, stacklevel=2)
            return
