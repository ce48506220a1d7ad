"""From a decoded frame to RGB, rounded to the nearest level and with chroma interpolated, as DALI does it.

swscale's quick conversion repeats chroma and rounds down. Its accurate one takes longer than decoding, and cannot be
limited to a crop. So a kernel converts the common formats, and leaves the others to the accurate one.
"""

import re
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.jit import kernel, lean_kernel
from lightning_fastload.video.decoding.pyav import av
from lightning_fastload.vision.kernels.numba.resize import Pixels

BT709, BT601 = 1, 5
LUMA_WEIGHTS = {
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    **dict.fromkeys((2, BT601, 6), (0.299, 0.114)),
    **dict.fromkeys((9, 10), (0.2627, 0.0593)),
}
"""Of red and blue, by the matrix's number in ITU-T H.273. 2 stands for "unspecified"."""

_ACCURATE = 0x2 | 0x2000 | 0x40000  # swscale's BILINEAR, FULL_CHR_H_INT and ACCURATE_RND.
_FULL_RANGE = 2
_PLANAR = re.compile(r"yuv(j?)(420|422|444)p(?:(10|12)le)?")
_HALVED = {"420": (1, 1), "422": (1, 0), "444": (0, 0)}
_FRACTION_BITS = 20

Window = tuple[int, int, int, int]
Row = NDArray[np.int32]


def to_luma_and_chroma(colour_matrix: int) -> NDArray[np.float64]:
    """The matrix from RGB between 0 and 1 to luma between 0 and 1, and chroma between -0.5 and 0.5."""
    red, blue = LUMA_WEIGHTS[colour_matrix]
    luma = np.array([red, 1 - red - blue, blue])
    return np.stack([luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)])


class Converter:
    """One serves many frames, because setting swscale up takes long."""

    def __init__(self) -> None:
        self._swscale = av.video.reformatter.VideoReformatter()

    def to_rgb(self, frame: Any, size: tuple[int, int], window: Window) -> Pixels:
        """A window of the frame, once that has this width and height: a stream may change its size on the way."""
        left, top, right, bottom = window
        if (frame.width, frame.height) != size or not (planar := _planar_format(frame)):
            rgb: Any = self._swscale.reformat(frame, *size, "rgb24", interpolation=_ACCURATE, threads=1)
            return rgb.to_ndarray()[top:bottom, left:right]
        bits, full_range = int(planar[3] or 8), bool(planar[1]) or frame.color_range == _FULL_RANGE
        dtype = np.uint8 if bits == 8 else np.uint16
        luma, blue, red = (np.frombuffer(plane, dtype).reshape(plane.height, -1) for plane in frame.planes)
        pixels = np.empty((bottom - top, right - left, 3), np.uint8)
        factors = _factors(frame.colorspace, full_range, bits)
        _convert(luma, blue, red, (frame.planes[1].width, *_HALVED[planar[2]]), factors, left, top, pixels)
        return pixels


def _planar_format(frame: Any) -> re.Match[str] | None:
    """None unless the kernel can convert the frame. At an odd size, DALI stretches the chroma as swscale does."""
    if frame.width % 2 or frame.height % 2 or frame.interlaced_frame or frame.planes[0].line_size < 0:
        return None
    return _PLANAR.fullmatch(frame.format.name) if frame.colorspace in LUMA_WEIGHTS else None


@cache
def _factors(colour_matrix: int, full_range: bool, bits: int) -> NDArray[np.int32]:
    """For red, green and blue: the factors of luma and of 16 times each chroma, and a constant, in fixed point."""
    unit = 1 << bits - 8
    spans = np.full(3, (1 << bits) - 1) if full_range else unit * np.array([219, 224, 224])
    zeros, gains = unit * np.array([0 if full_range else 16, 128, 128]), np.array([1, 16, 16])
    matrix = np.rint(np.linalg.inv(to_luma_and_chroma(colour_matrix)) * (255 << _FRACTION_BITS) / (spans * gains))
    return np.column_stack([matrix, (1 << _FRACTION_BITS - 1) - matrix @ (zeros * gains)]).astype(np.int32)


@kernel
def _convert(
    luma: np.ndarray,
    blue: np.ndarray,
    red: np.ndarray,
    chroma: tuple[int, int, int],
    factors: NDArray[np.int32],
    left: int,
    top: int,
    pixels: Pixels,
) -> None:
    """`chroma` is the width of its planes, and 1 each if they are halved across and down."""
    (height, width, _), rows = pixels.shape, pixels.reshape(len(pixels), -1)
    blended, blues, reds = np.empty(width + 4, np.int32), np.empty(width + 4, np.int32), np.empty(width + 4, np.int32)
    skipped = left & chroma[1]
    for y in range(height):
        _upsample(blue, chroma, left, top + y, width, blended, blues)
        _upsample(red, chroma, left, top + y, width, blended, reds)
        _mix(luma[top + y, left : left + width], blues[skipped:], reds[skipped:], factors, rows[y])


@lean_kernel
def _upsample(
    plane: np.ndarray, chroma: tuple[int, int, int], left: int, y: int, width: int, blended: Row, target: Row
) -> None:
    """16 times the chroma of a row's pixels, in whole pairs if it is halved. Each sample lies amid its pixels."""
    columns, across, down = chroma
    row = y >> down
    near, far = plane[row], plane[min(max(row + down * (2 * (y & 1) - 1), 0), len(plane) - 1)]
    first, stop = left >> across, (left + width + across) >> across
    if not across:
        near = near[first:stop]
        for x in range(len(near)):
            target[x] = 16 * near[x]
        return
    before, after = max(first - 1, 0), min(stop, columns - 1)
    blended[0], blended[stop - first + 1] = 3 * near[before] + far[before], 3 * near[after] + far[after]
    near, far = near[first:stop], far[first:stop]
    for x in range(len(near)):
        blended[x + 1] = 3 * near[x] + far[x]
    for x in range(len(near)):
        own = 3 * blended[x + 1]
        target[2 * x], target[2 * x + 1] = own + blended[x], own + blended[x + 2]


@lean_kernel
def _mix(luma: np.ndarray, blue: Row, red: Row, factors: NDArray[np.int32], target: NDArray[np.uint8]) -> None:
    gain, r_red, g_blue, g_red, b_blue = factors[0, 0], factors[0, 2], factors[1, 1], factors[1, 2], factors[2, 1]
    r_shift, g_shift, b_shift = factors[0, 3], factors[1, 3], factors[2, 3]
    for x in range(len(luma)):
        grey, cb, cr = gain * np.int32(luma[x]), blue[x], red[x]
        target[3 * x] = _level(grey + r_red * cr + r_shift)
        target[3 * x + 1] = _level(grey + g_blue * cb + g_red * cr + g_shift)
        target[3 * x + 2] = _level(grey + b_blue * cb + b_shift)


@lean_kernel
def _level(value: int) -> Any:
    # numba widens to 64 bits, which would halve the lanes.
    return min(max(np.int32(np.int32(value) >> _FRACTION_BITS), np.int32(0)), np.int32(255))
