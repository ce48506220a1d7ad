"""Decoding no more of a file than its crops need."""

import math
from collections.abc import Sequence

import numpy as np
import simplejpeg

from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.decoding.jpeg.region import region_of
from lightning_fastload.vision.geometry import Geometry, window_around
from lightning_fastload.vision.kernels.numba.resize import Pixels, Region

# JPEG's own reduction is a poor filter. It is invisible only while the real resize still shrinks by this much.
_SHRINK_LEFT_TO_RESIZE = 3
_UNTOUCHED = b"\xa5\x0f\x5a\xf0\x3c\x99\xc3\x66"


def decode_windows(image: EncodedImage, geometries: Sequence[Geometry]) -> list[tuple[Pixels, Region]]:
    """From one decode, the pixels that each crop of the stored image reads, perhaps reduced, and its region in them."""
    pixels, (corner_x, corner_y), reduction = _decode_jpeg(image, geometries) or (image.stored_array(), (0, 0), 1)
    windows = []
    for geometry in geometries:
        left, top, right, bottom = geometry.window
        left, top, right, bottom = left - corner_x, top - corner_y, right - corner_x, bottom - corner_y
        x, y = left // reduction, top // reduction
        x0, y0, x1, y1 = geometry.region
        if reduction > 1:
            x0, x1 = ((left + edge) / reduction - x for edge in (x0, x1))
            y0, y1 = ((top + edge) / reduction - y for edge in (y0, y1))
        windows.append((pixels[y : -(-bottom // reduction), x : -(-right // reduction)], (x0, y0, x1, y1)))
    return windows


def _shrink(geometry: Geometry) -> float:
    x0, y0, x1, y1 = geometry.region
    return min((x1 - x0) / geometry.size[0], (y1 - y0) / geometry.size[1])


def _decode_jpeg(image: EncodedImage, geometries: Sequence[Geometry]) -> tuple[Pixels, tuple[int, int], int] | None:
    """Pixels that cover the crops, their corner, and by how much they are reduced. None leaves the file to Pillow."""
    if image.jpeg is None:
        return None
    spare, window = min(map(_shrink, geometries)) / _SHRINK_LEFT_TO_RESIZE, window_around(geometries)
    reduction = 1 if spare < 2 else 2 ** min(3, int(math.log2(spare)))
    data, (left, top, right, bottom) = region_of(image.data, image.jpeg, window, reduction, image.marks)
    height, width = -(-(bottom - top) // reduction), -(-(right - left) // reduction)
    buffer = np.empty(max(height * width * 3, len(_UNTOUCHED)), np.uint8)
    end = buffer[-len(_UNTOUCHED) :].data
    end[:] = _UNTOUCHED
    # For a few pixels several scales give the same size, and the decoder would take the smallest.
    least = {"min_height": height, "min_width": width} if reduction > 1 else {}
    try:
        # Not strict, because rows that are left over draw a warning.
        pixels = simplejpeg.decode_jpeg(data, buffer=buffer, strict=False, **least)
    except ValueError:
        return None
    # After a warning, a fatal error also passes for one, and leaves the buffer as it was.
    return (pixels, (left, top), reduction) if pixels.shape == (height, width, 3) and end != _UNTOUCHED else None
