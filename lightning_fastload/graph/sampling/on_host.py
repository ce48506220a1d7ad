"""Neighbour sampling on arrays. It knows nothing of features, batches or threads.

A node's neighbours are a pure function of the key, the hop and the node, so neither the thread that draws them nor
the other nodes of the batch have any influence.
"""

from collections.abc import Sequence

import numpy as np

from lightning_fastload.core.jit import kernel, lean_kernel
from lightning_fastload.core.keys import derive_key
from lightning_fastload.graph.sampling.intrinsics import LOOKAHEAD, count_ones, prefetch
from lightning_fastload.graph.sampling.neighbourhood import Hop, Neighbourhood
from lightning_fastload.graph.storage.adjacency import Adjacency, readable
from lightning_fastload.runtime.job import Allocate

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_ONE = np.uint64(1)
_MOST_COMPARED = 32
_WORDS_PER_SORTED_NODE = 32  # Sorting one node costs about as much as scanning this many words of marks.
_NO_WEIGHTS = readable(np.empty(0, np.float32))


def sample_neighbours(
    adjacency: Adjacency,
    seeds: np.ndarray,
    fanouts: Sequence[int],
    key: int,
    *,
    weights: np.ndarray | None = None,
    excluded: np.ndarray | None = None,
    once: bool = False,
    allocate: Allocate = np.empty,
) -> Neighbourhood[np.ndarray]:
    """Draw incoming edges without replacement, hop by hop.

    Args:
        seeds: Distinct nodes.
        fanouts: The most edges per node; the last applies to the seeds, and -1 takes all.
        weights: A positive float32 per position. Without them all edges of a node are equally likely.
        excluded: Pairs of indices into `seeds`. Drawn edges that join a pair, either way, are dropped, as in DGL.
        once: Draw only for the nodes that the previous hop reached first, as PyG does. DGL draws for all again.
    """
    starts, sources = readable(adjacency.starts), readable(adjacency.sources)
    weights = _NO_WEIGHTS if weights is None else readable(weights)
    num_nodes = len(starts) - 1
    nodes, first, hops = np.array(seeds, np.int64), 0, []
    for number, fanout in enumerate(reversed(fanouts)):
        frontier = nodes[first:]
        hop_starts, ranges = allocate((len(frontier) + 1,), np.int64), allocate((len(frontier), 2), np.int64)
        edges = _measure(starts, frontier, fanout, hop_starts, ranges)
        positions, local = allocate((edges,), np.int64), allocate((edges,), np.int64)
        hop_key = np.uint64(derive_key(key, number))
        if len(weights):
            _draw_weighted(frontier, ranges, hop_starts, hop_key, weights, positions)
        else:
            _draw_uniform(frontier, ranges, hop_starts, hop_key, positions)
        _look_up(sources, positions, local)
        if excluded is not None and first == 0:
            edges = _exclude(seeds, excluded, num_nodes, hop_starts, local, positions)
            local, positions = local[:edges], positions[:edges]

        known = len(nodes)
        nodes = _relabel(nodes, local, num_nodes, allocate)
        hops.append(Hop(hop_starts, local, positions, len(nodes)))
        first = known if once else 0
    return Neighbourhood(nodes, hops)


def _relabel(nodes: np.ndarray, ends: np.ndarray, num_nodes: int, allocate: Allocate) -> np.ndarray:
    """Append the new nodes among `ends` to `nodes`, and turn `ends` into indices into the result.

    New nodes are appended in ascending order, so that the next hop and the gather sweep through memory.
    """
    known, words = len(nodes), num_nodes // 64 + 1
    if words > _WORDS_PER_SORTED_NODE * (known + len(ends)):
        grown = np.concatenate([nodes, np.setdiff1d(ends, nodes)])
        order = grown.argsort()
        ends[:] = order[grown.searchsorted(ends, sorter=order)]
        return grown
    most = min(num_nodes, known + len(ends))
    grown, numbers = allocate((most,), np.int64), allocate((most,), np.int32)
    grown[:known] = nodes
    return grown[: _relabel_by_bits(ends, grown, known, allocate((words, 2), np.uint64), numbers)]


def _exclude(
    seeds: np.ndarray, pairs: np.ndarray, num_nodes: int, starts: np.ndarray, sources: np.ndarray, positions: np.ndarray
) -> int:
    """Move the edges that stay to the front, and count them. Only those into seeds can be concerned."""
    banned = np.concatenate(
        [pairs[:, 0] * num_nodes + seeds[pairs[:, 1]], pairs[:, 1] * num_nodes + seeds[pairs[:, 0]]]
    )
    into_seeds = int(starts[len(seeds)])
    targets = np.repeat(np.arange(len(seeds)), np.diff(starts[: len(seeds) + 1]))
    dropped = np.flatnonzero(np.isin(targets * num_nodes + sources[:into_seeds], banned))
    kept = len(sources) - len(dropped)
    sources[:kept], positions[:kept] = np.delete(sources, dropped), np.delete(positions, dropped)
    starts -= dropped.searchsorted(starts)
    return kept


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
def _measure(starts: np.ndarray, nodes: np.ndarray, fanout: int, hop_starts: np.ndarray, ranges: np.ndarray) -> int:
    base = np.int64(starts.ctypes.data)
    total = hop_starts[0] = 0
    for number in range(len(nodes)):
        if number + LOOKAHEAD < len(nodes):
            prefetch(base + nodes[number + LOOKAHEAD] * starts.itemsize)
        start = starts[nodes[number]]
        degree = starts[nodes[number] + 1] - start
        ranges[number, 0], ranges[number, 1] = start, degree
        total += degree if fanout < 0 else min(degree, fanout)
        hop_starts[number + 1] = total
    return total


@kernel
def _draw_uniform(
    nodes: np.ndarray, ranges: np.ndarray, hop_starts: np.ndarray, key: np.uint64, positions: np.ndarray
) -> None:
    """Floyd's algorithm: one draw per edge taken. A draw that is taken already gives way to the last of its range."""
    marks = np.zeros(0, np.bool_)
    for number in range(len(nodes)):
        start, degree = ranges[number, 0], ranges[number, 1]
        first, end = hop_starts[number], hop_starts[number + 1]
        count = end - first
        state = _scramble(key + np.uint64(nodes[number]) * _STRIDE)
        if count == degree:
            for offset in range(count):
                positions[first + offset] = start + offset
        elif count <= _MOST_COMPARED:
            for slot in range(first, end):
                state += _STRIDE
                last = degree - (end - slot)
                choice = start + int(_uniform(state) * (last + 1))
                taken = False
                for earlier in range(first, slot):
                    taken |= positions[earlier] == choice
                positions[slot] = start + last if taken else choice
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
    nodes: np.ndarray,
    ranges: np.ndarray,
    hop_starts: np.ndarray,
    key: np.uint64,
    weights: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Each edge arrives after an exponential time with its weight as the rate, and the first to arrive are taken."""
    times = np.empty(0)
    for number in range(len(nodes)):
        start, degree = ranges[number, 0], ranges[number, 1]
        first = hop_starts[number]
        count = hop_starts[number + 1] - first
        if count == degree or count == 0:
            for offset in range(count):
                positions[first + offset] = start + offset
            continue
        if len(times) < count:
            times = np.empty(count)
        state = _scramble(key + np.uint64(nodes[number]) * _STRIDE)
        for offset in range(degree):
            state += _STRIDE
            draw, weight = _uniform(state), weights[start + offset]
            slot = min(offset, count - 1)
            # The time is at least draw / weight, which rules out most edges without a logarithm.
            if offset >= count and draw >= times[slot] * weight:
                continue
            time = -np.log1p(-draw) / weight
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
        found[number] = sources[positions[number]]


@lean_kernel
def _rank(bits: np.ndarray, node: int) -> int:
    """How many marked nodes are below this one."""
    below = (_ONE << np.uint64(node & 63)) - _ONE
    return np.int64(bits[node >> 6, 1]) + count_ones(bits[node >> 6, 0] & below)


@kernel
def _relabel_by_bits(ends: np.ndarray, nodes: np.ndarray, known: int, bits: np.ndarray, numbers: np.ndarray) -> int:
    """A row of `bits` has a mark for each of 64 nodes, and the count of all marks before. That fits into the cache."""
    bits[:, 0] = 0
    for group in (nodes[:known], ends):
        for node in group:
            bits[node >> 6, 0] |= _ONE << np.uint64(node & 63)
    total = 0
    for row in range(len(bits)):
        bits[row, 1] = total
        total += count_ones(bits[row, 0])
    numbers[:total] = -1
    for index in range(known):
        numbers[_rank(bits, nodes[index])] = index
    rank = 0
    for row in range(len(bits)):
        marks = bits[row, 0]
        while marks:
            if numbers[rank] < 0:
                numbers[rank], nodes[known] = known, 64 * row + count_ones(~marks & (marks - _ONE))
                known += 1
            marks, rank = marks & (marks - _ONE), rank + 1
    for index in range(len(ends)):
        ends[index] = numbers[_rank(bits, ends[index])]
    return known
