"""The times of a graph's nodes and edges."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.log import log
from lightning_fastload.graph.readers.columns import checked_rows, require
from lightning_fastload.graph.readers.raw import Columns, RawGraph
from lightning_fastload.graph.tensors import as_table
from lightning_fastload.tables.dates import parse_dates


@dataclass(eq=False)
class Times:
    """By node type or edge type, for those that have any."""

    tables: dict[Any, np.ndarray] = field(default_factory=dict)
    names: dict[Any, str] = field(default_factory=dict)
    """What the user calls each."""
    dated: bool = False
    _first: str | None = None

    def read(self, columns: Columns, names: Sequence[str], count: int, what: str) -> np.ndarray | None:
        """The first of `names` that there is, as int64 or float64. All that are read must be dates, or none."""
        if (found := _find(columns, names, what)) is None:
            return None
        table, dated = columns.times(found[1])
        checked_rows(columns, found[1], table, count, what)
        if table.dtype.kind == "f":
            require(np.isfinite(table), columns, found[1], "the time is missing or not finite")
        if self._first is None and count:
            self._first, self.dated = columns.describe(found[1]), dated
        if count and dated != self.dated:
            pair = [columns.describe(found[1]), self._first][:: 1 if dated else -1]
            raise DataError(
                f"{pair[0]} holds dates, and cannot be compared with numbers: {pair[1]}. Use one of the two."
            )
        return as_table(np.asarray(table, np.float64 if table.dtype.kind == "f" else np.int64))

    def after_all(self, count: int) -> np.ndarray:
        """For seeds to predict that have no time: they see all of the graph."""
        return np.full(count, max((table.max() for table in self.tables.values() if len(table)), default=0) + 1)


def read_times(raw: RawGraph, names: Sequence[str]) -> Times:
    times = Times()
    parts: list[tuple[Any, Columns, int, str]] = [
        *((kind, each.columns, each.count, "node") for kind, each in raw.nodes.items()),
        *((kind, each.columns, len(each.src), "edge") for kind, each in raw.edges.items()),
    ]
    for kind, columns, count, what in parts:
        own = [name for name in names if not _belongs_to_the_other(raw, name, what)]
        if (table := times.read(columns, own, count, what)) is not None:
            times.tables[kind], times.names[kind] = table, next(name for name in own if _find(columns, [name], what))
    for name in names:
        if not any(_find(columns, [name], what) for _, columns, _, what in parts):
            found = ", ".join(dict.fromkeys(each for _, columns, _, _ in parts for each in columns.names())) or "none"
            raise DataError(f"The graph has no node or edge data for time_attr={name!r}. It has: {found:.400}.")
    if any(table.dtype.kind == "f" for table in times.tables.values()):
        times.tables = {kind: table.astype(np.float64, copy=False) for kind, table in times.tables.items()}
    if names:
        _check_timeless(raw, times)
    return times


def as_time(value: Any, dated: bool, subject: str) -> Any:
    """A user's number or date, comparable with the graph's times."""
    if isinstance(value, str | date | np.datetime64) and dated:
        return parse_dates(pd.Series([str(value)]), lambda _: subject)[0]
    if isinstance(value, Real) and not dated and value == value:
        return value
    wanted = 'dates, so write it like "2024-01-31"' if dated else "numbers"
    raise ConfigError(f"{subject} is {value!r:.80}, but the graph's times are {wanted}.")


def _find(columns: Columns, names: Sequence[str], what: str) -> tuple[str, str] | None:
    """The name and its column. OGB says `year` in some places where it says `edge_year` or `node_year` in others."""
    for name in names:
        if column := columns.find(name, name.removeprefix(f"{what}_"), f"{what}_{name}"):
            return name, column
    return None


def _belongs_to_the_other(raw: RawGraph, name: str, what: str) -> bool:
    """In a PyG `Data` with as many edges as nodes, the name decides, as it does in PyG."""
    of_nodes = next(iter(raw.nodes.values())).columns.tables.get(name)
    of_edges = next(iter(raw.edges.values())).columns.tables.get(name)
    return of_nodes is not None and of_nodes is of_edges and ("edge" in name) != (what == "edge")


def _check_timeless(raw: RawGraph, times: Times) -> None:
    for kind, edges in raw.edges.items():
        if kind in times.tables:
            continue
        for other, timed in raw.edges.items():
            may_mirror = other in times.tables and other[::-2] == kind[::2] and len(timed.src) == len(edges.src) > 0
            if may_mirror and all(
                np.array_equal(np.sort(a), np.sort(b)) for a, b in ((timed.src, edges.dst), (timed.dst, edges.src))
            ):
                raise DataError(
                    f"The edge type {kind} has no time, and is the reverse of {other}, whose future it would give "
                    f"away. Give it {times.names[other]!r} too."
                )
        if kind[0] not in times.tables:
            log.info("Neither the edge type %s nor its sources have a time, so its edges count as always there.", kind)
