"""From the user's node ids, which may be any integers or strings, to row numbers."""

from typing import Any

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import DataError
from lightning_fastload.graph.tensors import as_array, as_table
from lightning_fastload.tables.labels import look_of
from lightning_fastload.tables.numbers import Where


def as_ids(values: Any, name: str) -> np.ndarray:
    """A flat array of integers or of text."""
    array = as_array(list(values) if isinstance(values, set | frozenset) else values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise DataError(f"{name} must be a flat list of ids, but its shape is {array.shape}.")
    if array.dtype.kind in "OUST":
        if (missing := pd.isna(array)).any():
            raise DataError(f"{name}[{missing.argmax()}] is missing.")
        if pd.api.types.infer_dtype(array) == "integer" and all(abs(each) < 2**63 for each in array):
            return array.astype(np.int64)
        return pd.Series(array).astype(str).to_numpy(object)
    if array.dtype.kind == "f":
        if not (whole := (array == np.floor(array)) & (abs(array) <= 2**53)).all():
            raise DataError(f"{name}[{whole.argmin()}] is {array[whole.argmin()]}, which is not an id.")
    elif array.dtype.kind not in "iu":
        raise DataError(f"{name} must hold integers or strings, not {array.dtype}.")
    if array.dtype == np.uint64 and array.max(initial=0) >= 2**63:
        return array.astype(str).astype(object)
    return array if array.dtype in (np.int32, np.int64) else as_table(array.astype(np.int64))


def index_of(ids: np.ndarray, where: Where) -> pd.Index | None:
    """What looks ids up, or None if they are the row numbers."""
    if ids.dtype != object and np.array_equal(ids, np.arange(len(ids))):
        return None
    index = pd.Index(ids)
    if not index.is_unique:
        again = int(index.duplicated().argmax())
        raise DataError(f"{where(again)}: the node id {_shown(ids[again])} occurs twice.")
    return index


def ids_in(*ends: np.ndarray) -> np.ndarray:
    """The sorted ids that edges mention."""
    if any(each.dtype == object for each in ends):
        ends = tuple(each if each.dtype == object else each.astype(str).astype(object) for each in ends)
    return np.sort(pd.unique(np.concatenate([pd.unique(each) for each in ends])))


def rows_of(values: np.ndarray, count: int, index: pd.Index | None, where: Where) -> np.ndarray:
    """The row of each id in `values`, among `count` nodes."""
    wanted = values
    if index is not None and index.dtype.kind not in "iu":
        wanted = values if values.dtype == object else values.astype(str)
    elif values.dtype == object:
        numeric = pd.Series(values, dtype=object).str.fullmatch(r"-?[0-9]{1,18}").to_numpy(bool)
        if not numeric.all():
            first = int(numeric.argmin())
            raise DataError(f"{where(first)}: there is no node {values[first]!r}. The graph's node ids are integers.")
        wanted = values.astype(np.int64)
    if index is None:
        check_range(wanted, count, where)
        return wanted
    rows = index.get_indexer(wanted)
    if (rows < 0).any() and index.dtype.kind not in "iu" and (looks := index.map(look_of)).is_unique:
        codes, spellings = pd.factorize(wanted[rows < 0])
        rows[rows < 0] = looks.get_indexer(list(map(look_of, spellings)))[codes]
    if (rows < 0).any():
        first, unknown = int(rows.argmin()), int((rows < 0).sum())
        others = f" ({unknown - 1:,} more are unknown too)" if unknown > 1 else ""
        examples = ", ".join(map(_shown, index[:3]))
        raise DataError(f"{where(first)}: there is no node {_shown(values[first])}{others}. Ids look like {examples}.")
    return rows


def check_range(rows: np.ndarray, count: int, where: Where, what: str = "node") -> None:
    # As unsigned numbers the negative ones are the largest, so one pass finds both kinds.
    unsigned = rows.view(f"u{rows.itemsize}")
    if len(rows) and unsigned.max() >= count:
        first = int((unsigned >= count).argmax())
        raise DataError(
            f"{where(first)}: the {what} id {rows[first]} is out of range. The graph has {count:,} {what}s, "
            f"numbered 0 to {count - 1}."
        )


def _shown(node_id: Any) -> str:
    return repr(node_id) if isinstance(node_id, str) else str(node_id)
