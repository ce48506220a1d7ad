"""The few facts about a video file that FFmpeg does not tell."""

import re
import struct
from typing import Any

import numpy as np

from lightning_fastload.video.timeline import Keyframe
from lightning_fastload.video.track import Track

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_H264_SLICE, _H264_IDR = 1, 5
_H264_SLICE_START = re.compile(rb"\x00\x00\x01([\x01\x21\x41\x61\x25\x45\x65].)", re.DOTALL)
# Macroblock 0, then slice type 7 or 2, in Exp-Golomb code.
_H264_INTRA_HEADERS = (0x88, *range(0xB0, 0xC0))
# By the signs of the display matrix's upper left corner.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


def is_truncated(track: Track, packets: int) -> bool:
    """Whether the file ends before its own headers say, given how many packets it has. FFmpeg just stops there."""
    size = track.container.size
    if track.format == "mov":
        entries = track.stream.index_entries
        return len(entries) > 0 and entries[len(entries) - 1].pos + entries[len(entries) - 1].size > size
    if track.format == "avi":
        # Either alone is harmless: counts are often wrong, and only the index at the end may be missing.
        (length,) = struct.unpack_from("<I", track.head, 4)
        return size < length + 8 < 2**32 and packets < track.stream.frames
    return track.format == "matroska" and _segment_end(track.head) > size


def keyframe_of(track: Track, number: int, packet: Any) -> Keyframe | None:
    """None unless decoding can begin at this packet. Its `frame` is still to be found."""
    if not packet.is_keyframe:
        return None
    standalone = True
    if track.codec == "h264":
        # Containers also flag the start of a gradual refresh, whose frames come out only nearly right.
        kind, header = _first_h264_slice(bytes(packet), track.decoder.extradata or b"")
        standalone = kind & 0x1F == _H264_IDR
        if not standalone and header not in _H264_INTRA_HEADERS:
            return None
    return Keyframe(0, number, *track.place_of(packet), standalone)


def orientation_of(frame: Any) -> int:
    """The frame's display matrix, to the nearest quarter turn, as an EXIF orientation."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    signs = np.sign((a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0))
    return _ORIENTATIONS.get(tuple(signs.tolist()), 1)


def _first_h264_slice(data: bytes, setup: bytes) -> bytes:
    """Its first two bytes. Units follow either a start code or, if `setup` says how wide it is, their length."""
    if len(setup) < 5 or setup[0] != 1:
        return found[1] if (found := _H264_SLICE_START.search(data)) else bytes(2)
    width, at = setup[4] % 4 + 1, 0
    while at + width + 1 < len(data):
        if data[at + width] & 0x1F in (_H264_SLICE, _H264_IDR):
            return data[at + width : at + width + 2]
        at += width + int.from_bytes(data[at : at + width], "big")
    return bytes(2)


def _segment_end(head: bytes) -> int:
    """0 if the file does not say, as when it was recorded live."""
    before, _, rest = head.partition(_MATROSKA_SEGMENT)
    if not rest or not rest[0]:
        return 0
    width = 9 - rest[0].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(rest[:width], "big") & unknown
    return 0 if length == unknown else len(before) + len(_MATROSKA_SEGMENT) + width + length
