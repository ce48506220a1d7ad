"""The kernels that choose edges for a frontier of nodes.

Each node has a *range* of positions in the adjacency to choose from, as a start and a length, and a *name* that seeds
its draws. Each public kernel is several steps in one call, since a thread may wait for the GIL after every call.
"""

import numpy as np

from lightning_fastload.core.jit import kernel
from lightning_fastload.graph.structure.intrinsics import LOOKAHEAD, prefetch

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_ONE = np.uint64(1)
_MOST_COMPARED = 32
_AT_ONCE = 128
_SHORT_RUN = 16


@kernel
def choose(
    starts: np.ndarray,
    times: np.ndarray | None,
    limits: np.ndarray | None,
    nodes: np.ndarray,
    subgraphs: np.ndarray,
    fanout: int,
    latest: bool,
    ranges: np.ndarray,
    hop_starts: np.ndarray,
) -> int:
    """Fill in the nodes' ranges and where their edges will start, and count those."""
    _find_ranges(starts, nodes, ranges)
    if times is not None and limits is not None:
        _cut_ranges(times, limits, subgraphs, fanout if latest else -1, ranges)
    return _count_edges(ranges, fanout, hop_starts)


@kernel
def draw(
    names: np.ndarray,
    ranges: np.ndarray,
    hop_starts: np.ndarray,
    key: np.uint64,
    weights: np.ndarray | None,
    sources: np.ndarray,
    positions: np.ndarray,
    ends: np.ndarray,
) -> None:
    """Fill in the positions of the edges that are taken, and the nodes that they leave."""
    if weights is None:
        _draw_uniform(names, ranges, hop_starts, key, positions)
    else:
        _draw_weighted(names, ranges, hop_starts, key, weights, positions)
    _look_up(sources, positions, ends)


@kernel
def _scramble(state: np.uint64) -> np.uint64:
    """SplitMix64, as in `core.keys`."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def _uniform(state: np.uint64) -> float:
    return np.int64(_scramble(state) >> np.uint64(11)) * 2.0**-53


@kernel
def _find_ranges(starts: np.ndarray, nodes: np.ndarray, ranges: np.ndarray) -> None:
    base = np.int64(starts.ctypes.data)
    for number in range(len(nodes)):
        if number + LOOKAHEAD < len(nodes):
            prefetch(base + nodes[number + LOOKAHEAD] * starts.itemsize)
        start = starts[nodes[number]]
        ranges[number, 0], ranges[number, 1] = start, starts[nodes[number] + 1] - start


@kernel
def _cut_ranges(times: np.ndarray, limits: np.ndarray, subgraphs: np.ndarray, most: int, ranges: np.ndarray) -> None:
    """End each range at its subgraph's limit. Unless `most` is -1, keep only that many of its latest edges."""
    ends, left, limit = np.empty(_AT_ONCE, np.int64), np.empty(_AT_ONCE, np.int64), np.empty(_AT_ONCE, limits.dtype)
    searching, base = np.empty(_AT_ONCE, np.uint64), np.int64(times.ctypes.data)
    for first in range(0, len(ranges), _AT_ONCE):
        count, unfinished = min(_AT_ONCE, len(ranges) - first), 0
        for each in range(count):
            ends[each], left[each] = ranges[first + each, 0], ranges[first + each, 1]
            limit[each], searching[unfinished] = limits[subgraphs[first + each] if len(subgraphs) else 0], each
            unfinished += left[each] > 0
            prefetch(base + (ends[each] + (left[each] >> 1)) * times.itemsize)
        # The searches take their steps in turn and without branches, so that their cache misses overlap.
        while unfinished:
            step, unfinished = unfinished, 0
            for place in range(step):
                one = searching[place]
                half = left[one] >> 1
                is_past = np.int64(times[np.uint64(ends[one] + half)] <= limit[one])
                ends[one] += is_past * (half + 1)
                left[one] = half - (is_past & ~left[one])
                searching[np.uint64(unfinished)] = one
                unfinished += left[one] > 0
                prefetch(base + (ends[one] + (left[one] >> 1)) * times.itemsize)
        for each in range(count):
            start = ranges[first + each, 0] if most < 0 else max(ranges[first + each, 0], ends[each] - most)
            ranges[first + each, 0], ranges[first + each, 1] = start, ends[each] - start


@kernel
def _count_edges(ranges: np.ndarray, fanout: int, hop_starts: np.ndarray) -> int:
    total = hop_starts[0] = 0
    for number in range(len(ranges)):
        total += ranges[number, 1] if fanout < 0 else min(ranges[number, 1], fanout)
        hop_starts[number + 1] = total
    return total


@kernel
def _draw_uniform(
    names: np.ndarray, ranges: np.ndarray, hop_starts: np.ndarray, key: np.uint64, positions: np.ndarray
) -> None:
    """Floyd's algorithm: one draw per edge taken. A draw that is taken already gives way to the last of its range."""
    marks = np.zeros(0, np.bool_)
    for number in range(len(names)):
        start, degree = ranges[number, 0], ranges[number, 1]
        first, end = hop_starts[number], hop_starts[number + 1]
        count = end - first
        state = _scramble(key + np.uint64(names[number]) * _STRIDE)
        if count == degree:
            for offset in range(count):
                positions[first + offset] = start + offset
        elif count <= _MOST_COMPARED:
            seen = np.uint64(0)  # A bit per offset, which among more than 64 can only rule a repeat out.
            for slot in range(first, end):
                state += _STRIDE
                last = degree - (end - slot)
                choice = int(_uniform(state) * (last + 1))
                taken = np.int64((seen >> np.uint64(choice & 63)) & _ONE)
                if taken & (degree > 64):
                    taken = np.int64(0)
                    for earlier in range(first, slot):
                        taken |= positions[earlier] == start + choice
                choice += (last - choice) * taken
                seen |= _ONE << np.uint64(choice & 63)
                positions[np.uint64(slot)] = start + choice
        else:
            if len(marks) < degree:
                marks = np.zeros(2 * degree, np.bool_)
            for slot in range(first, end):
                state += _STRIDE
                last = degree - (end - slot)
                choice = int(_uniform(state) * (last + 1))
                choice = last if marks[choice] else choice
                marks[choice], positions[slot] = True, start + choice
            for slot in range(first, end):
                marks[positions[slot] - start] = False


@kernel
def _draw_weighted(
    names: np.ndarray,
    ranges: np.ndarray,
    hop_starts: np.ndarray,
    key: np.uint64,
    weights: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Each edge arrives after an exponential time with its weight as the rate, and the first to arrive are taken."""
    times = np.empty(0)
    for number in range(len(names)):
        start, degree = ranges[number, 0], ranges[number, 1]
        first = hop_starts[number]
        count = hop_starts[number + 1] - first
        if count == degree or count == 0:
            for offset in range(count):
                positions[first + offset] = start + offset
            continue
        if len(times) < count:
            times = np.empty(count)
        state = _scramble(key + np.uint64(names[number]) * _STRIDE)
        for offset in range(degree):
            state += _STRIDE
            chance, weight = _uniform(state), weights[start + offset]
            slot = min(offset, count - 1)
            # The time is at least chance / weight, which rules out most edges without a logarithm.
            if offset >= count and chance >= times[slot] * weight:
                continue
            time = -np.log1p(-chance) / weight
            if offset >= count and time >= times[slot]:
                continue
            while slot > 0 and times[slot - 1] > time:
                times[slot], positions[first + slot] = times[slot - 1], positions[first + slot - 1]
                slot -= 1
            times[slot], positions[first + slot] = time, start + offset


@kernel
def _look_up(sources: np.ndarray, positions: np.ndarray, found: np.ndarray) -> None:
    base = np.int64(sources.ctypes.data)
    for number in range(len(positions)):
        if number + 4 * LOOKAHEAD < len(positions):
            prefetch(base + positions[number + 4 * LOOKAHEAD] * sources.itemsize)
        found[number] = sources[np.uint64(positions[number])]


@kernel
def drop_excluded(
    nodes: np.ndarray, excluded: np.ndarray, num_src: int, starts: np.ndarray, ends: np.ndarray, positions: np.ndarray
) -> int:
    """Move the edges that stay to the front, and count them. Only those into `nodes`, which come first, are checked."""
    kept = begin = 0
    for number in range(len(starts) - 1):
        first = nodes[number] * num_src if number < len(nodes) else 0
        at = np.searchsorted(excluded, first) if number < len(nodes) else len(excluded)
        concerned = at < len(excluded) and excluded[at] < first + num_src
        for edge in range(begin, starts[number + 1]):
            if concerned:
                at = min(np.searchsorted(excluded, first + ends[edge]), len(excluded) - 1)
            if not concerned or excluded[at] != first + ends[edge]:
                ends[kept], positions[kept] = ends[edge], positions[edge]
                kept += 1
        begin, starts[number + 1] = starts[number + 1], kept
    return kept


@kernel
def spread(starts: np.ndarray, values: np.ndarray, first: int, per_edge: np.ndarray) -> None:
    """Give each edge the value of its target, or without values the target's number, counted from `first`."""
    for number in range(len(starts) - 1):
        value = values[number] if len(values) else first + number
        begin, end = np.uint64(starts[number]), np.uint64(starts[number + 1])
        if starts[number + 1] - starts[number] <= _SHORT_RUN <= starts[-1] - starts[number]:
            # A fixed length needs no branch, and the next target writes over the rest.
            for offset in range(_SHORT_RUN):
                per_edge[begin + np.uint64(offset)] = value
        else:
            for edge in range(begin, end):
                per_edge[edge] = value


@kernel
def list_edges(starts: np.ndarray, sources: np.ndarray, first: int, index: np.ndarray, place: int) -> None:
    """Write sources and targets, which count from `first`, into the two rows of `index` from `place` on."""
    for edge in range(len(sources)):
        index[0, np.uint64(place + edge)] = sources[edge]
    spread(starts, sources[:0], first, index[1, place:])


@kernel
def count_up(numbers: np.ndarray) -> None:
    for index in range(len(numbers)):
        numbers[index] = index
