"""The DataModules in use: caches, commands, checkpoints, ranks and the examples."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from lightning_fastload import DetectionDataModule, FastloadError, ImageCache, SegmentationDataModule, tune
from lightning_fastload.cli.main import main
from lightning_fastload.models.dense_data import write_scenes
from lightning_fastload.tuning.detect import detect_data
from tests.dense.samples import (
    SIZES,
    assert_has_the_objects,
    batches,
    detection,
    put,
    segmentation,
    targets,
    write_coco,
    write_images,
    write_pairs,
    write_voc,
    write_yolo,
)
from tests.support.programs import run
from tests.support.trainers import Recorder, quiet_trainer

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), train=4, val=2, size=(64, 48))


@pytest.mark.parametrize("form", ["raw", "jpeg", "tiled"])
def test_annotations_follow_the_images_into_a_cache(tmp_path, form):
    cache, steps = ImageCache(form, tmp_path / "cache", *[32] * (form != "tiled")), [v2.Resize((24, 32))]
    for write in (write_coco, write_yolo):
        root = write(tmp_path / write.__name__)
        cached = detection(root, steps, cache=cache, num_workers=0)
        assert cached.fill_cache(progress=False)["train"].cached == 4
        for ours, plain in zip(targets(cached), targets(detection(root, steps)), strict=True):
            torch.testing.assert_close(ours["boxes"], plain["boxes"])
    root = write_pairs(tmp_path / "pairs")
    ours, plain = (torch.stack(targets(segmentation(root, steps, cache=each))) for each in (cache, None))
    assert (ours == plain).float().mean() > 0.95


def test_a_cache_must_not_shrink_images_that_the_recipe_leaves_whole(tmp_path):
    with pytest.raises(FastloadError, match="does not always resize"):
        detection(write_coco(tmp_path / "x"), cache=ImageCache("raw", tmp_path / "cache", 32)).setup("fit")


def test_val_split_keeps_each_image_with_its_objects(tmp_path):
    data = detection(write_coco(tmp_path), val_split=0.5)
    names = {split: [Path(batch.paths[0]).stem for batch in batches(data, split)] for split in ("train", "val")}
    assert sorted(names["train"] + names["val"]) == list(SIZES)
    for split, own in names.items():
        assert_has_the_objects(data, split, own)


def test_a_path_is_recognised(tmp_path, photos):
    put(write_images(tmp_path / "captions") / "a.txt", "1 cat and 2 dogs")
    write_images(tmp_path / "faces" / "mask", "{}1.jpg"), write_images(tmp_path / "faces" / "bare")
    paths = {
        "Detection": [
            write_coco(tmp_path / "coco"),
            write_voc(tmp_path / "voc"),
            write_yolo(tmp_path / "yolo") / "data.yaml",
        ],
        "Segmentation": [
            write_pairs(tmp_path / "pairs"),
            put(tmp_path / "pairs" / "x.csv", "image,mask\nimages/a.jpg,masks/a.png"),
        ],
        "Image": [photos, tmp_path / "captions", tmp_path / "faces"],
    }
    for kind, path in ((kind, path) for kind, some in paths.items() for path in some):
        assert detect_data(path)[0] == f"lightning_fastload.{kind}DataModule", path


def test_preview_draws_masks_and_boxes(tmp_path):
    grey = np.full((60, 80, 3), 90, np.uint8)
    for root, name in ((write_coco(tmp_path / "coco"), "train2017"), (write_pairs(tmp_path / "pairs"), "images")):
        put(root / name / "a.jpg", grey)
        assert main(["preview", str(root), "-n", "1", "--data.shuffle=false", "-o", str(tmp_path / "sheet.png")]) == 0
        assert (np.ptp(np.asarray(Image.open(tmp_path / "sheet.png")), axis=2) > 30).sum() > 200


def test_tune_and_the_time_per_step(scenes):
    data = DetectionDataModule(scenes, batch_size=2)
    assert tune(data, budget_s=0.3, backends=["cpu"], num_workers=[0]).best["backend"] == "cpu"
    assert "decode" in data.time_steps()


def test_options_and_classes_come_back_from_a_checkpoint(tmp_path):
    label_map = {(0, 0, 0): "sky", (1, 1, 1): None, "others": "pet"}
    data = segmentation(
        write_pairs(tmp_path / "pairs"), [v2.Pad(1, {tv_tensors.Mask: 1, "others": 0})], label_map=label_map
    )
    (trainer := quiet_trainer(max_steps=1)).fit(Recorder(len), datamodule=data)
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    loaded = SegmentationDataModule.load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True)
    assert loaded.classes == ["sky", "pet"]
    torch.testing.assert_close(targets(loaded), targets(data))


@pytest.mark.parametrize(("job", "score"), [("segmentation", "val_miou"), ("detection", "val_map")])
def test_the_examples_and_configs_train(scenes, tmp_path, monkeypatch, job, score):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    flags = f"{scenes} --model test_resnet --img-size 48 -b 4 -j 0 --epochs 1 --data-backend cpu"
    assert 0 <= import_module(f"train_{job}").main(flags.split()).callback_metrics[score] <= 1
    config = [
        "--config",
        str(ROOT / "examples" / "configs" / f"{job}.yaml"),
        f"--data.source={scenes}",
        "--data.num_workers=0",
    ]
    config += ["--model.model=test_resnet", "--model.channels=8", *["--model.short_side=48"] * (job == "detection")]
    assert main(["fit", *config, "--trainer.max_epochs=1", "--trainer.default_root_dir=fit"]) == 0
    checkpoint = next(Path("fit").rglob("*.ckpt"))
    assert main(["predict", *config, f"--ckpt_path={checkpoint}", f"--data.source={scenes / 'images' / 'val'}"]) == 0


def test_map_and_miou_are_the_same_on_1_2_and_3_ranks(tmp_path):
    write_scenes(tmp_path / "data", train=0, val=7, size=(64, 48))
    assert run("tests.dense.ranks", tmp_path)[0] == 0
    one, two, three = (json.loads((tmp_path / f"{ranks}.json").read_text()) for ranks in (1, 2, 3))
    assert all(0.1 < score < 0.95 for score in one.values())
    assert [two, three] == [pytest.approx(one, abs=1e-6)] * 2
