"""The values of an ordinary mask: a PNG of one byte a pixel. Pillow takes several times as long to give them."""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from lightning_fastload.core.jit import kernel
from lightning_fastload.image.decoding.encoded import MOST_PIXELS

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_HEADER, _CHUNK = struct.Struct(">IIBB3s"), struct.Struct(">I4s")
_GREY, _PALETTE = 0, 3
_ABOVE, _AVERAGE, _PAETH = 2, 3, 4


class PlainPng(NamedTuple):
    size: tuple[int, int]
    has_palette: bool
    compressed: bytes

    @classmethod
    def of(cls, data: bytes) -> "PlainPng | None":
        """None for any other file, also one that is interlaced, has an orientation or is cut short."""
        if not data.startswith(_START) or len(data) < len(_START) + _HEADER.size:
            return None
        width, height, bits, colours, methods = _HEADER.unpack_from(data, len(_START))
        if bits != 8 or colours not in (_GREY, _PALETTE) or any(methods) or not 0 < width * height <= MOST_PIXELS:
            return None
        at, pieces = 8, list[bytes]()
        while at + _CHUNK.size <= len(data):
            length, name = _CHUNK.unpack_from(data, at)
            if name == b"eXIf":
                return None
            if name == b"IEND":
                return cls((width, height), colours == _PALETTE, b"".join(pieces))
            if name == b"IDAT":
                pieces.append(data[at + _CHUNK.size : at + _CHUNK.size + length])
            at += _CHUNK.size + length + 4
        return None

    def values(self) -> NDArray[np.uint8] | None:
        """None if the file is damaged."""
        (width, height), stream = self.size, zlib_ng.decompressobj()
        try:
            rows = np.frombuffer(stream.decompress(self.compressed, height * (width + 1) + 1), np.uint8)
        except zlib_ng.error:  # type: ignore[misc]
            return None
        if len(rows) != height * (width + 1) or not stream.eof or rows[:: width + 1].max() > _PAETH:
            return None
        return _unfiltered(rows.reshape(height, -1))


@kernel
def _unfiltered(rows: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Each row starts with the number of its filter, which says what its bytes are the differences from."""
    height, width = len(rows), rows.shape[1] - 1
    values = np.empty((height + 1, width), np.uint8)
    values[0] = 0
    for y in range(height):
        kind, given, above, line = rows[y, 0], rows[y, 1:], values[y], values[y + 1]
        if kind == 0:
            for x in range(width):
                line[x] = given[x]
        elif kind == _ABOVE:
            for x in range(width):
                line[x] = given[x] + above[x]
        else:
            left = corner = np.int64(0)
            for x in range(width):
                guess, up = left, np.int64(above[x])
                if kind == _AVERAGE:
                    guess = (left + up) >> 1
                elif kind == _PAETH and up != corner:
                    from_left, from_up, from_corner = abs(up - corner), abs(left - corner), abs(left + up - 2 * corner)
                    if from_left > from_up or from_left > from_corner:
                        guess = up if from_up <= from_corner else corner
                left, corner = (guess + np.int64(given[x])) & 255, up
                line[x] = left
    return values[1:]
