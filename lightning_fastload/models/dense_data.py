"""A small dataset of shapes with masks and boxes, which can be generated anywhere and learned in a minute."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ("disc", "square", "triangle")


def write_scenes(
    folder: str | os.PathLike[str], train: int = 128, val: int = 32, size: tuple[int, int] = (160, 120), seed: int = 0
) -> Path:
    """Write JPEGs of about `size` to images/, their masks to masks/, and YOLO's boxes to labels/, with a data.yaml."""
    generator, root = np.random.default_rng(seed), Path(folder)
    for split, count in (("train", train), ("val", val)):
        for number in range(count):
            image, mask, lines = _scene(size, generator)
            paths = [root / kind / split / f"{number:05d}" for kind in ("images", "masks", "labels")]
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
            image.save(paths[0].with_suffix(".jpg"), quality=92)
            mask.save(paths[1].with_suffix(".png"))
            paths[2].with_suffix(".txt").write_text("".join(lines))
    (root / "class_names.txt").write_text("\n".join(["background", *SHAPES]))
    (root / "data.yaml").write_text(f"names: [{', '.join(SHAPES)}]\n")
    return root


def _scene(size: tuple[int, int], generator: np.random.Generator) -> tuple[Image.Image, Image.Image, list[str]]:
    """Each half has one shape, or seldom none."""
    width, height = (round(side * generator.uniform(0.85, 1.15)) for side in size)
    backdrop = Image.fromarray(generator.integers(20, 100, (3, 4, 3), np.uint8))
    image = backdrop.resize((width, height), Image.Resampling.BICUBIC)
    mask, lines = Image.new("L", (width, height)), []
    for half in np.flatnonzero(generator.random(2) < 0.8).tolist():
        side = int(min(width // 2, height) * generator.uniform(0.4, 0.9))
        shape = int(generator.integers(len(SHAPES)))
        left, top = generator.integers([width // 2 - side, height - side]).tolist()
        left += half * (width // 2)
        right, bottom = left + side - 1, top + side - 1
        colour = tuple(generator.integers(130, 240, 3).tolist())
        for pen, fill in ((ImageDraw.Draw(image), colour), (ImageDraw.Draw(mask), shape + 1)):
            if SHAPES[shape] == "triangle":
                pen.polygon([(left, bottom), (right, bottom), (left + side // 2, top)], fill)
            else:
                (pen.ellipse if SHAPES[shape] == "disc" else pen.rectangle)((left, top, right, bottom), fill)
        shares = (left + side / 2) / width, (top + side / 2) / height, side / width, side / height
        lines.append(f"{shape} {' '.join(f'{each:.6f}' for each in shares)}\n")
    return Image.fromarray(np.asarray(image) + generator.integers(0, 16, (height, width, 1), np.uint8)), mask, lines
