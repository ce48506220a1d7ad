"""Each seed still gives the ids, draws and pixels that it gave in release 0.1.0.

Never rewrite a stored sample: `python -m tests.release.test_batches`, run on a new release, adds its own.
"""

import random
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from lightning_fastload import (
    DatasetDataModule,
    Graph,
    GraphDataModule,
    ImageCache,
    ImageDataModule,
    ImageRecipe,
    VideoDataModule,
)
from lightning_fastload.graph.sampling.negatives import Negatives

STORED = Path(__file__).parent / "stored"
RELEASES = sorted(folder.name for folder in STORED.glob("*"))
VIDEO = Path(__file__).parents[1] / "video" / "stored" / "v1" / "plain.webm"
SEEDS = (0, 7, 2**40 + 1)
LEVELS = {"mean": (0, 0, 0), "std": (1, 1, 1)}
RECIPES = {
    "plain": {"size": 8},
    "jitter": {"size": (6, 9), "vflip": 0.5, "color_jitter": (0.4, 0.4, 0.4, 0.1), "crop_mode": "squash"},
    "randaugment": {"size": 8, "auto_augment": "rand-m9-mstd0.5-inc1", "train_interpolation": "random"},
    "erased": {"size": 8, "re_prob": 0.7, "re_mode": "pixel", "interpolation": "bicubic", "crop_pct": 1.3},
    "mixed": {"size": (9, 6), "re_prob": 0.5, "re_mode": "rand", "mixup": 0.8, "cutmix": 1.0, "crop_mode": "border"},
}


def write_sources(root):
    """Pictures in several sizes and orientations, and one bad file of each kind."""
    for number in range(7):
        (folder := root / "images" / ("cat", "dog", "owl")[number % 3]).mkdir(parents=True, exist_ok=True)
        y, x = np.mgrid[: 20 + 5 * number, : 44 - 4 * number]
        exif = Image.Exif()
        exif[0x0112] = 1 + number
        pixels = np.dstack([5 * x, 5 * y, 2 * (x + y) + 11 * number]).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png", exif=exif)
    for number in range(3):
        (folder := root / "videos" / ("cat", "dog")[number % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(VIDEO, folder / f"{number}.webm")
    (root / "images" / "dog" / "bad.png").write_bytes(b"no picture")
    (root / "videos" / "dog" / "bad.webm").write_bytes(b"no video")
    return root


class Draws:
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return torch.tensor([index, random.random()], dtype=torch.float64)


def images(recipe, **options):
    def build(root, **common):
        source = dict.fromkeys(("train", "val"), root / "images")
        cache = ImageCache("raw", root / "cache", short_side=16) if options.get("cache") else None
        common |= options | {"recipe": ImageRecipe(**RECIPES[recipe], **LEVELS), "on_error": "skip", "cache": cache}
        return ImageDataModule(source, **common)

    return build


def videos(recipe, **options):
    def build(root, **common):
        common |= options | {"recipe": ImageRecipe(**RECIPES[recipe], **LEVELS), "on_error": "skip"}
        source = dict.fromkeys(("train", "val"), root / "videos")
        return VideoDataModule(source, frames=2, stride=2, eval_clips=2, **common)

    return build


def graphs(**options):
    def build(root, **common):
        edges, nodes = np.arange(120), np.arange(20)
        features = nodes[:, None].astype(np.float32)
        graph = Graph(edges * 7 % 19, edges % 20, features, nodes % 3, nodes[:11], nodes[11:])
        return GraphDataModule(graph, fanouts=[2, 2], batch_format="pyg", **common | options)

    return build


def datasets(**options):
    return lambda root, **common: DatasetDataModule({"train": Draws(), "val": Draws()}, **common | options)


RUNS = {
    **{f"image {name}": images(name) for name in RECIPES},
    **{f"image {name} on pytorch": images(name, backend="pytorch") for name in ("randaugment", "mixed")},
    **{f"image {name} on torch-gpu": images(name, backend="torch-gpu", device="cpu") for name in ("jitter", "mixed")},
    **{f"image {name} on dali-cpu": images(name, backend="dali-cpu") for name in ("randaugment", "mixed")},
    "image balanced": images("plain", sample_weights="balanced", repeats=2),
    "image cached": images("erased", cache=True),
    **{f"video {name}": videos(name) for name in ("randaugment", "mixed")},
    **{f"video {name} on dali-cpu": videos(name, backend="dali-cpu") for name in ("jitter", "mixed")},
    "graph nodes": graphs(),
    "graph links": graphs(task="link", split={"train": np.arange(9), "val": np.arange(50, 55)}),
    "dataset": datasets(),
    "dataset in order": datasets(shuffle=False, drop_last=True),
    "dataset weighted": datasets(sample_weights=np.arange(11.0), repeats=3),
    "dataset by ones": datasets(batch_size=1),
}


def contents(batch):
    """What must be equal, and the pixels."""
    if isinstance(batch, torch.Tensor):
        return [batch], None
    if hasattr(batch, "n_id"):
        return [batch.n_id, batch.edge_index, batch.x], None
    frames = [batch.frame_indices] if hasattr(batch, "frame_indices") else []
    return [batch.ids, batch.targets, *frames], (255 * batch[0]).round()


def record(name, root):
    """Two epochs of training and one of validation for each seed. Datasets are also dealt to each of three ranks."""
    exact, levels = [], [np.empty(0)]
    shares = [(0, 1), (0, 3), (1, 3), (2, 3)] if name.startswith("dataset") else [(0, 1)]
    for seed in SEEDS:
        for rank, ranks in shares:
            data = RUNS[name](root, batch_size=3, num_workers=0, seed=seed)
            group = {"is_initialized": lambda: True, "get_rank": lambda r=rank: r, "get_world_size": lambda n=ranks: n}
            with mock.patch.multiple(torch.distributed, **group):
                train, val = data.train_dataloader(), data.val_dataloader()
                for tensors, pixels in map(contents, [*train, *train, *val]):
                    exact += [[len(tensors[0])], *(tensor.flatten().numpy() for tensor in tensors)]
                    levels += [] if pixels is None else [pixels.flatten().numpy()]
            data.teardown()
    return np.concatenate(exact, dtype=np.float32), np.concatenate(levels).astype(np.int16)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("release"))


@pytest.mark.filterwarnings("ignore:.*filler batch")
@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.dali] if "dali" in n else []) for n in RUNS])
@pytest.mark.parametrize("release", RELEASES)
def test_a_seed_gives_the_released_batches(release, name, sources, monkeypatch):
    # A negative of evaluation that is a true link is now drawn again. That moves no other, as tests/graph shows.
    monkeypatch.setattr(Negatives, "_are_true", lambda self, kind, links: np.zeros(len(links), bool))
    stored = np.load(STORED / release / "batches.npz")
    exact, levels = record(name, sources)
    np.testing.assert_allclose(exact, stored[f"{name}: exact"], rtol=0, atol=1e-6)
    # Another processor or another release of a decoder may round a few pixels the other way.
    errors = np.abs(levels - stored[f"{name}: levels"])
    assert np.count_nonzero(errors > 1) <= 0.002 * len(errors)


def write_sample():
    (target := STORED / version("lightning-fastload")).mkdir(parents=True, exist_ok=True)
    arrays = {}
    with tempfile.TemporaryDirectory() as folder:
        root = write_sources(Path(folder))
        for name in RUNS:
            arrays[f"{name}: exact"], arrays[f"{name}: levels"] = record(name, root)
    with open(target / "batches.npz", "xb") as file:
        np.savez_compressed(file, **arrays)


if __name__ == "__main__":
    write_sample()
