"""Objects in the formats of COCO, YOLO and VOC."""

import gzip
import json
import logging
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from torchvision import datasets
from torchvision.transforms import v2

from lightning_fastload import FastloadWarning, ImageCache
from lightning_fastload.cache.indexes import IndexCache
from lightning_fastload.dense.annotations.shapes import packed_shape, rasterised
from lightning_fastload.dense.sources.formats import coco
from tests.dense.samples import (
    IDS,
    NAMES,
    OBJECTS,
    SIZES,
    assert_has_the_objects,
    batches,
    coco_of,
    detection,
    put,
    segmentation,
    targets,
    voc_of,
    write_coco,
    write_images,
    write_voc,
    write_xml,
    write_yolo,
    write_yolo_labels,
)

WRITERS = {"coco": write_coco, "yolo": write_yolo, "voc": write_voc}


def test_the_three_formats_give_the_same_batches(tmp_path):
    crops = [v2.RandomZoomOut(), v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()]
    modules = [detection(write(tmp_path / name), crops, batch_size=3, shuffle=True) for name, write in WRITERS.items()]
    assert [data.classes for data in modules] == [["__background__", *NAMES]] * 3
    assert [[each.id for each in data.classes[1:]] for data in modules] == [IDS, [0, 1, 2], [None] * 3]
    first, *others = map(batches, modules)
    for ours, theirs in (pair for other in others for pair in zip(first, other, strict=True)):
        torch.testing.assert_close(ours.images, theirs.images, atol=0, rtol=0)
        for target in (*ours.targets, *theirs.targets):
            target.pop("image_id", None)
        torch.testing.assert_close(ours.targets, theirs.targets, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("name", WRITERS)
def test_folders_zip_files_and_urls_are_read_alike(tmp_path, name):
    root = WRITERS[name](tmp_path / "pets")
    fsspec.filesystem("memory").put(str(root), f"/{tmp_path.name}", recursive=True)
    for source in (root, shutil.make_archive(tmp_path / "x", "zip", tmp_path, "pets"), f"memory://{tmp_path.name}"):
        assert_has_the_objects(detection(source))


def roboflows_coco(root):
    document = coco_of()
    document["categories"] = [each | {"supercategory": "cat"} for each in document["categories"]]
    document["categories"].append({"id": 0, "name": "cat", "supercategory": "none"})
    for split in ("train", "valid"):
        put(write_images(root / split) / "_annotations.coco.json", json.dumps(document))
    return root


def roboflows_yolo(root):
    for split in ("train", "valid"):
        write_images(root / split / "images"), write_yolo_labels(root / split / "labels")
    put(root / "README.dataset.txt", "Pets")
    put(root / "train" / "labels.cache", b"\x80\x04no pickle")
    return put(
        root / "data.yaml", f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: {NAMES}"
    )


def yolo_with_lists(root):
    write_images(root / "images" / "all"), write_yolo_labels(root / "labels" / "all")
    put(root / "train.txt", "".join(f"./images/all/{name}.jpg\r\n" for name in SIZES))
    return put(root / "pets.yaml", "train: train.txt\nnames:\n  0: cat\n  2: owl\n  1: dog\n")


def labelimgs_yolo(root):
    put(write_yolo_labels(write_images(root)) / "classes.txt", "\ufeff" + "\r\n".join(NAMES))
    return root


def coco_from_another_machine(root):
    document = coco_of()
    for each in document["images"]:
        each |= {"file_name": f"C:\\data\\{each['file_name']}", "id": str(each["id"]), "width": None, "height": None}
    write_images(root / "images")
    return put(root / "result.json.gz", gzip.compress(json.dumps(document).encode("utf-16")))


LAYOUTS = {
    "Roboflow's COCO": roboflows_coco,
    "Roboflow's YOLO": roboflows_yolo,
    "Roboflow's YOLO, by its folder": lambda root: roboflows_yolo(root).parent,
    "YOLO with lists": yolo_with_lists,
    "YOLO beside the images": labelimgs_yolo,
    "YOLO's folder of one split": lambda root: {"train": write_yolo(root) / "images" / "train"},
    "XML beside the images": lambda root: write_xml(write_images(root)),
    "VOCdevkit": lambda root: write_voc(root / "VOCdevkit" / "VOC2007").parents[1],
    "COCO's file": lambda root: write_coco(root) / "annotations" / "instances_train2017.json",
    "COCO from another machine": coco_from_another_machine,
    "two folders": lambda root: [write_images(root / "x"), write_xml(root / "y")],
    "a folder and a file": lambda root: [write_images(root / "x"), put(root / "y" / "z.json", json.dumps(coco_of()))],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_as_tools_save_them(tmp_path, layout):
    data = detection(LAYOUTS[layout](tmp_path))
    assert data.classes[1:] == NAMES
    assert data.splits == (["train", "val"] if "Roboflow" in layout else ["train"])
    assert_has_the_objects(data)


def test_yolo_without_names_and_with_given_classes(tmp_path):
    (write_yolo(tmp_path) / "data.yaml").unlink()
    assert detection(tmp_path).classes[1:] == ["0", "1", "2"]
    assert_has_the_objects(detection(tmp_path, classes=NAMES))


def test_given_classes_decide_the_labels_and_keep_their_ids(tmp_path):
    data = detection(write_coco(tmp_path), classes=["owl", "fox", "dog", "cat"])
    assert [each.id for each in data.classes] == [None, 90, None, 7, 3]
    assert_has_the_objects(data)
    assert data.targets().tolist() == [1, 3, 0, 3]


def test_yolos_polygons_give_boxes_and_masks(tmp_path):
    put(write_yolo(tmp_path) / "labels" / "train" / "c.txt", "1.0 0.25 0.25 0.75 0.25 0.25 0.75\n")
    target = targets(detection(tmp_path, masks=True, on_error="skip"))[2]
    assert target["boxes"].tolist() == [[16, 16, 48, 48]]
    assert (target["masks"][0, 20, 20], target["masks"][0, 44, 44]) == (1, 0)


def test_vocs_difficult_objects_are_crowds_and_parts_are_no_objects(tmp_path):
    part = "<difficult>1</difficult><part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    put(write_voc(tmp_path) / "Annotations" / "b.xml", voc_of(SIZES["b"], OBJECTS["b"], part))
    assert_has_the_objects(data := detection(tmp_path))
    assert [each["iscrowd"].tolist() for each in targets(data)] == [[0, 0], [1], [], [0, 0]]


def test_an_image_without_its_xml_has_no_objects(tmp_path):
    (write_voc(tmp_path) / "Annotations" / "c.xml").unlink()
    with pytest.warns(FastloadWarning, match=r"no XML file.*c\.jpg"):
        assert_has_the_objects(detection(tmp_path))


def test_a_split_without_objects_adds_no_classes(tmp_path):
    put(write_voc(tmp_path) / "ImageSets" / "Main" / "val.txt", "c")
    assert detection(tmp_path).classes[1:] == NAMES


def test_whole_numbers_may_have_a_point_and_a_nameless_category_goes_by_its_id(tmp_path):
    document = json.loads(json.dumps(coco_of()), parse_int=float)
    assert_has_the_objects(detection(write_coco(tmp_path / "floats", document)))
    document["categories"][0]["name"] = None
    assert detection(write_coco(tmp_path / "nameless", document)).classes[1:] == ["cat", "dog", "90"]


def test_a_coco_file_of_no_split_is_mentioned(tmp_path, caplog):
    put(write_coco(tmp_path) / "annotations" / "all.json", json.dumps(coco_of()))
    with caplog.at_level(logging.INFO, "lightning_fastload"):
        assert detection(tmp_path).splits == ["train"]
    assert "all.json is left out" in caplog.text


def test_images_without_annotations_are_for_prediction(tmp_path):
    write_images(write_yolo(tmp_path) / "images" / "test")
    put(tmp_path / "data.yaml", f"names: {NAMES}")
    assert detection(tmp_path).splits == ["train", "predict"]
    for data in (detection(tmp_path), detection({"predict": tmp_path / "images" / "test"})):
        assert [each["boxes"].shape for each in targets(data, "predict")] == [(0, 4)] * 4


def test_a_box_that_pokes_out_is_clipped_and_one_without_area_is_dropped(tmp_path):
    document = coco_of()
    document["annotations"][0]["bbox"], document["annotations"][1]["bbox"] = [-3, 50, 20, 14], [5, 5, 0, 9]
    first = targets(detection(write_coco(tmp_path, document)))[0]
    assert (first["boxes"].tolist(), first["labels"].tolist()) == ([[0, 50, 17, 60]], [1])


@pytest.mark.parametrize("cache", [None, "raw", "jpeg", "tiled"])
@pytest.mark.parametrize(
    ("orientation", "declared", "exif", "turned"),
    [(6, (40, 80), False, True), (6, (80, 40), True, False), (3, (80, 40), True, True), (3, (80, 40), False, False)],
)
def test_the_declared_size_or_else_exif_says_which_way_up_boxes_are(
    tmp_path, orientation, declared, exif, turned, cache
):
    stored, tags = np.zeros((40, 80, 3), np.uint8), Image.Exif()
    stored[:20, :20], tags[0x0112] = 255, orientation
    put(tmp_path / "set" / "a.xml", voc_of(declared, [(0, [0, 0, 9, 9])]))
    Image.fromarray(stored).save(tmp_path / "set" / "a.jpg", exif=tags)
    data = detection(tmp_path / "set", exif=exif, cache=cache and ImageCache(cache, tmp_path / "cache"))
    for _ in range(2):
        ((image,), _) = batches(data)[0]
        assert (image.shape[:0:-1], bool(image[0, 5, 5] < 0.5)) == (declared, turned)


def test_run_lengths_are_read_as_lists_and_as_text():
    generator = np.random.default_rng(0)
    for mask in (generator.random((37, 53)) < share for share in (0, 0.02, 0.5, 1)):
        mask = np.asfortranarray(mask.repeat(9, axis=0), np.uint8)
        text = coco_masks.encode(mask)["counts"].decode()
        edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
        for counts in (text, np.diff(edges, prepend=0, append=mask.size).tolist()):
            shape = packed_shape({"size": list(mask.shape), "counts": counts})
            np.testing.assert_array_equal(rasterised(shape, mask.shape[::-1], False), mask)
            with pytest.raises(ValueError, match="do not add up"):
                rasterised(packed_shape({"size": list(mask.shape), "counts": counts[:-1]}), mask.shape[::-1], False)


@pytest.mark.parametrize("name", WRITERS)
def test_the_index_is_kept_until_an_annotation_changes(tmp_path, name, monkeypatch):
    stored, store = [], IndexCache.store
    monkeypatch.setattr(
        IndexCache, "store", lambda cache, entry: (stored.append("boxes" in entry.arrays), store(cache, entry))
    )
    root = WRITERS[name](tmp_path)
    for _ in range(2):
        assert_has_the_objects(detection(root))
    assert sum(stored) == 1
    path = next(each for pattern in ("*.json", "b.txt", "b.xml") for each in root.rglob(pattern))
    changes = {'"category_id": 7': '"category_id": 3', "1 0.5": "0 0.5", "dog": "cat"}
    path.write_text(path.read_text().replace(*list(changes.items())[list(WRITERS).index(name)]))
    assert targets(detection(root))[1]["labels"].tolist() == [1]


def test_a_stored_index_of_version_1_opens(tmp_path, monkeypatch):
    """Its key held the path that it was made for."""
    cache = IndexCache("coco", 1, "/pets/annotations/instances_train2017.json", True)
    cache.path = Path(__file__).with_name("stored") / "v1" / "coco.index"
    monkeypatch.setattr(coco.IndexCache, "get_stamped", lambda *_: cache.load())
    assert_has_the_objects(data := detection(write_coco(tmp_path), masks=True))
    assert targets(data)[1]["masks"].sum() == 40 * 50


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_is_what_pycocotools_and_torchvision_give(real_data):
    root, path = real_data / "coco", real_data / "coco" / "annotations" / "instances_val2017.json"
    data, reference = detection(root, masks=True), COCO(path)
    keys = {"boxes", "labels", "masks", "image_id"}
    theirs = datasets.wrap_dataset_for_transforms_v2(datasets.CocoDetection(root / "val2017", path), keys)
    for ours, painted, (_, target) in zip(
        targets(data, "val"), targets(segmentation(root), "val"), theirs, strict=True
    ):
        objects = reference.imgToAnns[target["image_id"]]
        assert (ours["image_id"], len(ours["boxes"])) == (target["image_id"], len(objects))
        assert ours["iscrowd"].tolist() == [each["iscrowd"] for each in objects]
        assert ours["area"].tolist() == pytest.approx([each["area"] for each in objects])
        if objects:
            assert [data.classes[label].id for label in ours["labels"]] == target["labels"].tolist()
            torch.testing.assert_close(ours["boxes"], target["boxes"].data, atol=1e-3, rtol=0)
            assert torch.equal(ours["masks"], target["masks"].data)
            alone = (ours["masks"] * ours["labels"][:, None, None]).amax(dim=0)
            assert torch.equal(painted, alone.masked_fill(ours["masks"].sum(dim=0) > 1, 255))


@pytest.mark.real_data
def test_bccd_is_what_torchvision_gives_counted_from_0(real_data, tmp_path):
    (tmp_path / "VOCdevkit").mkdir()
    (tmp_path / "VOCdevkit" / "VOC2012").symlink_to(real_data / "bccd")
    data = detection(real_data / "bccd")
    assert [data.count_samples(split) for split in data.splits] == [205, 87, 72]
    for ours, (_, tree) in zip(targets(data, "val"), datasets.VOCDetection(tmp_path, image_set="val"), strict=True):
        objects = tree["annotation"]["object"]
        corners = torch.tensor(
            [[float(each["bndbox"][edge]) for edge in ("xmin", "ymin", "xmax", "ymax")] for each in objects]
        )
        assert torch.equal(ours["boxes"], (corners - torch.tensor([1, 1, 0, 0])).clamp(min=0))
        assert [data.classes[label] for label in ours["labels"]] == [each["name"] for each in objects]
