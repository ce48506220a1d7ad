"""Numbering the nodes that a hop has reached."""

import numpy as np

from lightning_fastload.core.jit import kernel, lean_kernel
from lightning_fastload.graph.structure.intrinsics import count_ones
from lightning_fastload.runtime.job import Allocate

_ONE = np.uint64(1)
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_WORDS_PER_SORTED_NODE = 32  # Sorting one node costs about as much as scanning this many words of marks.


def relabel(nodes: np.ndarray, ends: np.ndarray, num_nodes: int, allocate: Allocate) -> np.ndarray:
    """Append the new nodes among `ends` to `nodes`, and turn `ends` into indices into the result.

    New nodes are appended in ascending order, so that the next hop and the gather sweep through memory.
    """
    known, words = len(nodes), num_nodes // 64 + 1
    if words > _WORDS_PER_SORTED_NODE * (known + len(ends)):
        grown = np.concatenate([nodes, np.setdiff1d(ends, nodes)])
        order = grown.argsort(kind="stable")
        ends[:] = order[grown.searchsorted(ends, sorter=order)]
        return grown
    most = known + min(num_nodes, len(ends))
    grown, numbers = allocate((most,), np.int64), allocate((most,), np.int32)
    grown[:known] = nodes
    return grown[: _relabel_by_bits(ends, grown, known, allocate((words, 2), np.uint64), numbers)]


def relabel_apart(
    nodes: np.ndarray, subgraphs: np.ndarray, ends: np.ndarray, theirs: np.ndarray, count: int, allocate: Allocate
) -> tuple[np.ndarray, np.ndarray]:
    """The same within each of `count` subgraphs; `theirs` are those of `ends`. Also returns the nodes' subgraphs."""
    known, most = len(nodes), len(nodes) + len(ends)
    grown, owners = allocate((most,), np.int64), allocate((most,), np.int64)
    grown[:known], owners[:known] = nodes, subgraphs
    regions = np.zeros(count + 1, np.int64)
    table = allocate((_lay_out_regions(owners[:known], theirs, regions),), np.int32)
    total = _relabel_by_table(ends, theirs, grown, owners, known, regions, table)
    return grown[:total], owners[:total]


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
    for index in range(known - 1, -1, -1):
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


@kernel
def _lay_out_regions(known: np.ndarray, theirs: np.ndarray, regions: np.ndarray) -> int:
    """Each subgraph gets a region of a hash table with four slots per node, where few nodes collide."""
    for subgraphs in (known, theirs):
        for subgraph in subgraphs:
            regions[np.uint64(subgraph + 1)] += 4
    for subgraph in range(len(regions) - 1):
        regions[subgraph + 1] += regions[subgraph]
    return regions[-1]


@lean_kernel
def _slot(table: np.ndarray, begin: int, end: int, nodes: np.ndarray, node: int) -> np.uint64:
    """Where `node` is in a region, or else the free slot that it belongs in."""
    scattered = (np.uint64(node) * _SCATTER) >> np.uint64(32)
    slot = np.uint64(begin) + ((scattered * np.uint64(end - begin)) >> np.uint64(32))
    while table[slot] >= 0 and nodes[np.uint64(table[slot])] != node:
        slot = slot + _ONE if slot + _ONE < np.uint64(end) else np.uint64(begin)
    return slot


@kernel
def _relabel_by_table(
    ends: np.ndarray,
    theirs: np.ndarray,
    nodes: np.ndarray,
    subgraphs: np.ndarray,
    known: int,
    regions: np.ndarray,
    table: np.ndarray,
) -> int:
    """Edges come subgraph by subgraph, so the region in use stays in the nearest cache."""
    table[:] = -1
    for index in range(known - 1, -1, -1):
        subgraph = np.uint64(subgraphs[index])
        table[_slot(table, regions[subgraph], regions[subgraph + _ONE], nodes, nodes[index])] = index
    for edge in range(len(ends)):
        subgraph, node = np.uint64(theirs[edge]), ends[edge]
        slot = _slot(table, regions[subgraph], regions[subgraph + _ONE], nodes, node)
        if table[slot] < 0:
            table[slot], nodes[np.uint64(known)], subgraphs[np.uint64(known)] = known, node, subgraph
            known += 1
        ends[edge] = table[slot]
    return known
