"""Normalising, erasing, mixing, casting and laying out a batch in one launch."""

import triton
import triton.language as tl
from triton.language import tensor

BOX_FIELDS = tl.constexpr(6)
"""Top, left, height and width of an erased box, and the row and the column in the table where its fill begins."""


@triton.jit
def _erased(
    level: tensor,
    x: tensor,
    y: tensor,
    channel: tensor,
    boxes: tensor,
    count: int,
    fills: tensor,
    pitch: int,
    varies: int,
) -> tensor:
    for number in range(count):
        box = boxes + number * BOX_FIELDS
        down, across = y - tl.load(box), x - tl.load(box + 1)
        hit = (down >= 0) & (down < tl.load(box + 2)) & (across >= 0) & (across < tl.load(box + 3))
        place = (tl.load(box + 4) + down * varies) * pitch + tl.load(box + 5) + across * varies
        level = tl.where(hit, tl.load(fills + 3 * place + channel, hit, 0.0), level)
    return level


@triton.jit(do_not_specialize=["samples", "box_count", "varies", "rolled", "top", "left", "bottom", "right"])
def finish(
    images: tensor,
    target: tensor,
    scale_and_shift: tensor,
    samples: int,
    frames: int,
    width: int,
    height: int,
    boxes: tensor,
    box_count: int,
    fills: tensor,
    fill_pitch: int,
    varies: int,
    given: float,
    rolled: int,
    top: int,
    left: int,
    bottom: int,
    right: int,
    PLANAR: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """From (N, T, H, W, 3) bytes to floats, laid out alike or as (N, 3, T, H, W). The grid is blocks by samples.

    Each sample has `box_count` `boxes`, whose fill `varies` by pixel or not. Within the rectangle from `top` and `left`
    to `bottom` and `right`, a sample takes the share `given` from its partner.
    """
    sample, at, pixels = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), frames * width * height
    exists = at < 3 * pixels
    if PLANAR:
        pixel, channel = at % pixels, at // pixels % 3
    else:
        pixel, channel = at // 3, at % 3
    x, y, source = pixel % width, pixel // width % height, images + 3 * pixel + channel
    scale, shift = tl.load(scale_and_shift + channel), tl.load(scale_and_shift + 3 + channel)
    level = tl.load(source + sample.to(tl.int64) * 3 * pixels, exists, 0).to(tl.float32) * scale + shift
    level = _erased(level, x, y, channel, boxes + sample * box_count * BOX_FIELDS, box_count, fills, fill_pitch, varies)
    if given > 0:
        partner = tl.where(rolled == 1, (sample + samples - 1) % samples, samples - 1 - sample)
        mixed = exists & (y >= top) & (y < bottom) & (x >= left) & (x < right)
        other = tl.load(source + partner.to(tl.int64) * 3 * pixels, mixed, 0).to(tl.float32) * scale + shift
        other = _erased(
            other, x, y, channel, boxes + partner * box_count * BOX_FIELDS, box_count, fills, fill_pitch, varies
        )
        level = tl.where(mixed, level * (1 - given) + other * given, level)
    tl.store(target + sample.to(tl.int64) * 3 * pixels + at, level.to(target.dtype.element_ty), exists)
