"""Pillow's antialiased resize, in SIMD code where there is a wheel for it."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

try:
    import cykooz_resizer as simd
except ImportError:
    simd = None  # type: ignore[assignment]

Region = tuple[float, float, float, float]


def pillow_filter(bicubic: bool) -> Image.Resampling:
    return Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR


def resize(pixels: NDArray[np.uint8], region: Region, size: tuple[int, int], bicubic: bool) -> NDArray[np.uint8]:
    """Resize `region` of (H, W, 3) pixels to a width and height. The result must not be written to."""
    height, width = pixels.shape[:2]
    left, top, right, bottom = max(0, region[0]), max(0, region[1]), min(width, region[2]), min(height, region[3])
    if (left, top, right, bottom, *size) == (0, 0, width, height, width, height):
        return np.ascontiguousarray(pixels).view()
    if simd is None:
        return np.asarray(Image.fromarray(pixels).resize(size, pillow_filter(bicubic), (left, top, right, bottom)))
    options = _options(bicubic)
    if (left, top, right, bottom) != (0, 0, width, height):
        options = options.copy()
        # A hair smaller, because left + (right - left) can round to beyond the edge, which the library refuses.
        options.crop_box = simd.CropBox(left, top, (right - left) * (1 - 1e-12), (bottom - top) * (1 - 1e-12))
    target = simd.ImageData(*size, simd.PixelType.U8x3)
    _resizer().resize(simd.ImageData(width, height, simd.PixelType.U8x3, pixels.tobytes()), target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(size[1], size[0], 3)


@cache
def _resizer() -> Any:
    return simd.Resizer()


@lru_cache(maxsize=2)
def _options(bicubic: bool) -> Any:
    kind = simd.FilterType.catmull_rom if bicubic else simd.FilterType.bilinear
    return simd.ResizeOptions(simd.ResizeAlg.convolution(kind), use_alpha=False)
