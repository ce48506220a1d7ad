"""Masks and boxes, drawn over their samples."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw

from lightning_fastload.vision.preview import Card, font, pictures_of, printable
from lightning_fastload.vision.recipes.views import Views

_COLOURS = np.rint(255 * np.array(matplotlib.colormaps["tab20"](np.r_[0:20:2, 1:20:2]))[:, :3]).astype(np.uint8)
_LONGEST_SIDE = 512


def cards_of(batch: Any, views: Views, classes: Sequence[str]) -> Iterator[Card]:
    images, targets = batch if views.listed else ([each] for each in batch)
    for row, path in enumerate(batch.paths):
        pictures, present = [], set()
        for pixels, target, steps in zip(images, targets, views.steps, strict=True):
            (picture,) = pictures_of(pixels[row], steps)
            draw = _with_objects if isinstance(target[row], dict) else _with_mask
            pictures.append(draw(picture, target[row], classes))
            present |= set((target[row]["labels"] if draw is _with_objects else target[row]).unique().tolist())
        names = ", ".join(name for label, name in enumerate(classes) if label in present)
        yield Card(f"{os.path.basename(path)} · {names or '(nothing)'}", [pictures])


def _with_mask(picture: Image.Image, mask: Any, classes: Sequence[str]) -> Image.Image:
    """Class 0 stays clear, and what is ignored is hatched."""
    labels, pixels = mask.cpu().numpy(), np.array(picture)
    is_class = (labels >= 0) & (labels < len(classes))
    tinted = is_class & (labels > 0)
    pixels[tinted] = pixels[tinted] // 2 + _COLOURS[labels[tinted] % len(_COLOURS)] // 2
    pixels[~is_class & (np.indices(labels.shape).sum(axis=0) % 8 < 3)] = 255
    return _small(pixels)


def _with_objects(picture: Image.Image, target: dict[str, Any], classes: Sequence[str]) -> Image.Image:
    pixels, labels = np.array(picture), target["labels"].tolist()
    for mask, label in zip(target.get("masks", ()), labels, strict=False):
        inside = mask.cpu().numpy() > 0
        pixels[inside] = pixels[inside] // 2 + _COLOURS[label % len(_COLOURS)] // 2
    pen = ImageDraw.Draw(small := _small(pixels))
    for corners, label in zip((target["boxes"] * small.width / picture.width).tolist(), labels, strict=True):
        colour, name = tuple(_COLOURS[label % len(_COLOURS)].tolist()), printable(classes[label])
        pen.rectangle(corners, outline=colour, width=2)
        pen.text((corners[0] + 3, corners[1] + 1), name, "white", font(), stroke_width=2, stroke_fill=colour)
    return small


def _small(pixels: np.ndarray) -> Image.Image:
    picture = Image.fromarray(pixels)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture
