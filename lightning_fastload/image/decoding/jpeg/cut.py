"""Cutting a rectangle of MCUs out of a baseline JPEG, as a smaller JPEG that decodes to the very same pixels.

No decoder that comes as a wheel can decode a region. Walking past the rest costs far less than decoding it.
"""

import numpy as np
from numpy import uint64 as u64
from numpy.typing import NDArray

from lightning_fastload.core.jit import kernel, lean_kernel
from lightning_fastload.image.decoding.jpeg.scan import (
    PADDING,
    Place,
    Places,
    has_ff,
    load_bits,
    pass_ac,
    read_dc,
    seek,
    store_bits,
    unstuff,
)
from lightning_fastload.image.decoding.jpeg.tables import DC_CATEGORIES, Bytes, ScanLayout, read_layout

Writer = NDArray[np.int64]
"""The bytes written so far, the bits that do not fill a byte yet, and how many those are."""

_DC_TABLE_BYTES = 4 + 17 + DC_CATEGORIES


@kernel
def cut(data: Bytes, frame: int, box: tuple[int, int, int, int], places: Places, stride: int) -> Bytes:
    """The JPEG of `box`, whose left and top lie on MCU borders. Empty if the scan cannot be walked.

    The first two arguments, and the IndexError that it may raise, are those of `read_layout`. With `places`, `data`
    is a marked file.
    """
    layout = read_layout(data, frame)
    if len(layout.blocks) == 0:
        return np.empty(0, np.uint8)
    scan = data[layout.scan_start :] if len(places) else unstuff(data, layout.scan_start)
    left, top, right, bottom = box
    per_row = -(-(data[frame + 2] * 256 + data[frame + 3]) // layout.mcu_width)
    first, columns = left // layout.mcu_width, -(-(right - left) // layout.mcu_width)
    rows = range(top // layout.mcu_height, -(-bottom // layout.mcu_height))
    # At worst every byte is stuffed. Each row also gets up to three longer DC codes.
    out = np.empty(layout.scan_start + 4 * _DC_TABLE_BYTES + 2 * len(scan) + 32 * len(rows), np.uint8)
    writer, codes = np.zeros(3, np.int64), np.zeros((4, DC_CATEGORIES, 2), np.int64)
    if not _write_header(data, layout, codes, out, writer):
        return out[:0]
    for index, side in enumerate((bottom - top, right - left)):
        out[frame + 2 * index], out[frame + 2 * index + 1] = side >> 8, side & 255
    place, written_dc, passed = np.zeros(4, np.int64), np.zeros(4, np.int64), 0
    for row in rows:
        start = row * per_row + first
        if not (
            seek(scan, layout, place, passed, start, places, stride)
            and _write_first_mcu(scan, layout, place, written_dc, codes, out, writer)
        ):
            return out[:0]
        position, passed = place[0], start + columns
        if not seek(scan, layout, place, start + 1, passed, places, stride):
            return out[:0]
        _copy_bits(scan, position, place[0], out, writer)
        written_dc[:] = place
    _put(127, 7, out, writer)
    out[writer[0]], out[writer[0] + 1] = 0xFF, 0xD9
    return out[: writer[0] + 2]


@kernel
def _write_header(data: Bytes, layout: ScanLayout, codes: NDArray[np.int64], out: Bytes, writer: Writer) -> bool:
    """The file's own header, with DC tables that can code any difference. Fills `codes` with each code and length.

    Optimised tables lack the categories that their file never needed. Adding them at the greatest length leaves the
    other codes as they are.
    """
    at = layout.scan_header
    for index in range(at):
        out[index] = data[index]
    for table in range(4):
        if not (layout.blocks[:, 1] == table).any():
            continue
        for index, byte in enumerate((0xFF, 0xC4, 0, _DC_TABLE_BYTES - 2, table)):
            out[at + index] = byte
        code = count = 0
        for length in range(1, 17):
            code, before = 2 * code, count
            for index in range(layout.counts[table, length] + (DC_CATEGORIES if length == 16 else 0)):
                own = index < layout.counts[table, length]
                category = np.int64(layout.symbols[table, count]) if own else index - layout.counts[table, length]
                if codes[table, category, 1] == 0:
                    codes[table, category, 0], codes[table, category, 1] = code, length
                    out[at + 21 + count] = category
                    code, count = code + 1, count + 1
                elif own:
                    return False
            out[at + 4 + length] = count - before
        if code >= 1 << 16:
            return False
        at += _DC_TABLE_BYTES
    for index in range(layout.scan_header, layout.scan_start):
        out[at] = data[index]
        at += 1
    writer[0] = at
    return True


@lean_kernel
def _write_first_mcu(
    scan: Bytes,
    layout: ScanLayout,
    place: Place,
    written_dc: Place,
    codes: NDArray[np.int64],
    out: Bytes,
    writer: Writer,
) -> bool:
    """Its DC values are coded as differences from a block that was cut away, so they are coded anew."""
    for block in range(len(layout.blocks)):
        slot, table = 1 + layout.blocks[block, 0], layout.blocks[block, 1]
        difference, length = read_dc(scan, layout, table, place[0])
        place[slot] += difference
        difference, written_dc[slot] = place[slot] - written_dc[slot], place[slot]
        category = 0
        while abs(difference) >> category:
            category += 1
        start = place[0] + length
        place[0] = pass_ac(scan, layout, layout.blocks[block, 2], start)
        if length == 0 or category >= DC_CATEGORIES or not 0 <= place[0] <= 8 * (len(scan) - PADDING):
            return False
        _put(codes[table, category, 0], codes[table, category, 1], out, writer)
        _put(difference - (difference < 0) & (1 << category) - 1, category, out, writer)
        _copy_bits(scan, start, place[0], out, writer)
    return True


@lean_kernel
def _put(bits: int, count: int, out: Bytes, writer: Writer) -> None:
    at, pending, count = writer[0], writer[1] << count | bits, writer[2] + count
    while count >= 8:
        count -= 8
        out[at], out[at + 1] = pending >> count & 255, 0
        at += 2 if out[at] == 0xFF else 1
    writer[0], writer[1], writer[2] = at, pending & (1 << count) - 1, count


@lean_kernel
def _copy_bits(scan: Bytes, start: int, end: int, out: Bytes, writer: Writer) -> None:
    while start < end:
        if writer[2] == 0:
            at = u64(writer[0])
            while start + 56 <= end:
                word = load_bits(scan, start >> 3) << u64(start & 7)
                start += 56
                if not has_ff(word >> u64(8)):
                    store_bits(out, at, word)
                    at += u64(7)
                    continue
                for index in range(7):
                    byte = word >> u64(56 - 8 * index) & u64(255)
                    out[at], out[at + u64(1)] = byte, 0
                    at += u64(1) + u64(byte == 0xFF)
            writer[0] = at
        count = min(8 - writer[2], end - start)
        _put(np.int64(load_bits(scan, start >> 3) << u64(start & 7) >> u64(1) >> u64(63 - count)), count, out, writer)
        start += count
