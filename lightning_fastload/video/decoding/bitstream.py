"""The few facts about a video file that FFmpeg does not tell."""

import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from lightning_fastload.video.decoding.timeline import Keyframe
from lightning_fastload.video.decoding.track import Track

_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_H264_SLICE, _H264_IDR = 1, 5
# The bits of a unit's first byte that tell its type, and their value in a sequence parameter set.
_PARAMETER_SETS = {"h264": (0x1F, 7), "hevc": (0x7E, 33 << 1)}
_JPEG_FRAME_HEADER = re.compile(rb"\xff[\xc0-\xc2]\x00[\x0b\x11]\x08.{8}", re.DOTALL)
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
        slices = (unit for unit in _units(track, packet) if unit[0] & 0x1F in (_H264_SLICE, _H264_IDR))
        kind, header = next(slices, bytes(2))[:2]
        standalone = kind & 0x1F == _H264_IDR
        if not standalone and header not in _H264_INTRA_HEADERS:
            return None
    return Keyframe(0, number, *track.place_of(packet), standalone)


def format_header(track: Track, packet: Any) -> bytes:
    """The part of a packet, if any, that states its frame's size and pixel format."""
    if track.codec == "mjpeg":
        return bytes(found[0]) if (found := _JPEG_FRAME_HEADER.search(packet)) else b""
    if track.codec == "vp9":
        head = bytes(memoryview(packet)[:9])
        return head if packet.is_keyframe or _vp9_rescales(head) else b""
    if track.codec in _PARAMETER_SETS and packet.is_keyframe:
        mask, kind = _PARAMETER_SETS[track.codec]
        return next((unit.rstrip(b"\0") for unit in _units(track, packet) if unit[0] & mask == kind), b"")
    return b""


def orientation_of(frame: Any) -> int:
    """The frame's display matrix, to the nearest quarter turn, as an EXIF orientation."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    signs = np.sign((a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0))
    return _ORIENTATIONS.get(tuple(signs.tolist()), 1)


def _units(track: Track, packet: Any) -> Iterator[bytes]:
    """Of H.264 or HEVC. They follow either a start code or, if the track's setup says how wide it is, their length."""
    data, setup = bytes(packet), track.decoder.extradata or b""
    width_at = 4 if track.codec == "h264" else 21
    if len(setup) <= width_at or setup[0] != 1:
        yield from (unit for unit in data.split(b"\0\0\1")[1:] if len(unit) > 1)
        return
    width, at = setup[width_at] % 4 + 1, 0
    while at + width + 1 < len(data):
        start = at + width
        at = start + int.from_bytes(data[at:start], "big")
        if at - start > 1:
            yield data[start:at]


def _vp9_rescales(head: bytes) -> bool:
    """Whether a shown, predicted frame has the size of none of its three references, as in video calls."""
    bits = f"{int.from_bytes(head, 'big'):0{8 * len(head)}b}"
    flags = bits[5:] if bits[2:4] == "11" else bits[4:]
    # Not a repeat, no keyframe, shown. Unless it is error resilient, two bits more precede the references' 20.
    return flags[:3] == "011" and flags[24 if flags[3] == "1" else 26 :].startswith("000")


def _segment_end(head: bytes) -> int:
    """0 if the file does not say, as when it was recorded live."""
    before, _, rest = head.partition(_MATROSKA_SEGMENT)
    if not rest or not rest[0]:
        return 0
    width = 9 - rest[0].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(rest[:width], "big") & unknown
    return 0 if length == unknown else len(before) + len(_MATROSKA_SEGMENT) + width + length
