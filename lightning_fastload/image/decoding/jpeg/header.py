"""Recognising the ordinary, complete JPEGs that every fast decoder reads alike. Pillow judges all other files."""

import struct
from typing import NamedTuple

_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_HUFFMAN_TABLES, _START_OF_SCAN, _QUANTISATION_TABLES, _RESTART_INTERVAL, _COMMENT = 0xC4, 0xDA, 0xDB, 0xDD, 0xFE
_EXIF, _ADOBE = 0xE1, 0xEE
_PASSED_OVER = {_HUFFMAN_TABLES, _QUANTISATION_TABLES, _RESTART_INTERVAL, _COMMENT, *range(0xE0, 0xF0)}
_ORDINARY_SAMPLING = {b"\x11", b"\x22", b"\x11\x11\x11", b"\x21\x11\x11", b"\x12\x11\x11", b"\x22\x11\x11"}
_ORIENTATION_TAG, _SHORT = 0x0112, 3


class JpegHeader(NamedTuple):
    width: int
    height: int
    orientation: int
    progressive: bool
    height_offset: int
    """Where the frame header stores the height."""
    mcu_size: tuple[int, int]
    """The width and height of the units that the scan codes one after another."""


class Marks(NamedTuple):
    """What makes a file *marked*: its scan is unstuffed, and followed by a decoder's state before every few MCUs."""

    scan_start: int
    scan_end: int
    places: int
    stride: int

    def unmark(self, data: bytes) -> bytes:
        """An ordinary JPEG with the original's pixels."""
        scan = bytes(data[self.scan_start : self.scan_end]).replace(b"\xff", b"\xff\0")
        return b"".join([data[: self.scan_start], scan, b"\xff\xd9"])


def parse_jpeg_header(data: bytes) -> JpegHeader | None:
    """The header of an 8-bit, Huffman-coded grey or YCbCr JPEG that has its end marker; otherwise None."""
    if not data.startswith(b"\xff\xd8"):
        return None
    position, frame, progressive, orientation = 2, 0, False, None
    while position + 4 <= len(data) and data[position] == 0xFF:
        marker, start = data[position + 1], position + 4
        position += 2 + (data[position + 2] << 8 | data[position + 3])
        if not start <= position <= len(data):
            return None
        if marker == _START_OF_SCAN:
            if not frame or position == start or data.rfind(b"\xff\xd9", position) < 0:
                return None
            height, width, components = struct.unpack_from(">HHB", data, frame + 1)
            in_one_scan = data[start] == components
            if width and height and (progressive or in_one_scan):
                across, down = (1, 1) if components == 1 else divmod(data[frame + 7], 16)
                return JpegHeader(width, height, orientation or 1, progressive, frame + 1, (8 * across, 8 * down))
            return None
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE) and not frame and _is_ordinary(data[start:position]):
            frame, progressive = start, marker == _PROGRESSIVE
        elif marker == _EXIF and orientation is None and data.startswith(b"Exif\0\0", start):
            orientation = exif_orientation(data[start:position])
        elif marker not in _PASSED_OVER or (marker == _ADOBE and data[start + 11 : start + 12] != b"\1"):
            return None
    return None


def exif_orientation(exif: bytes) -> int:
    """The orientation in an EXIF block; 1 if it has none that is valid."""
    tiff = exif.removeprefix(b"Exif\0\0")
    order = {b"II": "<", b"MM": ">"}.get(tiff[:2])
    if order is None:
        return 1
    try:
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == _ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("H" if kind == _SHORT else "I"), tiff, entry + 8)
                return value if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1


def _is_ordinary(frame: bytes) -> bool:
    if len(frame) < 6 or frame[0] != 8 or len(frame) != 6 + 3 * frame[5]:
        return False
    return frame[7::3] in _ORDINARY_SAMPLING and frame[6::3] != b"RGB"
