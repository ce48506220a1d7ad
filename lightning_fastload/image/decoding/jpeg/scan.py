"""Walking a baseline JPEG's scan without decoding it, which is several times faster than decoding."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy import uint64 as u64
from numpy.typing import NDArray

from lightning_fastload.core.jit import intrinsic, kernel, lean_kernel
from lightning_fastload.image.decoding.jpeg.tables import (
    PEEK_BITS,
    SINGLE,
    SINGLE_FROM,
    Bytes,
    ScanLayout,
    read_layout,
    step_of,
)

PADDING = 2048
"""Zeros after a scan: more than the longest MCU, so that the walk checks for the end only once per MCU."""

Place = NDArray[np.int64]
"""Between two MCUs: the bit offset, then each component's latest DC value."""
Places = NDArray[np.int16]
"""Five numbers for each of several places: the low and high half of the bit offset, and three DC values."""
MARK_BYTES = 10


@intrinsic
def load_bits(typing_context: Any, data: Any, offset: Any) -> Any:
    """The eight bytes at any offset, as a big-endian number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        word = builder.load(builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(64).as_pointer()), align=1)
        return builder.bswap(word)

    return types.uint64(data, offset), generate


@intrinsic
def store_bits(typing_context: Any, data: Any, offset: Any, word: Any) -> Any:
    """The reverse of `load_bits`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(start, [arguments[1]]), ir.IntType(64).as_pointer())
        builder.store(builder.bswap(arguments[2]), place, align=1)
        return context.get_dummy_value()

    return types.void(data, offset, types.uint64), generate


@lean_kernel
def has_ff(word: np.uint64) -> bool:
    return (~word - u64(0x0101010101010101)) & word & u64(0x8080808080808080) != 0


@kernel
def unstuff(data: Bytes, start: int) -> Bytes:
    """The scan up to its first marker, without the zero that follows each 0xFF, and with `PADDING`."""
    scan = np.empty(len(data) - start + PADDING, np.uint8)
    at, size, end = u64(start), u64(0), u64(len(data) - 1)
    while at < end:
        word = load_bits(data, at) if at + u64(8) < end else u64(0xFF)
        if not has_ff(word):
            store_bits(scan, size, word)
            at, size = at + u64(8), size + u64(8)
            continue
        while at < end and data[at] != 0xFF:
            scan[size] = data[at]
            at, size = at + u64(1), size + u64(1)
        if at >= end or data[at + u64(1)] != 0:
            break
        scan[size] = 0xFF
        at, size = at + u64(2), size + u64(1)
    scan[size : size + u64(PADDING)] = 0
    return scan[: size + u64(PADDING)]


@lean_kernel
def _long_step(counts: NDArray[np.int64], symbols: Bytes, table: int, bits: np.uint64) -> int:
    first = index = 0
    for length in range(1, 17):
        code = np.int64(bits >> u64(64 - length))
        if code - first < counts[table, length]:
            return step_of(np.int64(symbols[table, index + code - first]), length, table >= 4)
        first, index = 2 * (first + counts[table, length]), index + counts[table, length]
    return 0


@lean_kernel
def _step(layout: ScanLayout, table: int, half: np.uint64, bits: np.uint64) -> np.uint64:
    step = u64(layout.steps[u64(table), half + (bits >> u64(64 - PEEK_BITS))])
    return step if step else u64(_long_step(layout.counts, layout.symbols, table, bits))


@lean_kernel
def read_dc(scan: Bytes, layout: ScanLayout, table: int, position: int) -> tuple[int, int]:
    """The DC difference at a bit offset, and the bits it takes; 0 bits for an invalid code."""
    bits = load_bits(scan, position >> 3) << u64(position & 7)
    step = _step(layout, table, u64(SINGLE), bits)
    length, size = np.int64(step & u64(255)), np.int64(step >> u64(8))
    value = np.int64(bits << u64(length) >> u64(1) >> u64(63 - size))
    return (value if 2 * value >> size else value + 1 - (1 << size)), length + size  # type: ignore[return-value]


@lean_kernel
def pass_ac(scan: Bytes, layout: ScanLayout, table: int, position: int) -> int:
    """The bit offset after a block's AC coefficients; -1 for an invalid code."""
    at = u64(position)
    bits, coefficient = load_bits(scan, at >> u64(3)) << (at & u64(7)), u64(1)
    while coefficient < u64(64):
        step = _step(layout, table, u64(SINGLE) if coefficient >= u64(SINGLE_FROM) else u64(0), bits)
        if not step:
            return -1
        # Loaded from the offset before this step, so that the load need not wait for the lookup.
        bits = load_bits(scan, at >> u64(3)) << (at & u64(7)) << (step & u64(63))
        at, coefficient = at + (step & u64(63)), coefficient + (step >> u64(8))
    return np.int64(at)  # type: ignore[return-value]


@lean_kernel
def pass_mcus(scan: Bytes, layout: ScanLayout, place: Place, count: int) -> bool:
    """Move `place` on by `count` MCUs. False if the scan is damaged or ends before that."""
    position, end, blocks = place[0], 8 * (len(scan) - PADDING), layout.blocks
    for _ in range(count):
        for block in range(len(blocks)):
            difference, length = read_dc(scan, layout, blocks[block, 1], position)
            place[1 + blocks[block, 0]] += difference
            position = pass_ac(scan, layout, blocks[block, 2], position + length)
            if length == 0 or position < 0:
                return False
        if position > end:
            return False
    place[0] = position
    return True


@kernel
def find_places(data: Bytes, frame: int, mcus: int, stride: int) -> tuple[Places, int, Bytes]:
    """The place before every `stride`th MCU, where the scan starts, and the scan unstuffed, without padding.

    There are no places if the scan cannot be walked. Raises like `read_layout`.
    """
    layout = read_layout(data, frame)
    scan = unstuff(data, layout.scan_start)
    places, place = np.empty(-(-mcus // stride) * 5, np.int16), np.zeros(4, np.int64)
    for mark in range(len(places) // 5):
        places[5 * mark], places[5 * mark + 1] = place[0] & 0xFFFF, place[0] >> 16
        fits = len(layout.blocks) > 0
        for slot in range(1, 4):
            places[5 * mark + 1 + slot] = place[slot]
            fits &= abs(place[slot]) < 1 << 15
        if not (fits and pass_mcus(scan, layout, place, min(stride, mcus - mark * stride))):
            return places[:0], 0, scan
    return places, layout.scan_start, scan[: len(scan) - PADDING]


@lean_kernel
def seek(scan: Bytes, layout: ScanLayout, place: Place, mcu: int, goal: int, places: Places, stride: int) -> bool:
    """Move `place` from before one MCU to before a later one, by way of the nearest of `places`."""
    mark = min(goal // stride, len(places) // 5 - 1)
    if mark * stride > mcu:
        mcu = mark * stride
        place[0] = np.int64(places[5 * mark]) & 0xFFFF | (np.int64(places[5 * mark + 1]) & 0xFFFF) << 16
        for slot in range(1, 4):
            place[slot] = places[5 * mark + 1 + slot]
    return pass_mcus(scan, layout, place, goal - mcu)
