"""Short runs of every kind of data, whose batches a release must keep. Add new ones, and change none."""

import json
import random
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import WeightedRandomSampler
from torchvision.transforms import v2

from lightning_fastload import (
    DatasetDataModule,
    DetectionDataModule,
    Graph,
    GraphDataModule,
    ImageCache,
    ImageDataModule,
    ImageRecipe,
    SegmentationDataModule,
    VideoDataModule,
)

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
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
CROP = [v2.RandomResizedCrop(8), v2.RandomHorizontalFlip()]
COMPOSES = {
    "cuts": [v2.RandomResize(10, 14), v2.RandomCrop(12, 2, pad_if_needed=True), v2.RandomVerticalFlip()],
    "warps": [*CROP, v2.RandomRotation(30), v2.RandomAffine(9, (0.2, 0.2), (0.8, 1.2), 9), v2.RandomPerspective()],
    "policies": [*CROP, v2.RandomChoice([v2.TrivialAugmentWide(), v2.RandAugment(), v2.AutoAugment()])],
    "colours": [
        *CROP,
        v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.GaussianBlur(3, (0.1, 2)),
        v2.RandomSolarize(128, 0.2),
    ],
    "ssd": [
        v2.RandomPhotometricDistort(),
        v2.RandomZoomOut(side_range=(1, 1.5)),
        v2.RandomIoUCrop(),
        v2.Resize((8, 8)),
    ],
    "lsj": [v2.ScaleJitter((10, 10), (0.5, 2)), v2.RandomCrop(10, pad_if_needed=True), v2.RandomHorizontalFlip()],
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
    write_annotated(root)
    with tarfile.open(root / "shard.tar", "w") as shard:
        for number in range(40):
            shard.add(root / "masked" / "images" / f"{number % 5}.png", f"{number:02}.png")
    return root


def write_annotated(root):
    """Five pictures, each with a mask and two boxes."""
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]}
    for number in range(5):
        y, x = np.mgrid[: 20 + number, : 30 - number]
        for name, pixels in {
            "images": np.dstack([7 * x, 9 * y, x * y // 3]),
            "masks": (x > 12) * (1 + (y > 8)),
        }.items():
            (folder := root / "masked" / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        coco["images"].append({"id": number, "file_name": f"images/{number}.png", "height": len(y), "width": len(y.T)})
        for kind in (1, 2):
            box = {"category_id": kind, "bbox": [5 * kind, 2 + number, 12, 7 * kind]}
            coco["annotations"].append({"id": 2 * number + kind, "image_id": number} | box)
    (root / "boxes.json").write_text(json.dumps(coco).replace("images/", "masked/images/"))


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


def composed(module, source, *names, **options):
    def build(root, **common):
        erasing = [v2.RandomErasing()] if module is ImageDataModule else []
        views = [v2.Compose([*COMPOSES[name], *FLOATS, *erasing]) for name in names]
        recipes = {"recipe": views if views[1:] else views[0], "eval_recipe": v2.Compose([v2.Resize((6, 6)), *FLOATS])}
        return module(dict.fromkeys(("train", "val"), root / source), **common | options | recipes)

    return build


def videos(recipe, **options):
    def build(root, **common):
        common |= options | {"recipe": ImageRecipe(**RECIPES[recipe], **LEVELS), "on_error": "skip"}
        source = dict.fromkeys(("train", "val"), root / "videos")
        stride = {} if options.keys() & {"sampling", "fps"} else {"stride": 2}
        return VideoDataModule(source, frames=2, eval_clips=2, **common | stride)

    return build


def graphs(**options):
    def build(root, **common):
        edges, nodes = np.arange(120), np.arange(20)
        features = nodes[:, None].astype(np.float32)
        graph = Graph(edges * 7 % 19, edges % 20, features, nodes % 3, nodes[:11], nodes[11:])
        graph.node_data, graph.edge_data = {"year": nodes % 7}, {"day": edges % 11}
        return GraphDataModule(graph, fanouts=[2, 2], batch_format="pyg", **common | options)

    return build


def typed_graphs(**options):
    def build(root, **common):
        edges = pd.DataFrame({"user": np.arange(40) % 9, "item": np.arange(40) % 7})
        types = {"node_types": ("user", "item"), "task": "link", "split": [0.6, 0.4]}
        return GraphDataModule(edges, num_neighbors=[2, 1], batch_format="pyg", **common | types | options)

    return build


def sampled(root, **common):
    return datasets(sampler=WeightedRandomSampler(np.arange(1.0, 12), 14))(root, **common)


def by_length(root, batch_size, **common):
    return datasets(lengths=dict.fromkeys(("train", "val"), np.arange(11) % 5 + 1), max_tokens=9)(root, **common)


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
    "dataset by a sampler": sampled,
    "dataset by length": by_length,
    **{
        f"image of {name}": composed(ImageDataModule, "images", name, on_error="skip")
        for name in ("cuts", "warps", "policies")
    },
    "image in two views": composed(ImageDataModule, "images", "colours", "colours", on_error="skip"),
    "image from a shard": composed(ImageDataModule, "shard.tar", "cuts", shuffle="shards", batch_size=20),
    "masks": composed(SegmentationDataModule, "masked", "cuts"),
    **{f"boxes by {name}": composed(DetectionDataModule, "boxes.json", name) for name in ("ssd", "lsj")},
    "video in segments": videos("plain", sampling="segments", eval_crops=3),
    "video by time": videos("plain", fps=4),
    "graph disjoint": graphs(disjoint=True, sample_weights="balanced"),
    "graph by the nodes' times": graphs(time_attr="year"),
    "graph by the edges' times": graphs(time_attr="day", task="link", split=[0.2, 0.1, 0.7], eval_negatives=2),
    "graph with types": typed_graphs(),
}


def contents(batch):
    """What must be equal, and the pixels."""
    if isinstance(batch, torch.Tensor):
        return [batch], None
    if hasattr(batch, "edge_index_dict"):
        return [*batch.n_id_dict.values(), *batch.edge_index_dict.values()], None
    if hasattr(batch, "n_id"):
        return [batch.n_id, batch.edge_index, batch.x], None
    pixels, targets = batch
    if isinstance(targets, list):  # Corners are scaled down to where float32 keeps to the tolerance.
        targets = torch.cat([torch.column_stack([each["boxes"] / 10, each["labels"]]) for each in targets])
    frames = [batch.frame_indices] if hasattr(batch, "frame_indices") else []
    return [batch.ids, targets, *frames], (255 * (torch.stack(pixels) if isinstance(pixels, list) else pixels)).round()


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
