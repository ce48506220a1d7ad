"""A small image dataset that can be generated anywhere and learned in seconds."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ("discs", "rings", "squares", "stripes")


def write_shapes(
    folder: str | os.PathLike[str], train: int = 64, val: int = 16, size: tuple[int, int] = (400, 300), seed: int = 0
) -> Path:
    """Write `train` and `val` JPEGs per class, of about `size` and as grainy as photographs, into class folders."""
    generator = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for shape in SHAPES if count else ():
            (class_folder := Path(folder, split, shape)).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                _picture(shape, size, generator).save(class_folder / f"{number:05d}.jpg", quality=92)
    return Path(folder)


def _picture(shape: str, size: tuple[int, int], generator: np.random.Generator) -> Image.Image:
    width, height = (round(side * generator.uniform(0.85, 1.15)) for side in size)
    backdrop = generator.integers(20, 100, (3, 4, 3), np.uint8)
    image = Image.fromarray(backdrop).resize((width, height), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    cell = min(width, height) / 4
    for top in np.arange(-generator.uniform(0, cell), height, cell):
        for left in np.arange(-generator.uniform(0, cell), width, cell):
            colour = tuple(generator.integers(150, 240, 3).tolist())
            side = cell * generator.uniform(0.6, 0.8)
            box = (left, top, left + side, top + side)
            if shape == "discs":
                pen.ellipse(box, colour)
            elif shape == "rings":
                pen.ellipse(box, outline=colour, width=max(1, round(side / 6)))
            else:
                pen.rectangle(box if shape == "squares" else (left, top, left + cell, top + cell / 3), colour)
    grain = generator.integers(0, 16, (height, width, 1), np.uint8)
    return Image.fromarray(np.asarray(image) + grain)
