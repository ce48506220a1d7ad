"""Copying rows of a table, which is most of the time that a batch takes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_fastload.graph.intrinsics import LOOKAHEAD, copy_bytes, prefetch
from lightning_fastload.runtime.jit import kernel

Allocate = Callable[[tuple[int, ...], Any], np.ndarray]
"""Makes an uninitialised array from a shape and a dtype, like `numpy.empty`."""

_CACHE_LINE = 64
_MOST_PREFETCHED_BYTES = 1024


def gather_rows(table: np.ndarray, rows: np.ndarray, allocate: Allocate = np.empty) -> np.ndarray:
    """`table[rows]` for a C-contiguous table of any type, without the GIL."""
    result = allocate((len(rows), *table.shape[1:]), table.dtype)
    row_bytes = math.prod(table.shape[1:]) * table.itemsize
    rows = np.require(rows, np.int64, "CWE")
    if not table.flags.c_contiguous:
        raise ValueError("The table must be C-contiguous.")
    if not _copy_rows(table.ctypes.data, len(table), row_bytes, rows, result.ctypes.data):
        raise IndexError(f"A row is outside the table of {len(table)} rows.")
    return result


@kernel
def _copy_rows(table: int, length: int, row_bytes: int, rows: np.ndarray, target: int) -> bool:
    prefetched = min(row_bytes, _MOST_PREFETCHED_BYTES)
    for number in range(len(rows)):
        if number + LOOKAHEAD < len(rows):
            coming = table + rows[number + LOOKAHEAD] * row_bytes
            for line in range(coming & -_CACHE_LINE, coming + prefetched, _CACHE_LINE):
                prefetch(line)
        if not 0 <= rows[number] < length:
            return False
        copy_bytes(target + number * row_bytes, table + rows[number] * row_bytes, row_bytes)
    return True
