"""Masks as files: their layouts, and what their values mean."""

import io
import struct
import zlib
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from torchvision.datasets import Cityscapes

from lightning_fastload import FastloadError, FastloadWarning, Manifest
from lightning_fastload.dense.annotations.png import PlainPng
from tests.dense.samples import (
    NAMES,
    SIZES,
    assert_has_the_masks,
    assert_has_the_objects,
    batches,
    detection,
    mask_of,
    put,
    segmentation,
    targets,
    write_coco,
    write_images,
    write_masks,
    write_pairs,
    write_voc,
)

COLOURS = [(0, 0, 0), (200, 0, 0), (0, 200, 0), (9, 9, 9)]


def with_palette(name, values=(0, 1, 2, 3)):
    image = Image.fromarray(mask_of(name, values))
    image.putpalette(bytes(np.array(COLOURS + [(255, 255, 255)] * 252, np.uint8)))
    return image


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("images/train/{}.jpg", "labels/train/{}.png"),
        ("data/train/imgs/{}.jpg", "data/train/gt/{}_mask.gif"),
        ("train_images/{}.jpg", "train_masks/{}.tif"),
        ("img_dir/train/x/img_{}.png", "ann_dir/train/x/mask_{}.png"),
        ("train/{}.jpg", "train/{}_mask.png"),
        ("train/{}.jpg", "train_labels/{}_L.png"),
        ("images/{}.jpg", "annotations/trimaps/{}.bmp"),
    ],
)
def test_paired_folders(tmp_path, images, masks):
    data = segmentation(write_masks(write_images(tmp_path, images), masks))
    assert (data.splits, data.classes) == (["train"], ["0", "1", "2", "3"])
    assert_has_the_masks(data)


def test_two_folders_of_any_names(tmp_path):
    assert_has_the_masks(segmentation([write_images(tmp_path / "x"), write_masks(tmp_path / "y")]))


def test_a_manifest_with_a_column_of_masks(tmp_path):
    columns = {"image": [f"images/{name}.jpg" for name in SIZES], "split": ["train", "val"] * 2, "site": list("wxyz")}
    masks = [f"masks/{name}.png" for name in SIZES]
    pd.DataFrame(columns | {"Mask": masks}).to_csv(write_pairs(tmp_path) / "list.csv", index=False)
    named = Manifest(pd.DataFrame(columns | {"truth": masks}), tmp_path, label_columns="truth")
    for source in (tmp_path / "list.csv", named):
        assert_has_the_masks(data := segmentation(source, fields=["site"]), split="val", names="bd")
        assert [batch.fields for batch in batches(data)] == [{"site": ["w"]}, {"site": ["y"]}]


def test_voc(tmp_path):
    root = write_voc(tmp_path / "VOC2012")
    write_masks(root / "SegmentationClass", make=partial(with_palette, values=(0, 8, 255, 20)))
    write_masks(root / "SegmentationObject", make=with_palette)
    put(root / "ImageSets" / "Segmentation" / "train.txt", "d\na\n")
    put(root / "ImageSets" / "Segmentation" / "trainval.txt", "a\nb\nd\n")
    data = segmentation(tmp_path, ignore_index=-100)
    assert (data.num_classes, data.classes[8]) == (21, "cat")
    assert_has_the_masks(data, (0, 8, -100, 20), names="da")
    assert_has_the_objects(detection(tmp_path))


def test_ade20k(tmp_path):
    for split in ("training", "validation"):
        write_images(tmp_path / "images" / split, "ADE_{}.jpg")
        write_masks(tmp_path / "annotations" / split, "ADE_{}.png", partial(mask_of, values=(0, 1, 2, 150)))
    assert_has_the_masks(segmentation(tmp_path), (255, 0, 1, 149), "val")
    put(tmp_path / "objectInfo150.txt", "Idx\tRatio\tName\n" + "".join(f"{n}\t0.1\tn{n}, x\n" for n in range(1, 151)))
    assert segmentation(tmp_path).classes == [f"n{number}, x" for number in range(1, 151)]


def test_cityscapes(tmp_path):
    for split in ("train", "test"):
        write_images(tmp_path / "leftImg8bit" / split / "ulm", "ulm_{}_leftImg8bit.png")
        for kind, values in {"labelIds": (4, 7, 26, 33), "instanceIds": (1, 1, 1, 1), "color": COLOURS}.items():
            write_masks(
                tmp_path / "gtFine" / split / "ulm", f"ulm_{{}}_gtFine_{kind}.png", partial(mask_of, values=values)
            )
    data = segmentation(tmp_path)
    assert (data.splits, data.num_classes, data.classes[13]) == (["train", "predict"], 19, "car")
    assert_has_the_masks(data, [Cityscapes.classes[each].train_id for each in (4, 7, 26, 33)])


def test_objects_are_painted_and_mapped_by_their_ids(tmp_path):
    data = segmentation(write_coco(tmp_path), label_map={90: "bird", 3: None, "others": "beast"})
    assert data.classes == ["__background__", "bird", "beast"]
    first, second, *_ = targets(data)
    np.testing.assert_array_equal(first, mask_of("a", (0, 255, 2, 1)))
    np.testing.assert_array_equal(second, mask_of("b", (0, 255, 2, 1)))
    assert targets(segmentation(tmp_path))[3][[5, 15, 30], 25].tolist() == [2, 255, 1]


@pytest.mark.parametrize(
    ("make", "label_map", "values"),
    [
        (with_palette, None, (0, 1, 2, 3)),
        (with_palette, {0: 0, 1: 1, "others": None}, (0, 1, 255, 255)),
        (with_palette, dict(zip(COLOURS, (3, 2, 1, 0), strict=True)), (3, 2, 1, 0)),
        (
            partial(mask_of, values=COLOURS),
            {"#000000": "sky", "200,0,0": "a", (0, 200, 0): "a", 9: 255},
            (0, 1, 1, 255),
        ),
        (partial(mask_of, values=[(each,) * 3 + (255,) for each in range(4)]), None, (0, 1, 2, 3)),
        (partial(mask_of, values=(0, 300, 2, 65535), dtype=np.uint16), {"300": 1, 65535: 2, "others": 0}, (0, 1, 0, 2)),
        (partial(mask_of, values=(0, 1, 2, 255)), None, (0, 1, 2, 255)),
        (partial(mask_of, values=(0, 255, 255, 0)), None, (0, 1, 1, 0)),
        (partial(mask_of, values=(0, 1, 1, 0), dtype=bool), None, (0, 1, 1, 0)),
    ],
)
def test_values_and_colours(tmp_path, make, label_map, values):
    assert_has_the_masks(segmentation(write_pairs(tmp_path, make), label_map=label_map), values)


def test_sixteen_bits_keep_their_values_on_the_way_to_a_device(tmp_path):
    write_pairs(tmp_path, partial(mask_of, values=(0, 255, 256, 999), dtype=np.uint16))
    data = segmentation(tmp_path, classes=list(map(str, range(1000))), ignore_index=-1, backend="torch-gpu")
    assert_has_the_masks(data, (0, 255, 256, 999))


def test_black_and_white_is_two_classes_or_is_asked_about(tmp_path):
    write_pairs(tmp_path, partial(mask_of, values=(0, 255, 255, 255)), "{}.jpg")
    assert_has_the_masks(segmentation(tmp_path, classes=["soil", "weed"]), (0, 1, 1, 1))
    with pytest.raises(FastloadError, match=r"only 0 and 255.*label_map"):
        segmentation(tmp_path, classes=NAMES).setup("fit")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\n" + "".join(f"n{r}:{r},{g},{b}::\n" for r, g, b in COLOURS)),
        ("class_dict.csv", "name,r,g,b\r\n" + "".join(f"n{r}, {r}, {g}, {b}\r\n" for r, g, b in COLOURS)),
    ],
)
def test_a_datasets_own_table_of_colours_is_used(tmp_path, name, text):
    put(write_pairs(tmp_path, partial(mask_of, values=COLOURS)) / name, text.replace("n0", "sky", 1))
    assert segmentation(tmp_path).classes == ["sky", "n200", "n0", "n9"]
    assert_has_the_masks(segmentation(tmp_path))


def test_values_that_are_far_apart_are_mentioned(tmp_path):
    with pytest.warns(FastloadWarning, match="only 4 values.*label_map"):
        assert_has_the_masks(
            segmentation(write_pairs(tmp_path, partial(mask_of, values=(0, 60, 120, 180)))), (0, 60, 120, 180)
        )


def test_every_png_filter_gives_pillows_values():
    def chunk(name, content):
        return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))

    rows = np.random.default_rng(0).choice([0, 0, 0, 1, 7, 128, 255], (40, 34)).astype(np.uint8)
    rows[:, 0] = np.arange(40) % 5
    stream, header = zlib.compress(rows.tobytes()), struct.pack(">IIB4x", 33, 40, 8)
    chunks = (b"IHDR", header), (b"IDAT", stream[:50]), (b"IDAT", stream[50:]), (b"IEND", b"")
    data = b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in chunks)
    np.testing.assert_array_equal(PlainPng.of(data).values(), Image.open(io.BytesIO(data)))
    assert PlainPng.of(data[:-30]) is None
    assert PlainPng.of(data.replace(stream[60:64], bytes(4))).values() is None
