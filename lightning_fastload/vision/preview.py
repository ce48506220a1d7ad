"""A sheet of samples as the model gets them."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.vision.steps.conversions import Normalise
from lightning_fastload.vision.steps.sequence import Steps

_GAP, _CAPTION_HEIGHT, _NARROWEST, _WIDEST = 6, 20, 160, 1600
_MOST_NAMED = 3


class Card(NamedTuple):
    caption: str
    rows: list[list[Image.Image]]
    """A row of pictures, or for clips one per view."""


@cache
def font() -> ImageFont.FreeTypeFont:
    """Pillow's own has hardly more than ASCII."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 13)


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text[:500])


def pictures_of(sample: object, steps: Steps) -> Iterator[Image.Image]:
    """From (C, H, W) or (C, T, H, W). Floats from a user's own step are stretched from black to white."""
    if not (isinstance(sample, Tensor) and sample.ndim in (3, 4) and len(sample) in (1, 3)):
        raise ConfigError("A preview needs images as tensors of shape (C, H, W), with one or three channels.")
    values = sample.cpu().float().movedim(0, -1).expand(*sample.shape[1:], 3)
    if normalise := next((step for step in steps.steps if isinstance(step, Normalise)), None):
        values = 255 * (values * torch.tensor(normalise.std) + torch.tensor(normalise.mean))
    elif sample.is_floating_point():
        values = 255 * (values - values.min()) / (values.max() - values.min()).clamp(min=1e-9)
    for frame in values.round().clamp(0, 255).byte().reshape(-1, *values.shape[-3:]):
        yield Image.fromarray(frame.numpy())


def label_of(target: np.ndarray, classes: Sequence[str], target_kind: str) -> str:
    if target.ndim == 0:
        return classes[int(target)] if target >= 0 else "(no label)"
    if target_kind == "regression":
        return ", ".join(f"{name} {value:.3g}" for name, value in zip(classes[:_MOST_NAMED], target, strict=False))
    named = [index for index in np.argsort(-target, kind="stable")[:_MOST_NAMED] if target[index] > 0]
    labels = (f"{classes[index]} {target[index]:.0%}" if target[index] < 1 else classes[index] for index in named)
    return ", ".join(labels) or "(none)"


def sheet_of(cards: Sequence[Card]) -> Image.Image:
    """The cards side by side, in as many lines as it takes."""
    drawn = list(map(_drawn, cards))
    width, height = (max(each.size[axis] for each in drawn) + 2 * _GAP for axis in (0, 1))
    columns = min(len(drawn), max(1, _WIDEST // width))
    sheet = Image.new("RGB", (columns * width, -(-len(drawn) // columns) * height), "white")
    for number, card in enumerate(drawn):
        sheet.paste(card, (number % columns * width + _GAP, number // columns * height + _GAP))
    return sheet


def _drawn(card: Card) -> Image.Image:
    width = max(_NARROWEST, *(sum(picture.width + _GAP for picture in row) - _GAP for row in card.rows))
    heights = [max(picture.height for picture in row) + _GAP for row in card.rows]
    image, top = Image.new("RGB", (width, _CAPTION_HEIGHT + sum(heights)), "white"), _CAPTION_HEIGHT
    ImageDraw.Draw(image).text((0, 1), printable(card.caption), "black", font())
    for row, height in zip(card.rows, heights, strict=True):
        left = 0
        for picture in row:
            image.paste(picture, (left, top))
            left += picture.width + _GAP
        top += height
    return image
