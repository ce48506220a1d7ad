"""Which part of an image becomes the sample, as timm would choose it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys, uniforms
from lightning_fastload.vision.timm_recipe import ImageRecipe

Size = tuple[int, int]
"""Width and height."""

_ATTEMPTS = 10
_WIDEST_FILTER_RADIUS = 2

# Per EXIF orientation, what makes the stored image upright: flip x, flip y, then transpose.
ORIENTATIONS = {
    1: (False, False, False),
    2: (True, False, False),
    3: (True, True, False),
    4: (False, True, False),
    5: (False, False, True),
    6: (False, True, True),
    7: (True, True, True),
    8: (True, False, True),
}


class Crop(NamedTuple):
    """Cut out `window`, resize its `region` to `size`, flip, transpose, and place the result at `offset`."""

    window: tuple[int, int, int, int]
    """Left, top, right and bottom of all pixels that the resize may read."""
    region: tuple[float, float, float, float]
    """The same edges, relative to the window, of what fills the result."""
    size: Size
    bicubic: bool
    flip_x: bool = False
    flip_y: bool = False
    transpose: bool = False
    offset: tuple[int, int] = (0, 0)

    def as_stored(self, orientation: int, stored_size: Size) -> "Crop":
        """This crop of the upright image, as a crop of the stored one. Only the small result then needs turning."""
        if orientation == 1:
            return self
        mirror_x, mirror_y, transpose = ORIENTATIONS[orientation]
        axes = [(self.window[i::2], self.region[i::2], self.size[i], self[4 + i]) for i in (0, 1)]
        if transpose:
            axes.reverse()
        stored = []
        for ((low, high), (start, end), side, flip), mirror, extent in zip(
            axes, (mirror_x, mirror_y), stored_size, strict=True
        ):
            if mirror:
                low, high, start, end = extent - high, extent - low, high - low - end, high - low - start
            stored.append((low, high, start, end, side, flip != mirror))
        (left, right, x0, x1, width, flip_x), (top, bottom, y0, y1, height, flip_y) = stored
        window, region = (left, top, right, bottom), (x0, y0, x1, y1)
        return Crop(window, region, (width, height), self.bicubic, flip_x, flip_y, transpose, self.offset)


def draw_crops(recipe: ImageRecipe, training: bool, keys: Keys, sizes: Sequence[Size]) -> list[Crop]:
    """One crop per key, for upright images of the given sizes."""
    if not training:
        return [centre_crop(recipe, size) for size in sizes]
    boxes = _random_boxes(recipe, keys, np.array(sizes, np.int64).reshape(-1, 2)).tolist()
    flips = (uniforms(keys, "flip", 2) < (recipe.hflip, recipe.vflip)).tolist()
    bicubic = draw_bicubic(recipe, keys, "crop filter", 1)[:, 0].tolist()
    size = recipe.shape[::-1]
    return [
        Crop((left, top, left + width, top + height), (0, 0, width, height), size, cubic, *flip)
        for (left, top, width, height), cubic, flip in zip(boxes, bicubic, flips, strict=True)
    ]


def draw_bicubic(recipe: ImageRecipe, keys: Keys, purpose: str, count: int) -> NDArray[np.bool_]:
    interpolation = recipe.train_interpolation or recipe.interpolation
    if interpolation == "random":
        return uniforms(keys, purpose, count) < 0.5
    return np.full((len(keys), count), interpolation == "bicubic")


def _random_boxes(recipe: ImageRecipe, keys: Keys, sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Left, top, width and height: the first of ten tries that fits, else the largest centre crop in range."""
    draws = uniforms(keys, "crop", 2 * _ATTEMPTS + 2)
    (smallest, largest), (narrowest, widest) = recipe.scale, recipe.ratio
    areas = sizes.prod(axis=1, keepdims=True) * (smallest + (largest - smallest) * draws[:, :_ATTEMPTS])
    ratios = narrowest * (widest / narrowest) ** draws[:, _ATTEMPTS:-2]
    tries = np.rint(np.sqrt(np.stack([areas * ratios, areas / ratios], axis=2))).astype(np.int64)
    fits = ((tries >= 1) & (tries <= sizes[:, None])).all(axis=2)
    found = fits.any(axis=1, keepdims=True)
    in_range = np.rint(sizes[:, ::-1] * (widest, 1 / narrowest)).astype(np.int64).clip(1, sizes)
    extents = np.where(found, tries[np.arange(len(keys)), fits.argmax(axis=1)], in_range)
    room = sizes - extents
    corners = np.where(found, (draws[:, -2:] * (room + 1)).astype(np.int64), room // 2)
    return np.concatenate([corners, extents], axis=1)


@lru_cache(maxsize=4096)
def centre_crop(recipe: ImageRecipe, size: Size) -> Crop:
    """Equals resizing the whole image and cropping then, but reads only what shows in the crop."""
    axes = []
    for extent, resized, wanted in zip(size, resized_size(recipe, size), recipe.shape[::-1], strict=True):
        side, scale = min(wanted, resized), extent / resized
        first = round((resized - side) / 2)
        start, end = first * scale, min(extent, (first + side) * scale)
        reach = _WIDEST_FILTER_RADIUS * max(1.0, scale)
        low, high = max(0, math.floor(start - reach)), min(extent, math.ceil(end + reach))
        axes.append((low, high, start - low, end - low, side, (wanted - side) // 2))
    (left, right, x0, x1, width, x), (top, bottom, y0, y1, height, y) = axes
    bicubic = recipe.interpolation == "bicubic"
    return Crop((left, top, right, bottom), (x0, y0, x1, y1), (width, height), bicubic, offset=(x, y))


def resized_size(recipe: ImageRecipe, size: Size) -> Size:
    """What evaluation resizes an image to before it crops the centre."""
    width, height = size
    goal_height, goal_width = (max(1, math.floor(side / recipe.crop_pct)) for side in recipe.shape)
    if recipe.crop_mode == "squash":
        return goal_width, goal_height
    if recipe.crop_mode == "center" and goal_width == goal_height:
        # torchvision's Resize truncates the long side, where timm's own class rounds it.
        long_side = int(goal_width * max(size) / min(size))
        return (goal_width, long_side) if width <= height else (long_side, goal_height)
    shrink = (max if recipe.crop_mode == "border" else min)(width / goal_width, height / goal_height)
    return max(1, round(width / shrink)), max(1, round(height / shrink))
