"""Decoding no more of a file than its crop needs, and resizing that with antialiasing."""

import math

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from lightning_fastload.image.crops import Crop
from lightning_fastload.image.encoded import EncodedImage
from lightning_fastload.image.jpeg_header import JpegHeader
from lightning_fastload.image.resize import resize

Pixels = NDArray[np.uint8]

# JPEG's own reduction is a poor filter. It is invisible only while the real resize still shrinks by this much.
_SHRINK_LEFT_TO_RESIZE = 3
# Upsampled chroma depends on the next row of samples.
_ROWS_BELOW = 4
_UNTOUCHED = b"\xa5\x0f\x5a\xf0\x3c\x99\xc3\x66"


def decode_crop(image: EncodedImage, crop: Crop) -> Pixels:
    """The (H, W, 3) pixels of a crop of the stored image, resized but not yet flipped or transposed."""
    decoded = None if image.jpeg is None else _decode_jpeg(image.data, image.jpeg, crop)
    pixels, reduction = decoded or (np.asarray(image.stored_pixels()), 1)
    left, top, right, bottom = crop.window
    x, y = left // reduction, top // reduction
    window = pixels[y : -(-bottom // reduction), x : -(-right // reduction)]
    x0, y0, x1, y1 = crop.region
    if reduction > 1:
        x0, x1 = ((left + edge) / reduction - x for edge in (x0, x1))
        y0, y1 = ((top + edge) / reduction - y for edge in (y0, y1))
    return resize(window, (x0, y0, x1, y1), crop.size, crop.bicubic)


def _decode_jpeg(data: bytes, header: JpegHeader, crop: Crop) -> tuple[Pixels, int] | None:
    """The image down to the crop's last row, and by how much it is reduced. None leaves the verdict to Pillow."""
    x0, y0, x1, y1 = crop.region
    spare = min((x1 - x0) / crop.size[0], (y1 - y0) / crop.size[1]) / _SHRINK_LEFT_TO_RESIZE
    reduction = 1 if spare < 2 else 2 ** min(3, int(math.log2(spare)))
    rows = header.height if header.progressive else min(header.height, crop.window[3] + _ROWS_BELOW * reduction)
    source: bytes | bytearray = data
    if rows < header.height:
        # The decoder has no region option, but it stops at the height that the header claims.
        source = bytearray(data)
        source[header.height_offset : header.height_offset + 2] = rows.to_bytes(2, "big")
    height, width = -(-rows // reduction), -(-header.width // reduction)
    buffer = np.empty(max(height * width * 3, len(_UNTOUCHED)), np.uint8)
    end = buffer[-len(_UNTOUCHED) :].data
    end[:] = _UNTOUCHED
    try:
        # Not strict, because the rows left over draw a warning.
        pixels = simplejpeg.decode_jpeg(source, min_height=height, min_width=width, buffer=buffer, strict=False)
    except ValueError:
        return None
    # After a warning, a fatal error also passes for one, and leaves the buffer as it was.
    return (pixels, reduction) if pixels.shape == (height, width, 3) and end != _UNTOUCHED else None
