"""The rows of a table of videos, which may each be a segment: from a start to an end in seconds."""

import copy
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.sources.videos import ListedVideos, wants_videos

_TIME_COLUMN = re.compile(r"(?i)(.*[\W_])?(t|time)?(start|begin|end|stop|onset|offset)(time|sec\w*)?([\W_].*)?")
_CLOCK = re.compile(r"(?:([0-9]{1,4}) days? )?(?:([0-9]{1,4}):)?([0-9]{1,6}):([0-5]?[0-9](?:[.,][0-9]+)?)")
_CLOCK_UNITS_S = (86400, 3600, 60, 1)


def read_with_rows(read: Callable[[Source], Mapping[str, Part]], source: Source) -> Mapping[str, Part]:
    """What a format reads, with `ListedVideos` for the files where they are videos from a table."""
    manifest = source.given if isinstance(source.given, Manifest) else source.options
    start, end = manifest.start_column, manifest.end_column
    columns = [name for name in (start, end) if name is not None]
    if not wants_videos(source.suffixes):
        if columns:
            raise ConfigError("start_column and end_column choose a segment of a video, and need VideoDataModule.")
        return read(source)
    wider = copy.copy(source)
    wider.fields = tuple(dict.fromkeys([*source.fields, *columns]))
    parts = read(wider)
    if not columns:
        _mention_times(parts)
    return {split: _listed(part, start, end) for split, part in parts.items()}


def _mention_times(parts: Mapping[str, Part]) -> None:
    for part in list(parts.values())[:1]:
        if unused := list(filter(_TIME_COLUMN.fullmatch, part.unused_columns)):
            message = (
                f"{part.where(0)} and on: the columns {unused} are not used, so clips come from the whole videos. If "
                "they give each row's segment in seconds, pass Manifest(..., start_column=..., end_column=...)."
            )
            warnings.warn(message, FastloadWarning, stacklevel=2)


def _listed(part: Part, start: str | None, end: str | None) -> Part:
    listed = ListedVideos(part.files, np.arange(len(part)), part.table, part.lines)
    if start is None and end is None:
        return part if part.lines is None else replace(part, files=listed)
    times = np.column_stack([_seconds(part, start, 0), _seconds(part, end, np.inf)])
    # The segments of one file are different samples, for `val_split` and for a checkpoint.
    hashes = StringTable.of(map(repr, zip(part.hashes.tolist(), times.tolist(), strict=True))).hashes()
    return replace(part, files=replace(listed, times=times), hashes=hashes)


def _seconds(part: Part, column: str | None, if_empty: float) -> NDArray[np.float64]:
    """From numbers, or from times such as 1:02:03.5."""
    import pandas as pd  # It is slow to import.

    from lightning_fastload.tables.numbers import parse_numbers

    if column is None:
        return np.full(len(part), if_empty, np.float64)
    if column not in part.fields:
        raise DataError(f"{part.where(0)} has no column {column!r} for start_column or end_column.")
    cells = ["" if cell is None else str(cell).strip() for cell in part.fields[column].take(range(len(part)))]
    clocks = {row: clock for row, cell in enumerate(cells) if ":" in cell and (clock := _CLOCK.fullmatch(cell))}
    numbers = pd.Series(["" if row in clocks else cell for row, cell in enumerate(cells)], dtype=object)
    seconds = parse_numbers(numbers, lambda row: f"{part.where(row)}, column {column!r}").astype(np.float64)
    for row, clock in clocks.items():
        seconds[row] = np.dot([float(each.replace(",", ".")) for each in clock.groups("0")], _CLOCK_UNITS_S)
    return np.where(np.isnan(seconds), if_empty, seconds)
