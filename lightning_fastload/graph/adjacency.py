"""The sampling format: each node's incoming edges, side by side."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lightning_fastload.graph.intrinsics import LOOKAHEAD, prefetch
from lightning_fastload.runtime.jit import kernel

_MOST_THREADS = 16
_SMALLEST_SHARE = 1 << 20
_ALL = np.empty(0, bool)


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Compressed sparse columns. An edge's *position* is its index in `sources`."""

    starts: np.ndarray
    """The edges into node `v` have positions `starts[v]` to `starts[v + 1]`."""
    sources: np.ndarray
    data: dict[str, np.ndarray]
    """Tables with one row per position."""


class EdgeRun(NamedTuple):
    """Edges on their way into an adjacency."""

    src: np.ndarray
    dst: np.ndarray
    kept: np.ndarray | None = None
    """A mask of the edges that count."""
    first_id: int | None = 0
    """None gives every edge the id -1."""

    def shares(self, count: int) -> list["EdgeRun"]:
        kept = _ALL if self.kept is None else self.kept
        return [
            EdgeRun(
                *(readable(array[start:stop]) for array in (self.src, self.dst, kept)),
                first_id=-1 if self.first_id is None else self.first_id + start,
            )
            for start, stop in pairwise(len(self.dst) * share // count for share in range(count + 1))
        ]


def readable(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that one compiled kernel serves both arrays in memory and mapped files."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def index_type(count: int) -> type[np.signedinteger]:
    return np.int32 if count < 2**31 else np.int64


def sort_edges(
    given: EdgeRun,
    added: list[EdgeRun],
    num_dst: int,
    *,
    source_type: type[np.signedinteger],
    with_ids: bool,
    threads: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Starts, sources and edge ids, by a counting sort. It is stable, so `threads` does not change the result.

    An edge of `added` is left out if the graph has it already. That needs sources and targets of one node type.
    """

    def divide(run: EdgeRun) -> list[EdgeRun]:
        # Each share has a counter per node; together those stay small beside the result.
        worthwhile = len(run.dst) // max(_SMALLEST_SHARE, 8 * num_dst)
        return run.shares(max(1, min(threads, _MOST_THREADS, worthwhile)))

    shares = divide(given) + [share for run in added for share in divide(run)]
    position_type = index_type(sum(len(share.dst) for share in shares))
    cursors = np.zeros((len(shares), num_dst), position_type)
    starts = np.zeros(num_dst + 1, np.int64)
    with ThreadPoolExecutor(max(1, threads)) as pool:
        list(pool.map(lambda share, counts: _count(share.dst, share.kept, counts), shares, cursors))
        np.cumsum(cursors.sum(axis=0), out=starts[1:])
        ends = starts[1:].astype(position_type)
        for counts in cursors[::-1]:
            ends -= counts
            counts[:] = ends
        sources, ids = np.empty(starts[-1], source_type), np.empty(starts[-1] if with_ids else 0, position_type)
        list(pool.map(lambda share, cursor: _scatter(*share, cursor, sources, ids), shares, cursors))
    if added:
        given_ends = cursors[len(divide(given)) - 1]
        count = _drop_repeats(starts, given_ends, sources, ids, np.full(num_dst, -1, source_type))
        sources.resize(count, refcheck=False)
        ids.resize(min(count, len(ids)), refcheck=False)
    return starts, sources, ids


@kernel
def _count(dst: np.ndarray, kept: np.ndarray, counts: np.ndarray) -> None:
    base = np.int64(counts.ctypes.data)
    for edge in range(len(dst)):
        if edge + 2 * LOOKAHEAD < len(dst):
            prefetch(base + dst[edge + 2 * LOOKAHEAD] * counts.itemsize)
        if len(kept) == 0 or kept[edge]:
            counts[dst[edge]] += 1


@kernel
def _scatter(
    src: np.ndarray,
    dst: np.ndarray,
    kept: np.ndarray,
    first_id: int,
    cursors: np.ndarray,
    sources: np.ndarray,
    ids: np.ndarray,
) -> None:
    cursors_base, sources_base = np.int64(cursors.ctypes.data), np.int64(sources.ctypes.data)
    ids_base = np.int64(ids.ctypes.data)
    for edge in range(len(dst)):
        if edge + 2 * LOOKAHEAD < len(dst):
            prefetch(cursors_base + dst[edge + 2 * LOOKAHEAD] * cursors.itemsize)
            coming = cursors[dst[edge + LOOKAHEAD]]
            prefetch(sources_base + coming * sources.itemsize)
            if len(ids):
                prefetch(ids_base + coming * ids.itemsize)
        if len(kept) == 0 or kept[edge]:
            position = cursors[dst[edge]]
            cursors[dst[edge]] = position + 1
            sources[position] = src[edge]
            if len(ids):
                ids[position] = first_id + edge if first_id >= 0 else -1


@kernel
def _drop_repeats(
    starts: np.ndarray, given_ends: np.ndarray, sources: np.ndarray, ids: np.ndarray, seen: np.ndarray
) -> int:
    count = start = 0
    for node in range(len(starts) - 1):
        for position in range(start, starts[node + 1]):
            source = sources[position]
            if position < given_ends[node] or seen[source] != node:
                seen[source] = node
                sources[count] = source
                if len(ids):
                    ids[count] = ids[position]
                count += 1
        start, starts[node + 1] = starts[node + 1], count
    return count
