"""A small video dataset that can be generated anywhere, and whose classes no single frame reveals."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from lightning_fastload.video.decoding.pyav import av

_DIRECTIONS = {"down": (0, 1), "left": (1, -1), "right": (1, 1), "up": (0, -1)}
"""The axis along which the picture drifts, and the sign."""


def write_motions(
    folder: str | os.PathLike[str], *, train: int = 32, val: int = 8, size: int = 64, frames: int = 24, seed: int = 0
) -> Path:
    """Write `train` and `val` videos per direction into class folders. They are VP9, which every backend decodes.

    A flip changes the direction, so train on them with `hflip=0`.
    """
    generator = np.random.default_rng(seed)
    for split, count in (("train", train), ("val", val)):
        for direction, (axis, sign) in _DIRECTIONS.items() if count else ():
            (class_folder := Path(folder, split, direction)).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                blobs = Image.fromarray(generator.integers(0, 256, (8, 8, 3), np.uint8))
                picture = np.asarray(blobs.resize((size, size), Image.Resampling.BICUBIC))
                step = sign * size / 64 * generator.uniform(0.5, 1.5)
                pictures = [np.roll(picture, round(step * frame), axis) for frame in range(frames)]
                _write(class_folder / f"{number:05d}.webm", pictures)
    return Path(folder)


def _write(path: Path, pictures: list[np.ndarray]) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libvpx-vp9", 25, options={"deadline": "realtime", "cpu-used": "8"})
        encoder = stream.codec_context
        (encoder.height, encoder.width), encoder.thread_count = pictures[0].shape[:2], 1
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            container.mux(stream.encode(frame.reformat(format="yuv420p", threads=1)))
        container.mux(stream.encode())
