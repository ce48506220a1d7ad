"""Numbering the nodes that a hop has reached."""

import numpy as np

from lightning_fastload.core.jit import kernel, lean_kernel
from lightning_fastload.graph.structure.intrinsics import LOOKAHEAD, count_ones, prefetch
from lightning_fastload.runtime.job import Allocate

_ONE = np.uint64(1)
_HALF = np.uint64(32)
_NEW, _KNOWN, _BEFORE = range(3)
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_SLOTS_PER_NODE = 4  # With so many, few nodes collide.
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
    grown, numbers = allocate((most,), np.int64), allocate((known + 1,), np.int32)
    grown[:known] = nodes
    return grown[: _relabel_by_bits(ends, grown, known, allocate((words, 3), np.uint64), numbers)]


def relabel_apart(
    nodes: np.ndarray, subgraphs: np.ndarray, ends: np.ndarray, theirs: np.ndarray, count: int, allocate: Allocate
) -> tuple[np.ndarray, np.ndarray]:
    """The same within each of `count` subgraphs; `theirs` are those of `ends`. Also returns the nodes' subgraphs."""
    most = len(nodes) + len(ends)
    grown, owners = allocate((most,), np.int64), allocate((most,), np.int64)
    table = allocate((_SLOTS_PER_NODE * most,), np.int32)
    total = _relabel_by_table(nodes, subgraphs, ends, theirs, count, grown, owners, table)
    return grown[:total], owners[:total]


@lean_kernel
def _place(node: int) -> tuple[np.uint64, np.uint64]:
    """A node's row and its bit."""
    return np.uint64(node) >> np.uint64(6), _ONE << (np.uint64(node) & np.uint64(63))


@lean_kernel
def _below(marks: np.uint64, bit: np.uint64) -> np.uint64:
    return np.uint64(count_ones(marks & (bit - _ONE)))


@kernel
def _relabel_by_bits(ends: np.ndarray, nodes: np.ndarray, known: int, bits: np.ndarray, numbers: np.ndarray) -> int:
    """A row of `bits` stands for 64 nodes, so that all fit into the cache.

    It has marks for those that are new, marks for those that are known, and in the halves of a third word how many of
    each kind come before. A new node's count is its number, and a known one's is its place in `numbers`.
    """
    bits[:] = 0
    for index in range(known):
        row, bit = _place(nodes[index])
        bits[row, _KNOWN] |= bit
    for index in range(len(ends)):
        row, bit = _place(ends[index])
        bits[row, _NEW] |= bit
    total, known_before = np.uint64(known), np.uint64(0)
    for number in range(len(bits)):
        marks = bits[number, _NEW] & ~bits[number, _KNOWN]
        bits[number, _NEW], bits[number, _BEFORE] = marks, total | (known_before << _HALF)
        known_before += np.uint64(count_ones(bits[number, _KNOWN]))
        while marks:
            nodes[total] = 64 * number + count_ones(~marks & (marks - _ONE))
            marks, total = marks & (marks - _ONE), total + _ONE
    for index in range(known - 1, -1, -1):
        row, bit = _place(nodes[index])
        numbers[(bits[row, _BEFORE] >> _HALF) + _below(bits[row, _KNOWN], bit)] = index
    for index in range(len(ends)):
        row, bit = _place(ends[index])
        # Both numbers are worked out, which is quicker than a branch that cannot be predicted.
        is_known, before = np.uint64((bits[row, _KNOWN] & bit) != 0), bits[row, _BEFORE]
        if_known = np.uint64(numbers[((before >> _HALF) + _below(bits[row, _KNOWN], bit)) * is_known])
        if_new = np.uint64(np.uint32(before)) + _below(bits[row, _NEW], bit)
        ends[index] = if_new + (if_known - if_new) * is_known
    return int(total)


@kernel
def _regions(known: np.ndarray, theirs: np.ndarray, count: int) -> np.ndarray:
    """Where each subgraph's part of a hash table starts."""
    regions = np.zeros(count + 1, np.int64)
    for subgraphs in (known, theirs):
        first = 0  # By runs, since each addition to one counter would wait for the last.
        for end in range(1, len(subgraphs) + 1):
            if end == len(subgraphs) or subgraphs[end] != subgraphs[first]:
                regions[np.uint64(subgraphs[first] + 1)] += _SLOTS_PER_NODE * (end - first)
                first = end
    return regions.cumsum()


@lean_kernel
def _home(regions: np.ndarray, subgraph: int, node: int) -> np.uint64:
    """The first slot in which a node is looked for."""
    begin, end = np.uint64(regions[np.uint64(subgraph)]), np.uint64(regions[np.uint64(subgraph + 1)])
    return begin + ((((np.uint64(node) * _SCATTER) >> _HALF) * (end - begin)) >> _HALF)


@lean_kernel
def _slot(table: np.ndarray, regions: np.ndarray, nodes: np.ndarray, subgraph: int, node: int) -> np.uint64:
    """Where a node is, or else the free slot that it belongs in."""
    slot = _home(regions, subgraph, node)
    while table[slot] >= 0 and nodes[np.uint64(table[slot])] != node:
        slot = slot + _ONE if slot + _ONE < np.uint64(regions[subgraph + 1]) else np.uint64(regions[subgraph])
    return slot


@kernel
def _relabel_by_table(
    known_nodes: np.ndarray,
    known_subgraphs: np.ndarray,
    ends: np.ndarray,
    theirs: np.ndarray,
    count: int,
    nodes: np.ndarray,
    subgraphs: np.ndarray,
    table: np.ndarray,
) -> int:
    """Edges come subgraph by subgraph, so few parts of the table are in use at a time."""
    known, regions = len(known_nodes), _regions(known_subgraphs, theirs, count)
    table[:] = -1
    for index in range(known - 1, -1, -1):
        nodes[index], subgraphs[index] = known_nodes[index], known_subgraphs[index]
        table[_slot(table, regions, nodes, subgraphs[index], nodes[index])] = index
    base = np.int64(table.ctypes.data)
    for edge in range(len(ends)):
        coming = np.uint64(min(edge + LOOKAHEAD, len(ends) - 1))
        prefetch(base + np.int64(_home(regions, theirs[coming], ends[coming])) * table.itemsize)
        subgraph, node = theirs[edge], ends[edge]
        slot = _slot(table, regions, nodes, subgraph, node)
        if table[slot] < 0:
            table[slot], nodes[np.uint64(known)], subgraphs[np.uint64(known)] = known, node, subgraph
            known += 1
        ends[edge] = table[slot]
    return known
