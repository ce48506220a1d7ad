"""What it takes to walk a baseline JPEG's scan: the blocks of an MCU, and lookup tables for its Huffman codes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.jit import kernel

PEEK_BITS = 11
SINGLE = 1 << PEEK_BITS
"""Where in a row of `steps` the entries start that pass exactly one code."""
SINGLE_FROM = 56
"""From this coefficient on, several codes at once might run past the end of a block that has no end code."""
DC_CATEGORIES = 12

Bytes = NDArray[np.uint8]


class ScanLayout(NamedTuple):
    """Tables 0 to 3 are for DC and 4 to 7 for AC."""

    blocks: NDArray[np.int64]
    """Per block of an MCU: its component, DC table and AC table. Empty if the file does not fit the scheme."""
    steps: NDArray[np.uint16]
    """By table and next bits. AC: bits to pass, plus 256 times the coefficients passed. DC: the code's length, plus
    256 times its category. 0 for a longer code."""
    counts: NDArray[np.int64]
    """By table and length, the number of codes."""
    symbols: Bytes
    mcu_width: int
    mcu_height: int
    scan_header: int
    """The offset of the start-of-scan marker."""
    scan_start: int


@kernel(boundscheck=True)
def read_layout(data: Bytes, frame: int) -> ScanLayout:
    """`data` has passed `parse_jpeg_header`, and `frame` is where its height stands. May raise IndexError."""
    counts, symbols = np.zeros((8, 17), np.int64), np.zeros((8, 256), np.uint8)
    position, fits = 2, True
    while data[position + 1] != 0xDA:
        at, end = position + 4, position + 2 + (data[position + 2] * 256 + data[position + 3])
        if data[position + 1] == 0xDD:
            fits &= data[at] == 0 and data[at + 1] == 0  # Restart markers would have to be renumbered.
        while data[position + 1] == 0xC4 and at < end:
            fits &= data[at] & 0xEC == 0
            table, total = np.int64(data[at]) // 16 % 2 * 4 + np.int64(data[at]) % 4, 0
            for length in range(1, 17):
                counts[table, length] = data[at + length]
                total += data[at + length]
            for index in range(total):
                symbols[table, index] = data[at + 17 + index]
            at += 17 + total
        position = end
    components = np.int64(data[frame + 4])
    across, down = (1, 1) if components == 1 else divmod(np.int64(data[frame + 6]).item(), 16)
    blocks, steps = np.empty((across * down + components - 1, 3), np.int64), np.zeros((8, 2 * SINGLE), np.uint16)
    built = np.zeros(8, np.bool_)
    for block in range(len(blocks)):
        component = max(0, block - across * down + 1)
        selector = np.int64(data[position + 6 + 2 * component])
        fits &= data[position + 5 + 2 * component] == data[frame + 5 + 3 * component] and selector & 0xCC == 0
        blocks[block, 0], blocks[block, 1], blocks[block, 2] = component, selector >> 4 & 3, 4 + (selector & 3)
        for table in blocks[block, 1:]:
            if not built[table]:
                built[table] = True
                fits &= _build_steps(counts[table], symbols[table], table >= 4, steps[table])
    scan_start = position + 2 + (data[position + 2] * 256 + data[position + 3])
    return ScanLayout(
        blocks if fits else blocks[:0], steps, counts, symbols, 8 * across, 8 * down, position, scan_start
    )


@kernel(forceinline=True)
def step_of(symbol: int, length: int, is_ac: bool) -> int:
    if not is_ac:
        return length + 256 * symbol
    zeros, size = symbol >> 4, symbol & 15
    return length + size + 256 * (zeros + 1 if size or zeros == 15 else 64)


@kernel
def _build_steps(counts: NDArray[np.int64], symbols: Bytes, is_ac: bool, steps: NDArray[np.uint16]) -> bool:
    single, lengths = steps[SINGLE:], np.full(SINGLE, PEEK_BITS + 1, np.uint8)
    code = index = 0
    for length in range(1, 17):
        if code + counts[length] >= 1 << length:
            return False
        for _ in range(counts[length]):
            if not is_ac and symbols[index] >= DC_CATEGORIES:
                return False
            if length <= PEEK_BITS:
                first, last = code << PEEK_BITS - length, code + 1 << PEEK_BITS - length
                single[first:last] = step_of(np.int64(symbols[index]), length, is_ac)
                lengths[first:last] = length
            code, index = code + 1, index + 1
        code *= 2
    for bits in range(SINGLE if is_ac else 0):
        # A code's value bits need not be in view, so one lookup passes two or three coefficients.
        step = np.int64(single[bits])
        while 0 < step & 255 < PEEK_BITS and step >> 8 <= 64 - SINGLE_FROM:
            rest = bits << (step & 255) & SINGLE - 1
            if (step & 255) + lengths[rest] > PEEK_BITS:
                break
            step += single[rest]
        steps[bits] = step
    return index > 0
