"""Each fault names its file and entry, and raises or is a counted skip."""

import json
import re
import time
from functools import partial

import numpy as np
import pytest

from lightning_fastload import FastloadError
from lightning_fastload.cli.main import main
from tests.dense.samples import (
    NAMES,
    OBJECTS,
    SIZES,
    batches,
    coco_of,
    detection,
    mask_of,
    put,
    segmentation,
    voc_of,
    write_coco,
    write_images,
    write_masks,
    write_pairs,
    write_voc,
    write_yolo,
)


def in_coco(section, **changes):
    """Of the picture b, or of its object."""

    def write(root):
        document = coco_of()
        document[section][2] |= changes
        return write_coco(root, document)

    return write


def in_file(write, name, content):
    def written(root):
        path = write(root) / name
        path.unlink() if content is None else put(path, content)
        return root

    return written


in_yolo = partial(in_file, write_yolo, "labels/train/b.txt")
in_voc = partial(in_file, write_voc, "Annotations/b.xml")
in_masks = partial(in_file, write_pairs, "masks/b.png")
B = voc_of(SIZES["b"], OBJECTS["b"])
LAUGHS = '<!DOCTYPE a [<!ENTITY a "dog"><!ENTITY b "&a;&a;">]>'
BOXES, SHAPES = partial(detection, classes=NAMES), partial(detection, masks=True)
MASKS = partial(segmentation, classes=list("wxyz"))
FAULTS = {
    "json, annotation 102: its box is not finite": (BOXES, in_coco("annotations", bbox=[1, float("nan"), 2, 3])),
    "annotation 102: .* wholly outside": (BOXES, in_coco("annotations", bbox=[50, 5, 9, 9])),
    "annotation 102: .* negative width": (BOXES, in_coco("annotations", bbox=[9, 9, -3, 3])),
    "annotation 102: it needs a bbox of four": (BOXES, in_coco("annotations", bbox=[1, 2, 3])),
    "annotation 102: its category_id 8 is not": (BOXES, in_coco("annotations", category_id=8)),
    "json, image 10: .* 60 x 100 pixels, and .*b.jpg has 50 x 100": (BOXES, in_coco("images", width=60)),
    "json, image 10: .* no size": (BOXES, in_coco("images", width="wide")),
    "annotation 102: it has no segmentation": (SHAPES, in_coco("annotations", segmentation=[])),
    "annotation 102: .* far outside": (SHAPES, in_coco("annotations", segmentation=[[0, 0, 1e9, 0, 5, 5]])),
    "annotation 102: .* do not add up": (
        SHAPES,
        in_coco("annotations", segmentation={"size": [100, 50], "counts": [9]}),
    ),
    "b.txt, line 2: 45 looks like pixels": (BOXES, in_yolo("\n1 25 45 40 30")),
    "b.txt, line 1: its class 3 is not among the 3": (BOXES, in_yolo("3 0.5 0.5 0.1 0.1")),
    "b.txt, line 1: its box is not finite": (BOXES, in_yolo("1 0.5 0.5 0.1 0.1 nan 0.3")),
    "b.txt, line 1: it must hold only numbers": (BOXES, in_yolo("dog 0.5 0.5 0.1 0.1")),
    "b.xml, object 1: its class 'fox'": (BOXES, in_voc(B.replace("dog", "fox"))),
    "b.xml, object 1: its <bndbox> needs": (BOXES, in_voc(B.replace("ymax", "top"))),
    "b.xml, object 1: .* wholly outside": (BOXES, in_voc(voc_of((0, 0), [(1, [60, 5, 70, 9])]))),
    "b.xml: it declares an XML entity": (BOXES, in_voc(LAUGHS + B.replace("dog", "&b;"))),
    "b.xml: .* nested more than 32": (BOXES, in_voc("<annotation>" * 99_999)),
    "b.xml: it is not valid XML": (BOXES, in_voc(B[:-5])),
    "b.xml: it has 17,000,000 bytes": (BOXES, in_voc(B.ljust(17_000_000))),
    "b.jpg: there is no mask": (MASKS, in_masks(None)),
    "b.png: .* 60 x 100 pixels, and .*b.jpg has 50 x 100": (MASKS, in_masks(np.zeros((100, 60), np.uint8))),
    "b.png: the value 4 at x=5, y=20": (MASKS, in_masks(mask_of("b", (0, 1, 4, 3)))),
    "b.png: it is not an image": (MASKS, in_masks("text")),
    r"b.png: the colour \(9, 0, 0\) at": (
        partial(segmentation, label_map={value: value for value in range(4)}),
        in_masks(mask_of("b", [(0, 0, 0), (1, 1, 1), (9, 0, 0), (3, 3, 3)])),
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_or_skipped(tmp_path, message, caplog):
    make, write = FAULTS[message]
    source = dict.fromkeys(("train", "val"), write(tmp_path))
    with pytest.raises(FastloadError, match=message):
        batches(make(source))
    data = make(source, on_error="skip", batch_size=4)
    assert batches(data, "val")[0].ids.tolist() == [0, 2, 3]
    assert re.search(f"(?s)skipped 1 unreadable val .*{message}", caplog.text)
    ((_, found),) = batches(data)
    assert len(found) == 4


@pytest.mark.parametrize(
    ("message", "make", "write"),
    [
        ("annotation 102: its image_id 11 is not among", detection, in_coco("annotations", image_id=11)),
        ("e.txt: there is no image", detection, in_file(write_yolo, "labels/train/e.txt", "0 .5 .5 .1 .1")),
        ("e.png: there is no image", segmentation, in_file(write_pairs, "masks/e.png", mask_of("a"))),
    ],
)
def test_an_annotation_of_an_unknown_image(tmp_path, message, make, write, caplog):
    with pytest.raises(FastloadError, match=message):
        make(write(tmp_path)).setup("fit")
    assert batches(make({"val": tmp_path}, on_error="skip", batch_size=8), "val")[0].ids.tolist() == [0, 1, 2, 3]
    assert message in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "[" * 200_000, "nested deeper than the limit"),
        ("a.json", '{"images": [', "not valid JSON"),
        ("a.json", json.dumps(coco_of() | {"categories": []}), 'no list of "categories"'),
        ("a.json", json.dumps(coco_of() | {"images": [{"id": 1}] * 2}), "several of the .images. have the id 1"),
        ("a.json", json.dumps(coco_of() | {"annotations": [{"image_id": 0, "caption": "x"}]}), "no objects with"),
        ("a.json", json.dumps(coco_of()), "such as a.jpg, are not in"),
        ("a.yaml", "names: " + "[" * 5000, "nested deeper than the limit"),
        ("a.yaml", "a: &a [x, x]\nnames: [*a, *a]", "names must be text"),
        ("a.yaml", "#" * (2 << 20), "limit for a YAML file"),
        ("a.yaml", "train: nowhere", "the train split nowhere does not exist"),
        ("a.csv", "path,label", "neither COCO's JSON nor YOLO's YAML"),
    ],
    ids=lambda value: value[:24],
)
def test_a_file_that_is_no_dataset_is_refused(tmp_path, name, content, message):
    with pytest.raises(FastloadError, match=message) as caught:
        detection(put(tmp_path / "set" / name, content)).setup("fit")
    assert name in str(caught.value)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda root: segmentation(write_images(root)), "no annotated images"),
        (lambda root: segmentation(write_masks(write_pairs(root) / "labels").parent), "could annotate images/a.jpg"),
        (
            lambda root: segmentation(write_pairs(root, partial(mask_of, values=[(0, 0, 9)] * 4))),
            r"label_map=\{\(0, 0, 9\): 0",
        ),
        (lambda root: segmentation(write_pairs(root), label_map={0: "x"}, classes=["y"]), "turns 0 into 'x'"),
        (lambda root: segmentation(write_pairs(root), label_map={"red": 1}), "A key of label_map"),
        (lambda root: segmentation(write_coco(root), label_map={3: 1}), "'owl' is not in label_map"),
        (lambda root: detection(write_voc(root), masks=True), "has only boxes"),
        (lambda root: segmentation(write_pairs(root), sample_weights="balanced"), "goes by objects' classes"),
    ],
)
def test_what_cannot_be_known_is_asked_about(tmp_path, make, message):
    with pytest.raises(FastloadError, match=message):
        make(tmp_path).setup("fit")


def test_check_counts_objects_and_lists_every_bad_annotation(tmp_path, capsys):
    put(write_yolo(tmp_path) / "labels" / "train" / "b.txt", "1 25 45 40 30\n1 .5 .5 .1 .1\n7 .5 .5 .1 .1")
    assert main(["check", str(tmp_path), "-j", "0"]) == 1
    text = capsys.readouterr().out
    assert re.search(r"(?s)objects +train\ncat +2\ndog +1\nowl +1\n\(images without\) +1\n.*line 1: .*line 3: ", text)


def test_check_counts_pixels(tmp_path, capsys):
    assert (
        main(["check", str(write_pairs(tmp_path)), "-j", "0", "--data.label_map={3: owl, 2: null, others: rest}"]) == 0
    )
    assert re.search(r"pixels +train\nowl +1,296\nrest +14,100\n\(ignored\) +2,500\n", capsys.readouterr().out)


def test_a_mask_that_is_replaced_during_a_run_stops_it_by_name(tmp_path):
    loader = segmentation(write_pairs(tmp_path)).train_dataloader()
    assert len(list(loader)) == len(SIZES)
    time.sleep(0.05)  # File times come from a coarser clock.
    put(tmp_path / "masks" / "b.png", mask_of("b")[::-1])
    with pytest.raises(FastloadError, match=r"masks/b\.png"):
        list(loader)
