"""Generated pictures, and ways to compare batches of them."""

import numpy as np
import pytest
import torch
from PIL import Image

from lightning_fastload import ImageDataModule
from tests.support.trainers import device_for

IMAGE_BACKENDS = [
    "cpu",
    "pytorch",
    "torch-gpu",
    pytest.param("dali-cpu", marks=pytest.mark.dali),
    pytest.param("dali-gpu", marks=[pytest.mark.dali, pytest.mark.gpu]),
]


def photo(width, height, seed=0):
    """Detail at every scale and no symmetry, like a photograph."""
    generator = np.random.default_rng(seed)
    total = np.zeros((height, width, 3))
    for cells, share in ((3, 0.55), (12, 0.25), (50, 0.12), (max(width, height), 0.08)):
        layer = Image.fromarray(generator.integers(0, 256, (cells, cells, 3), np.uint8))
        total += share * np.asarray(layer.resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray((1.4 * total - 50).clip(0, 255).astype(np.uint8))


def write_photos(folder, count, classes=("cat", "dog", "owl"), seed=0):
    """JPEGs of many sizes and all the usual codings."""
    generator = np.random.default_rng(seed)
    for number in range(count):
        path = folder / classes[number % len(classes)] / f"{number:03d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image = photo(*generator.integers(60, 260, 2).tolist(), seed=1000 * seed + number)
        image = image.convert("L") if number % 7 == 6 else image
        image.save(path, quality=90, subsampling=number % 3, progressive=number % 5 == 4)
    return folder


def load_all(source, split="train", **options):
    """One epoch's batches."""
    data = ImageDataModule(
        source, **{"num_workers": 0, "batch_size": 8} | device_for(options.get("backend", "")) | options
    )
    try:
        return list(getattr(data, f"{split}_dataloader")())
    finally:
        data.teardown()


def joined(batches, field="images"):
    return torch.cat([getattr(batch, field).cpu() for batch in batches])


def grey_level_errors(ours, reference, std=None):
    """The mean absolute difference of each image, on a scale of 0 to 255."""
    scale = 1 if std is None else 255 * torch.tensor(std).view(3, 1, 1)
    return ((ours.float() - reference.float()).abs() * scale).mean(dim=(1, 2, 3))


def as_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)
