"""Crop, Pillow's antialiased resize, flip and padding for a batch of images of many sizes, in one launch."""

import triton
import triton.language as tl
from triton.language import tensor

AXIS_FIELDS = tl.constexpr(7)


@triton.jit
def _taps(axis: tensor, place: tensor) -> tuple[tensor, ...]:
    """For outputs along an axis with the fields of `Axis`: which show the image, and where their filters lie."""
    start, end, length = tl.load(axis), tl.load(axis + 1), tl.load(axis + 2)
    flipped, offset, extent, bicubic = tl.load(axis + 3), tl.load(axis + 4), tl.load(axis + 5), tl.load(axis + 6)
    place = place.to(tl.float32) - offset
    inside = (place >= 0) & (place < length)
    step = (end - start) / length
    stretch = tl.maximum(step, 1.0)
    reach, centre = stretch * (1 + bicubic), start + (tl.where(flipped > 0, length - 1 - place, place) + 0.5) * step
    first = tl.maximum(tl.floor(centre - reach + 0.5), 0.0).to(tl.int32)
    stop = tl.minimum(tl.floor(centre + reach + 0.5), extent).to(tl.int32)
    return inside, centre - 0.5, first, stop, 1 / stretch, tl.max(tl.where(inside, stop - first, 0)), bicubic > 0


@triton.jit
def _weight(source: tensor, stop: tensor, centre: tensor, squeeze: tensor, bicubic: tensor) -> tensor:
    x = tl.abs(source.to(tl.float32) - centre) * squeeze
    cubic = tl.where(x < 1, (1.5 * x - 2.5) * x * x + 1, tl.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0.0))
    return tl.where(source < stop, tl.where(bicubic, cubic, tl.maximum(1 - x, 0.0)), 0.0)


@triton.jit
def _to_level(total: tensor, weight: tensor) -> tensor:
    return tl.minimum(tl.maximum(tl.floor(total / tl.maximum(weight, 1e-6) + 0.5), 0.0), 255.0)


@triton.jit(do_not_specialize=["padding"])
def crop(
    corners: tensor,
    strides: tensor,
    axes: tensor,
    target: tensor,
    width: int,
    height: int,
    padding: int,
    BLOCK: tl.constexpr,
) -> None:
    """Fills (N, H, W, 3) bytes. The grid is blocks of an image's bytes by images.

    Per image, `corners` has the address of its window, `strides` its steps along x, y and the channels, and `axes`
    an `Axis` for x and one for y. `padding` is a colour as 0xBBGGRR.
    """
    image, at = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    channel, axis = at % 3, axes + image * 2 * AXIS_FIELDS
    x_inside, x_centre, left, right, x_squeeze, columns, bicubic = _taps(axis, at // 3 % width)
    y_inside, y_centre, top, bottom, y_squeeze, rows, bicubic = _taps(axis + AXIS_FIELDS, at // 3 // width)
    exists = at < 3 * width * height
    shows = exists & x_inside & y_inside
    x_stride, y_stride = tl.load(strides + 3 * image), tl.load(strides + 3 * image + 1)
    window = tl.load(corners + image).to(tl.pointer_type(tl.uint8)) + channel * tl.load(strides + 3 * image + 2)
    total, total_weight = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for row in range(rows):
        y = top + row
        line, line_weight = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
        for column in range(columns):
            x = left + column
            weight = _weight(x, right, x_centre, x_squeeze, bicubic)
            level = tl.load(window + y * y_stride + x * x_stride, shows & (x < right) & (y < bottom), 0)
            line += weight * level.to(tl.float32)
            line_weight += weight
        # Pillow rounds and clips between its two passes.
        weight = _weight(y, bottom, y_centre, y_squeeze, bicubic)
        total += weight * _to_level(line, line_weight)
        total_weight += weight
    level = tl.where(shows, _to_level(total, total_weight).to(tl.int32), (padding >> 8 * channel) & 255)
    tl.store(target + image.to(tl.int64) * 3 * width * height + at, level.to(tl.uint8), exists)
