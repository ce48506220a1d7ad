"""The sampling format: each node's incoming edges, side by side."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lightning_fastload.core.jit import kernel
from lightning_fastload.graph.structure.intrinsics import CACHE_LINE, prefetch

_MOST_THREADS = 16
_SMALLEST_SHARE = 1 << 20
_BUCKET_BITS = 11
_ALL = np.empty(0, bool)


@dataclass(frozen=True, eq=False)
class Adjacency:
    """Compressed sparse columns. An edge's *position* is its index in `sources`."""

    starts: np.ndarray
    """The edges into node `v` have positions `starts[v]` to `starts[v + 1]`."""
    sources: np.ndarray
    data: dict[str, np.ndarray]
    """Tables with one row per position."""
    times: np.ndarray | None = None
    """Per position, when both the edge and its source are there. A node's edges are then in that order."""


class EdgeRun(NamedTuple):
    """Edges on their way into an adjacency."""

    src: np.ndarray
    dst: np.ndarray
    kept: np.ndarray | None = None
    """A mask of the edges that count."""
    first_id: int | None = 0
    """None gives every edge the id -1."""

    def shares(self, count: int) -> list["EdgeRun"]:
        src, dst, kept = map(readable, (self.src, self.dst, _ALL if self.kept is None else self.kept))
        first_id = self.first_id
        return [
            EdgeRun(src[start:stop], dst[start:stop], kept[start:stop], -1 if first_id is None else first_id + start)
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
    num_src: int,
    num_dst: int,
    *,
    source_type: type[np.signedinteger],
    with_ids: bool,
    threads: int,
    also: Sequence[EdgeRun] = (),
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Starts, sources and edge ids, by a counting sort. It is stable, so `threads` does not change the result.

    Edges are first dealt into a few thousand buckets of consecutive targets, and then each bucket is sorted within
    the cache. In between, a target's place in its bucket rides in the spare bits of the source, which saves memory.

    An edge of `added` is left out if the graph has it already. That needs sources and targets of one node type.
    Those of `also` count as given.
    """
    spare_bits = 8 * np.dtype(source_type).itemsize - max(1, num_src - 1).bit_length()
    shift = max(0, min(spare_bits, num_dst.bit_length() - _BUCKET_BITS))
    buckets = (num_dst >> shift) + 1

    def divide(run: EdgeRun) -> list[EdgeRun]:
        # Each share has a counter per bucket; together those stay small beside the result.
        worthwhile = len(run.dst) // max(_SMALLEST_SHARE, 8 * buckets)
        return run.shares(max(1, min(threads, _MOST_THREADS, worthwhile)))

    given_shares = [share for run in (given, *also) for share in divide(run)]
    shares = given_shares + [share for run in added for share in divide(run)]
    position_type = index_type(sum(len(share.dst) for share in shares))
    cursors, bounds = np.zeros((len(shares), buckets), position_type), np.zeros(buckets + 1, position_type)
    with ThreadPoolExecutor(max(1, threads)) as pool:
        list(pool.map(lambda share, counts: _count(share.dst, share.kept, shift, counts), shares, cursors))
        np.cumsum(cursors.sum(axis=0), out=bounds[1:])
        ends = bounds[1:].copy()
        for counts in cursors[::-1]:
            ends -= counts
            counts[:] = ends
        sources, ids = np.empty(bounds[-1], source_type), np.empty(bounds[-1] if with_ids else 0, position_type)
        unsigned = f"u{sources.itemsize}"
        list(pool.map(lambda share, at: _scatter(*share, shift, at, sources.view(unsigned), ids), shares, cursors))

        starts, given_ends = np.empty(num_dst + 1, np.int64), np.empty(num_dst if added else 0, position_type)
        common = bounds, cursors[len(given_shares) - 1], shift, sources.view(unsigned), ids, starts, given_ends
        parts = pairwise(buckets * part // len(shares) for part in range(len(shares) + 1))
        list(pool.map(lambda part: _sort_buckets(*part, *common), parts))
    if added:
        count = _drop_repeats(starts, given_ends, sources, ids, np.full(num_dst, -1, source_type))
        sources.resize(count, refcheck=False)
        ids.resize(min(count, len(ids)), refcheck=False)
    return starts, sources, ids


def sort_by_time(starts: np.ndarray, times: np.ndarray, sources: np.ndarray, ids: np.ndarray, threads: int) -> None:
    """Put each node's edges in the order of their times, in place. Those of one time keep their order."""
    shares = max(1, min(threads, _MOST_THREADS, len(times) // _SMALLEST_SHARE))
    bounds = [*starts.searchsorted(np.arange(shares) * len(times) // shares), len(starts) - 1]
    with ThreadPoolExecutor(shares) as pool:
        list(pool.map(lambda run: _sort_runs(starts[run[0] : run[1] + 1], times, sources, ids), pairwise(bounds)))


@kernel
def _sort_runs(starts: np.ndarray, times: np.ndarray, sources: np.ndarray, ids: np.ndarray) -> None:
    for node in range(len(starts) - 1):
        begin, end = starts[node], starts[node + 1]
        if end - begin > 1:
            order = np.argsort(times[begin:end], kind="mergesort")
            _permute(times[begin:end], order)
            _permute(sources[begin:end], order)
            if len(ids):
                _permute(ids[begin:end], order)


@kernel
def _permute(values: np.ndarray, order: np.ndarray) -> None:
    before = values.copy()
    for index in range(len(order)):
        values[index] = before[order[index]]


@kernel
def _count(dst: np.ndarray, kept: np.ndarray, shift: int, counts: np.ndarray) -> None:
    for edge in range(len(dst)):
        if len(kept) == 0 or kept[edge]:
            counts[np.uint64(dst[edge] >> shift)] += 1


@kernel
def _scatter(
    src: np.ndarray,
    dst: np.ndarray,
    kept: np.ndarray,
    first_id: int,
    shift: int,
    cursors: np.ndarray,
    sources: np.ndarray,
    ids: np.ndarray,
) -> None:
    sources_base, ids_base, low_bits = np.int64(sources.ctypes.data), np.int64(ids.ctypes.data), (1 << shift) - 1
    for edge in range(len(dst)):
        if len(kept) == 0 or kept[edge]:
            bucket = np.uint64(dst[edge] >> shift)
            position = np.int64(cursors[bucket])
            cursors[bucket] = position + 1
            sources[np.uint64(position)] = (np.int64(src[edge]) << shift) | (dst[edge] & low_bits)
            prefetch(sources_base + position * sources.itemsize + CACHE_LINE)
            if len(ids):
                ids[position] = first_id + edge if first_id >= 0 else -1
                prefetch(ids_base + position * ids.itemsize + CACHE_LINE)


@kernel
def _sort_buckets(
    first: int,
    stop: int,
    bounds: np.ndarray,
    given_bounds: np.ndarray,
    shift: int,
    sources: np.ndarray,
    ids: np.ndarray,
    starts: np.ndarray,
    given_ends: np.ndarray,
) -> None:
    """Also fill in `starts`, and for each node where its added edges begin."""
    cursors, low_bits = np.empty(1 << shift, np.int64), np.uint64((1 << shift) - 1)
    for bucket in range(first, stop):
        begin, end, node = bounds[bucket], bounds[bucket + 1], bucket << shift
        packed, their_ids = sources[begin:end].copy(), ids[begin:end].copy()
        cursors[:] = 0
        for each in packed:
            cursors[each & low_bits] += 1
        position = np.int64(begin)
        for place in range(min(len(cursors), len(starts) - node)):
            starts[node + place] = position
            cursors[place], position = position, position + cursors[place]
        given: Any = np.int64(given_bounds[bucket] - begin)
        for part, (lowest, highest) in enumerate(((0, given), (given, len(packed)))):
            for index in range(np.uint64(lowest), np.uint64(highest)):
                position = cursors[packed[index] & low_bits]
                cursors[packed[index] & low_bits] = position + 1
                sources[np.uint64(position)] = packed[index] >> np.uint64(shift)
                if len(ids):
                    ids[position] = their_ids[index]
            if part == 0:
                for place in range(min(len(cursors), len(given_ends) - node)):
                    given_ends[node + place] = cursors[place]


@kernel
def _drop_repeats(
    starts: np.ndarray, given_ends: np.ndarray, sources: np.ndarray, ids: np.ndarray, seen: np.ndarray
) -> int:
    count = start = 0
    for node in range(len(starts) - 1):
        for position in range(start, starts[node + 1]):
            source = sources[position]
            if position < given_ends[node]:
                seen[source] = node  # Added edges mark nothing, so parallel edges each get their reverse.
            if position < given_ends[node] or seen[source] != node:
                sources[count] = source
                if len(ids):
                    ids[count] = ids[position]
                count += 1
        start, starts[node + 1] = starts[node + 1], count
    return count
