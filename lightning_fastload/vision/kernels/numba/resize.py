"""Pillow's antialiased resize, several times faster."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from PIL import Image

from lightning_fastload.vision.kernels.numba.resample import TILE, resample

Pixels = NDArray[np.uint8]
Region = tuple[float, float, float, float]

# Beyond this, the filter's weights get too small for the kernel's 16 bits.
_MOST_SHRINK = 32
_UNUSED = np.empty(0, np.float32)


def resize(pixels: Pixels, region: Region, size: tuple[int, int], bicubic: bool, mirrored: bool = False) -> Pixels:
    """Resize `region` of (H, W, 3) pixels to a width and height. The result is read-only if it may be `pixels`."""
    if not mirrored and (*region, *pixels.shape[1::-1]) == (0, 0, *size, *size):
        return as_strided(pixels, writeable=False) if pixels.flags.c_contiguous else pixels.copy()
    target = np.empty((1, size[1], 3 * size[0]), np.uint8)
    resize_into(pixels, region, bicubic, target, mirrored)
    return target.reshape(size[1], size[0], 3)


def resize_into(
    pixels: Pixels,
    region: Region,
    bicubic: bool,
    target: np.ndarray,
    mirrored: bool = False,
    normalisation: tuple[NDArray[np.float32], NDArray[np.float32]] = (_UNUSED, _UNUSED),
) -> None:
    """Fill a contiguous (3, H, W) or (1, H, 3W) array. A float32 one takes a scale and shift for its 3W columns."""
    height, width = pixels.shape[:2]
    size = len(target) * target.shape[2] // 3, target.shape[1]
    left, top, right, bottom = max(0, region[0]), max(0, region[1]), min(width, region[2]), min(height, region[3])
    if right - left > _MOST_SHRINK * size[0] or bottom - top > _MOST_SHRINK * size[1]:
        resampling = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
        pixels = np.asarray(Image.fromarray(pixels).resize(size, resampling, (left, top, right, bottom)))
        (width, height), (left, top, right, bottom) = size, (0, 0, *size)
    if 3 * width < TILE or pixels.strides[1:] != (3, 1) or pixels.strides[0] < 0:
        roomy = np.zeros((height, max(width, TILE), 3), np.uint8)
        roomy[:, :width], pixels = pixels, roomy
    first_row = pixels[0].ravel()
    first_row.setflags(write=False)  # One type of array, so one compiled version.
    region = float(left), float(top), float(right), float(bottom)
    resample(first_row, (height, width, pixels.strides[0]), region, bicubic, mirrored, target, *normalisation)
