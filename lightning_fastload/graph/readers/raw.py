"""What every reader returns: the graph's structure, and its tables still under their own names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import DataError
from lightning_fastload.graph.structure.content import EdgeType
from lightning_fastload.graph.tensors import BFLOAT16, as_array
from lightning_fastload.tables.class_names import TargetRules
from lightning_fastload.tables.dates import parse_dates, seconds_of
from lightning_fastload.tables.labels import Labels


class Columns:
    """Named tables with one row per node or edge. Each is converted only when it is asked for.

    Args:
        tables: Arrays, tensors, or functions that load one.
        from_file: Whether types came from a file, where whole numbers may have been written as floats or the reverse.
    """

    def __init__(self, tables: Mapping[str, Any], *, from_file: bool = False) -> None:
        self.tables = tables
        self.from_file = from_file

    def names(self) -> list[str]:
        return list(self.tables)

    def find(self, *names: str) -> str | None:
        return next((name for name in names if name in self.tables), None)

    def values(self, name: str) -> np.ndarray:
        """The table as numbers if it holds those, and otherwise as text."""
        table = self.tables[name]
        try:
            array = as_array(table() if callable(table) else table)
        except (TypeError, ValueError) as error:
            if isinstance(error, DataError):
                raise
            raise DataError(f"{self.describe(name)} is not an array with rows of one length: {error}") from error
        if array.ndim == 0:
            raise DataError(f"{self.describe(name)} is not an array with one row per node or edge.")
        return array

    def numbers(self, name: str, *, vectors: bool = False) -> np.ndarray:
        """`vectors` says that a text such as "1,5" is more likely two numbers than one."""
        array = self.values(name)
        if array.dtype.kind not in "biuf" and array.dtype != BFLOAT16:
            raise DataError(f"{self.describe(name)} must hold numbers, not {array.dtype}.")
        return array

    def labels(self, name: str, rules: TargetRules) -> Labels | np.ndarray:
        """`Labels` if they had to be parsed from text, and otherwise the array."""
        return self.values(name)

    def times(self, name: str) -> tuple[np.ndarray, bool]:
        """One number per row, and whether they were dates, which are then seconds since 1970."""
        array, where = self.values(name), partial(self.locate, name)
        if array.size != len(array) or array.dtype.kind not in "iufMOUST":
            raise DataError(f"{self.describe(name)} must hold one number or date per row to serve as a time.")
        array = array.reshape(len(array))
        if array.dtype.kind == "M":
            return seconds_of(array, where), True
        if array.dtype.kind in "iuf":
            return array, False
        cells = pd.Series(array, dtype=object)
        if pd.api.types.infer_dtype(cells) in ("integer", "floating", "mixed-integer-float"):
            return pd.to_numeric(cells).to_numpy(), False
        return parse_dates(cells, where), True

    def describe(self, name: str) -> str:
        return f"The table {name!r}"

    def locate(self, name: str, row: int) -> str:
        return f"Row {row} of {name!r}"


@dataclass(eq=False)
class RawNodes:
    count: int
    columns: Columns
    ids: pd.Index | None = None


@dataclass(eq=False)
class RawEdges:
    src: np.ndarray
    """Row numbers, not yet known to be in range."""
    dst: np.ndarray
    columns: Columns
    hint: str = ""
    """Added to the message about an end that is out of range."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """All of a PyG store, where links to score may lie."""


@dataclass(eq=False)
class RawGraph:
    nodes: dict[str, RawNodes]
    edges: dict[EdgeType, RawEdges]
    node_split: Mapping[str, Any] = field(default_factory=dict)
    """In the form of the `split` option. Masks and a split column among the tables are found without it."""
    node_split_name: str | None = None
    """What the `split` option may call it."""
    undirected: bool = False
    column_options: tuple[str, ...] = ()
    """Which of the options that name a table's columns the reader has followed."""
    link_split: Callable[[], Mapping[str, Any]] | None = None
    """OGB's `get_edge_split`."""
    ids_from_edges: bool = False
    """Only the edges tell the nodes, so a number that none of them names is no node."""

    @property
    def counts(self) -> dict[str, int]:
        return {kind: nodes.count for kind, nodes in self.nodes.items()}
