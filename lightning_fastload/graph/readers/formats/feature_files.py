"""Features and labels in files of their own, beside a table of nodes."""

import json
from itertools import chain
from pathlib import Path

import numpy as np

from lightning_fastload.core.errors import DataError
from lightning_fastload.graph.readers.ids import as_ids, rows_of
from lightning_fastload.graph.readers.raw import RawNodes

LARGEST_JSON_BYTES = 256 << 20
"""Parsing takes up to about ten times as much memory."""
_LARGEST_MULTI_HOT_BYTES = 16 << 30


def load_array(path: Path) -> np.ndarray:
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False).view()
    except (OSError, ValueError, EOFError, AttributeError) as error:
        raise DataError(
            f"{path} is not a complete NumPy array of numbers. Pickled data is never loaded, since it can run code."
        ) from error


def read_feature_lists(path: Path, nodes: RawNodes) -> np.ndarray:
    """A JSON object with a list per node id: its features if all are equally long, else those that it has."""
    if (size := path.stat().st_size) > LARGEST_JSON_BYTES:
        raise DataError(
            f"{path} has {size / 2**20:,.0f} MiB, and at most {LARGEST_JSON_BYTES >> 20} MiB of JSON are read. Save "
            "the features as features.npy, which may have any size."
        )
    try:
        lists = json.loads(path.read_bytes())
        lengths = np.array([len(each) for each in lists.values()])
        values = np.fromiter(chain.from_iterable(lists.values()), np.float64, int(lengths.sum()))
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise DataError(f"{path} must be a JSON object with a list of numbers per node id: {error}") from error
    rows = rows_of(as_ids(list(lists), str(path)), nodes.count, nodes.ids, lambda _: str(path))
    if len(np.unique(rows)) != nodes.count:
        raise DataError(f"{path} has features for {len(np.unique(rows)):,} of the graph's {nodes.count:,} nodes.")
    if (lengths == lengths[0]).all():
        return values.reshape(len(rows), -1).astype(np.float32)[np.argsort(rows)]
    if ((values < 0) | (values % 1 != 0)).any() or nodes.count * values.max() > _LARGEST_MULTI_HOT_BYTES:
        raise DataError(
            f"The lists in {path} differ in length, so they must number the features that each node has, from 0 and "
            f"for a table of at most {_LARGEST_MULTI_HOT_BYTES >> 30} GiB. They hold {values.min()} to {values.max()}."
        )
    table = np.zeros((nodes.count, int(values.max()) + 1), np.uint8)
    table[np.repeat(rows, lengths), values.astype(np.int64)] = 1
    return table
