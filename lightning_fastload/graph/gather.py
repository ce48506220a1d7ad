"""Copying rows of a table, which is most of the time that a batch takes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_fastload.graph.jit import LOOKAHEAD, copy_bytes, finish_streaming, kernel, prefetch, stream_16_bytes

Allocate = Callable[[tuple[int, ...], Any], np.ndarray]
"""Makes an uninitialised array from a shape and a dtype, like `numpy.empty`."""

# A smaller result may still be in the cache when the model reads it.
_SMALLEST_STREAMED_BYTES = 8 << 20
_CACHE_LINE = 64
_MOST_PREFETCHED_BYTES = 1024


def gather_rows(table: np.ndarray, rows: np.ndarray, allocate: Allocate = np.empty) -> np.ndarray:
    """`table[rows]` for a C-contiguous table of any type, without the GIL."""
    result = allocate((len(rows), *table.shape[1:]), table.dtype)
    row_bytes = math.prod(table.shape[1:]) * table.itemsize
    streamed = result.nbytes >= _SMALLEST_STREAMED_BYTES and row_bytes % 16 == 0 and result.ctypes.data % 16 == 0
    rows = np.require(rows, np.int64, "CWE")
    if not table.flags.c_contiguous:
        raise ValueError("The table must be C-contiguous.")
    if not _copy_rows(table.ctypes.data, len(table), row_bytes, rows, result.ctypes.data, streamed):
        raise IndexError(f"A row is outside the table of {len(table)} rows.")
    return result


@kernel
def _copy_rows(table: int, length: int, row_bytes: int, rows: np.ndarray, target: int, streamed: bool) -> bool:
    prefetched = min(row_bytes, _MOST_PREFETCHED_BYTES)
    for number in range(len(rows)):
        if number + LOOKAHEAD < len(rows):
            coming = table + rows[number + LOOKAHEAD] * row_bytes
            for line in range(coming & -_CACHE_LINE, coming + prefetched, _CACHE_LINE):
                prefetch(line)
        if not 0 <= rows[number] < length:
            return False
        source = table + rows[number] * row_bytes
        if streamed:
            for offset in range(0, row_bytes, 16):
                stream_16_bytes(target + offset, source + offset)
        else:
            copy_bytes(target, source, row_bytes)
        target += row_bytes
    finish_streaming()
    return True
