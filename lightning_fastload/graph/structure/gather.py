"""Copying rows of a table, which is most of the time that a batch takes."""

import math

import numpy as np

from lightning_fastload.core.jit import kernel
from lightning_fastload.graph.structure.intrinsics import (
    CACHE_LINE,
    LOOKAHEAD,
    copy_bytes,
    fence,
    prefetch,
    stream_line,
)
from lightning_fastload.runtime.job import Allocate

_MOST_PREFETCHED_BYTES = 1024
_SMALLEST_STREAMED_BYTES = 16 << 20  # A result this large would not stay in the cache anyway.


def gather_rows(table: np.ndarray, rows: np.ndarray, allocate: Allocate = np.empty) -> np.ndarray:
    """`table[rows]` for a C-contiguous table of any type, without the GIL."""
    result = allocate((len(rows), *table.shape[1:]), table.dtype)
    row_bytes = math.prod(table.shape[1:]) * table.itemsize
    rows = np.require(rows, np.int64, ["C", "W", "E"])
    if not table.flags.c_contiguous:
        raise ValueError("The table must be C-contiguous.")
    aligned = result.ctypes.data % CACHE_LINE == 0
    streamed = aligned and row_bytes >= CACHE_LINE and result.nbytes >= _SMALLEST_STREAMED_BYTES
    common = table.ctypes.data, len(table), row_bytes, rows, result.ctypes.data
    if row_bytes == 8:
        inside = _copy_words(*common)
    else:
        inside = _copy_rows(*common, streamed, np.empty(2 * CACHE_LINE, np.uint8))
    if not inside:
        raise IndexError(f"A row is outside the table of {len(table)} rows.")
    return result


@kernel
def _copy_words(table: int, length: int, row_bytes: int, rows: np.ndarray, target: int) -> bool:
    """For labels and times, where a call to copy each would take longer than fetching it."""
    for number in range(len(rows)):
        prefetch(table + rows[min(number + 4 * LOOKAHEAD, len(rows) - 1)] * 8)
        if not 0 <= rows[number] < length:
            return False
        copy_bytes(target + number * 8, table + rows[number] * 8, 8)
    return True


@kernel
def _copy_rows(
    table: int, length: int, row_bytes: int, rows: np.ndarray, target: int, streamed: bool, pending: np.ndarray
) -> bool:
    """Streaming writes whole cache lines, so the end of a row waits in `pending` for the start of the next."""
    prefetched, line, filled = min(row_bytes, _MOST_PREFETCHED_BYTES), np.int64(pending.ctypes.data), 0
    for number in range(len(rows)):
        if number + LOOKAHEAD < len(rows):
            coming = table + rows[number + LOOKAHEAD] * row_bytes
            for address in range(coming & -CACHE_LINE, coming + prefetched, CACHE_LINE):
                prefetch(address)
        if not 0 <= rows[number] < length:
            return False
        source = table + rows[number] * row_bytes
        end = source + row_bytes
        if not streamed:
            copy_bytes(target + number * row_bytes, source, row_bytes)
            continue
        if filled:
            copy_bytes(line + filled, source, CACHE_LINE)
            stream_line(target, line)
            target, source = target + CACHE_LINE, source + CACHE_LINE - filled
        while source + CACHE_LINE <= end:
            stream_line(target, source)
            target, source = target + CACHE_LINE, source + CACHE_LINE
        filled = end - source
        copy_bytes(line, source, filled)
    copy_bytes(target, line, filled)
    fence()
    return True
