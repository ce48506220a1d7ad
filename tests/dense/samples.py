"""The same few pictures and objects, saved in each format."""

import json

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

from lightning_fastload import DetectionDataModule, SegmentationDataModule
from tests.support.images import photo
from tests.support.trainers import device_for

NAMES = ["cat", "dog", "owl"]
IDS = [3, 7, 90]
SIZES = {"a": (80, 60), "b": (50, 100), "c": (64, 64), "d": (100, 40)}
OBJECTS = {
    "a": [(0, [10, 6, 40, 30]), (2, [44, 24, 80, 60])],
    "b": [(1, [5, 20, 45, 70])],
    "c": [],
    "d": [(1, [0, 0, 30, 20]), (0, [20, 10, 60, 36])],
}
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = Image.fromarray(content)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_images(folder, pattern="{}.jpg"):
    for name, size in SIZES.items():
        put(folder / pattern.format(name), photo(*size, seed=ord(name)))
    return folder


def coco_of():
    images = [
        {"id": 10 * row, "file_name": f"{name}.jpg", "width": width, "height": height}
        for row, (name, (width, height)) in enumerate(SIZES.items())
    ]
    objects = [(10 * row, *each) for row, name in enumerate(SIZES) for each in OBJECTS[name]]
    annotations = [
        {
            "id": 100 + number,
            "image_id": image,
            "category_id": IDS[label],
            "bbox": [left, top, right - left, bottom - top],
            "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
        }
        for number, (image, label, (left, top, right, bottom)) in enumerate(objects)
    ]
    categories = [{"id": number, "name": name} for number, name in zip(IDS, NAMES, strict=True)]
    return {"images": images[::-1], "annotations": annotations, "categories": categories[::-1]}


def write_coco(root, document=None):
    write_images(root / "train2017")
    put(root / "annotations" / "instances_train2017.json", json.dumps(document or coco_of()))
    return root


def write_yolo_labels(folder):
    for name, (width, height) in SIZES.items():
        lines = [
            f"{label} {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} {(x1 - x0) / width} {(y1 - y0) / height}\n"
            for label, (x0, y0, x1, y1) in OBJECTS[name]
        ]
        if lines:
            put(folder / f"{name}.txt", "".join(lines))
    return folder


def write_yolo(root):
    write_images(root / "images" / "train")
    write_yolo_labels(root / "labels" / "train")
    put(root / "data.yaml", f"path: /elsewhere/pets\ntrain: images/train\ntest:\nnames: {NAMES}\n")
    return root


def voc_of(size, objects, extra=""):
    entries = "".join(
        f"<object><name>{NAMES[label]}</name>{extra}<bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for label, (x0, y0, x1, y1) in objects
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{entries}</annotation>"


def write_xml(folder):
    for name, size in SIZES.items():
        put(folder / f"{name}.xml", voc_of(size, OBJECTS[name]))
    return folder


def write_voc(root):
    write_images(root / "JPEGImages")
    write_xml(root / "Annotations")
    put(root / "ImageSets" / "Main" / "train.txt", "\n".join(SIZES))
    return root


def mask_of(name, values=(0, 1, 2, 3), dtype=np.uint8):
    """`values` has the background's, and then each class's."""
    mask = np.zeros(SIZES[name][::-1], int)
    for label, (left, top, right, bottom) in OBJECTS[name]:
        mask[top:bottom, left:right] = label + 1
    return np.array(values, dtype)[mask]


def write_masks(folder, pattern="{}.png", make=mask_of):
    for name in SIZES:
        put(folder / pattern.format(name), make(name))
    return folder


def write_pairs(root, make=mask_of, pattern="{}.png"):
    write_images(root / "images")
    write_masks(root / "masks", pattern, make)
    return root


def _plain(kind, source, steps=(), **options):
    defaults = {"recipe": v2.Compose([*steps, *FLOATS]), "backend": "cpu", "batch_size": 1, "shuffle": False}
    return kind(source, **defaults | {"num_workers": 0, "seed": 0} | device_for(options.get("backend", "")) | options)


def detection(source, steps=(), **options):
    return _plain(DetectionDataModule, source, steps, **options)


def segmentation(source, steps=(), **options):
    return _plain(SegmentationDataModule, source, steps, **options)


def batches(data, split="train"):
    try:
        return list(getattr(data, f"{split}_dataloader")())
    finally:
        data.teardown()


def targets(data, split="train"):
    return [target for batch in batches(data, split) for target in batch[1]]


def assert_has_the_objects(data, split="train", names=SIZES):
    for target, name in zip(targets(data, split), names, strict=True):
        assert [data.classes[label] for label in target["labels"]] == [NAMES[label] for label, _ in OBJECTS[name]]
        expected = torch.tensor([box for _, box in OBJECTS[name]], dtype=torch.float32).reshape(-1, 4)
        torch.testing.assert_close(target["boxes"], expected, atol=1e-3, rtol=0)


def assert_has_the_masks(data, values=(0, 1, 2, 3), split="train", names=SIZES):
    for mask, name in zip(targets(data, split), names, strict=True):
        assert mask.dtype == torch.int64
        np.testing.assert_array_equal(mask, mask_of(name, values, int))
