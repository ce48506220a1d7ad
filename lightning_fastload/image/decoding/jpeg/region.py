"""The smallest JPEG from which a window of a larger one decodes to exactly the same pixels."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from lightning_fastload.image.decoding.jpeg.cut import cut
from lightning_fastload.image.decoding.jpeg.header import JpegHeader, Marks
from lightning_fastload.image.decoding.jpeg.scan import MARK_BYTES, PADDING, find_places
from lightning_fastload.image.decoding.jpeg.tables import Bytes

Box = tuple[int, int, int, int]

# Below this, decoding everything takes no longer than setting up a walk.
_SMALLEST_CUT_BYTES = 12_000
# Without marks, walking the scan and copying a region cost about as much as decoding this share of it.
_WALK_COST = 0.35
_MOST_MARK_SHARE = 0.08
_SHORTEST_STRIDE = 2
_MOST_MARKED_BYTES = 1 << 28  # Bit offsets have 32 bits.
# Upsampled chroma depends on the next sample, and the decoder changes its method for very narrow images.
_CHROMA_REACH, _NARROWEST = 2, 6
_NO_MARKS = Marks(0, 0, 0, 1)


class Region(NamedTuple):
    data: bytes | bytearray | Bytes
    box: Box
    """Left, top, right and bottom of what `data` shows of the original."""


def region_of(data: bytes, header: JpegHeader, window: Box, reduction: int, marks: Marks | None) -> Region:
    """A JPEG that covers `window`, for a decoder that shrinks it by `reduction`."""
    if header.progressive:
        return Region(data, (0, 0, header.width, header.height))
    (left, top, right, bottom), (mcu_width, mcu_height) = window, header.mcu_size
    if mcu_width > 8:
        left, right = left - _NARROWEST * reduction, right + _NARROWEST * reduction
    if mcu_height > 8:
        top, bottom = top - _CHROMA_REACH * reduction, bottom + _CHROMA_REACH * reduction
    left, top = max(0, left - left % mcu_width), max(0, top - top % mcu_height)
    right, bottom = min(header.width, right), min(header.height, bottom)
    saved = 1 - (right - left) * (bottom - top) / (header.width * bottom)
    if marks is not None or (saved > _WALK_COST and len(data) >= _SMALLEST_CUT_BYTES):
        box, (_, scan_end, count, stride) = (left, top, right, bottom), marks or _NO_MARKS
        places = np.frombuffer(data, np.int16, 5 * count, scan_end)
        with suppress(IndexError):
            if len(smaller := cut(np.frombuffer(data, np.uint8), header.height_offset, box, places, stride)):
                return Region(smaller, box)
    # The decoder has no region option, but it stops at the height that the header claims.
    shorter = bytearray(data if marks is None else marks.unmark(data))
    shorter[header.height_offset : header.height_offset + 2] = bottom.to_bytes(2, "big")
    return Region(shorter, (0, 0, header.width, bottom))


def mark(data: bytes, header: JpegHeader) -> tuple[bytes, Marks] | None:
    """The file in a form that spares `region_of` nearly all its walk. None if it does not fit the scheme."""
    if header.progressive or not PADDING / _MOST_MARK_SHARE <= len(data) <= _MOST_MARKED_BYTES:
        return None
    mcus = -(-header.width // header.mcu_size[0]) * -(-header.height // header.mcu_size[1])
    stride = max(_SHORTEST_STRIDE, int(mcus * MARK_BYTES / (_MOST_MARK_SHARE * len(data))) + 1)
    try:
        places, start, scan = find_places(np.frombuffer(data, np.uint8), header.height_offset, mcus, stride)
    except IndexError:
        return None
    if len(places) == 0:
        return None
    # The places double as the padding that the walk expects after a scan.
    marked = b"".join([data[:start], scan.tobytes(), places.tobytes().ljust(PADDING, b"\0")])
    return marked, Marks(start, start + len(scan), len(places) // 5, stride)
