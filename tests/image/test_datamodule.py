import logging
import pickle

import numpy as np
import pytest
import timm.data
import torch
from PIL import Image
from torchvision import transforms

from lightning_fastload import FastloadError, ImageDataModule, ImageRecipe
from tests.support.images import IMAGE_BACKENDS, joined, load_all, write_photos

TINY = ImageRecipe(16)


def test_classes_are_known_before_setup(photos):
    data = ImageDataModule(photos)
    assert (data.classes, data.num_classes) == (["cat", "dog", "owl"], 3)


def test_a_batch_unpacks_indexes_and_moves(photos):
    batch = load_all(photos, "val", recipe=TINY)[0]
    images, targets = batch
    assert (batch[0] is images, batch[-1] is targets, len(batch)) == (True, True, 2)
    assert targets.tolist() == [0] * 5 + [1] * 3
    moved = batch.to("meta")
    assert (moved.images.is_meta, moved.ids.is_meta, images.is_meta) == (True, True, False)
    assert moved.paths == pickle.loads(pickle.dumps(batch)).paths == batch.paths
    assert batch.paths[0] == str(photos / "val" / "cat" / "000.jpg")


def test_a_device_other_than_the_cpu_gets_uint8_and_normalises_itself(photos):
    recipe = ImageRecipe(16, re_prob=1.0, re_mode="pixel", mixup=1.0, dtype="float16")
    images, targets = load_all(photos, recipe=recipe, device="meta")[0]
    assert (images.is_meta, images.shape, images.dtype, targets.shape) == (True, (8, 3, 16, 16), torch.float16, (8, 3))


def test_auto_says_what_it_picked_and_why(photos, caplog):
    logger = logging.getLogger("lightning.pytorch")
    logger.addHandler(caplog.handler)
    data = ImageDataModule(photos, num_workers=0)
    data.setup("fit")
    logger.removeHandler(caplog.handler)
    assert data.resolved_backend == "cpu"
    assert "picked 'cpu': it is the fastest" in caplog.text


def test_the_seed_is_lightnings_unless_given(photos, monkeypatch):
    def order(**options):
        return joined(load_all(photos, recipe=TINY, **options), "ids").tolist()

    assert order() == order(seed=0) != order(seed=5)
    monkeypatch.setenv("PL_GLOBAL_SEED", "5")
    assert order() == order(seed=5)
    assert order(shuffle=False) == list(range(22))


def test_a_plain_loop_resumes_from_the_loaders_state(photos):
    first, second = (ImageDataModule(photos, recipe=TINY, batch_size=4, num_workers=0).train_dataloader() for _ in "ab")
    first.set_epoch(3)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    second.set_epoch(3)
    assert torch.equal(joined(list(second)), joined(list(batches)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "dali"}, "Unknown image backend 'dali'.*auto, cpu, dali-cpu, dali-gpu"),
        ({"batch_size": 0}, "batch_size"),
        ({"num_workers": "all"}, "num_workers"),
        ({"val_split": 20}, "val_split"),
        ({"on_error": "ignore"}, "on_error"),
        ({"device": "gpu"}, "device='gpu'"),
        ({"recipe": transforms.ToTensor()}, "transform="),
        ({"sample_weights": "even"}, "balanced"),
        ({"sample_weights": [1, 2]}, "22 samples"),
        ({"sample_weights": [-1] * 22}, r"sample_weights\[0\]"),
        ({"batch_size": 32, "drop_last": True}, "drop_last=True leaves no batch"),
        ({"transform": transforms.ToTensor(), "recipe": ImageRecipe(mixup=1)}, "transform=.*mixup"),
        ({"transform": transforms.ToTensor(), "backend": "synthetic"}, "transform=.*'cpu' or 'pytorch'"),
        pytest.param(
            {"transform": transforms.ToTensor(), "backend": "dali-cpu"}, "transform=.*'cpu'", marks=pytest.mark.dali
        ),
    ],
)
def test_bad_options_are_refused_by_name(photos, options, message):
    with pytest.raises(FastloadError, match=message):
        load_all(photos, **options)


def test_missing_and_empty_folders_and_splits_are_named(photos, tmp_path):
    for source in (tmp_path / "nowhere", tmp_path):
        with pytest.raises(FastloadError, match=str(source)):
            ImageDataModule(source).setup("fit")
    with pytest.raises(FastloadError, match=r"no test split.*test/ folder"):
        ImageDataModule(photos).setup("test")


def test_a_plain_folder_can_be_predicted_on_and_its_subfolders_are_not_classes(photos):
    batches = load_all(photos / "val", "predict", recipe=TINY)
    assert joined(batches, "targets").tolist() == [-1] * 14


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_balanced_sampling_and_repeats_work_on_every_backend(backend, tmp_path):
    write_photos(tmp_path, 100, classes=["common"] * 19 + ["rare"])
    batches = load_all(tmp_path, backend=backend, recipe=TINY, sample_weights="balanced", repeats=2, batch_size=20)
    ids, images = joined(batches, "ids"), joined(batches)
    assert len(ids) == 100
    assert 0.3 < joined(batches, "targets").float().mean() < 0.7
    assert torch.equal(ids[::2], ids[1::2])
    assert (images[::2] != images[1::2]).flatten(1).any(dim=1).all()


def two_views():
    view = timm.data.create_transform(32, is_training=True, auto_augment="rand-m9", re_prob=0.5)
    return lambda image: [view(image), view(image)]


@pytest.mark.usefixtures("shared_workers")
def test_a_transform_depends_on_the_plan_alone(photos):
    runs = [("cpu", 0), ("cpu", 1), ("pytorch", 2)]
    first, *others = (load_all(photos, transform=two_views(), backend=name, num_workers=count) for name, count in runs)
    assert [view.shape for view in first[0].images] == [(8, 3, 32, 32)] * 2
    assert not torch.equal(*first[0].images)
    for other in others:
        torch.testing.assert_close([batch.images for batch in other], [batch.images for batch in first], rtol=0, atol=0)


def test_eval_transform_gets_the_pillow_image_and_training_keeps_the_recipe(photos):
    transform = transforms.Compose([transforms.Resize((20, 24)), transforms.ToTensor()])
    batch = load_all(photos, "val", eval_transform=transform)[0]
    assert torch.equal(batch.images, torch.stack([transform(Image.open(path).convert("RGB")) for path in batch.paths]))
    assert load_all(photos, eval_transform=transform, recipe=TINY)[0].images.shape == (8, 3, 16, 16)


@pytest.mark.usefixtures("shared_workers")
def test_albumentations_follows_the_plan_although_it_has_generators_of_its_own(photos, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    import albumentations

    def images(workers):
        pipeline = albumentations.Compose([albumentations.RandomCrop(24, 24), albumentations.HorizontalFlip()])

        def wrapped(image):
            return pipeline(image=np.asarray(image))["image"].copy()

        return joined(load_all(photos, transform=wrapped, num_workers=workers, repeats=2))

    in_process = images(0)
    assert torch.equal(in_process, images(1))
    assert not torch.equal(in_process[0], in_process[1])


def test_an_error_in_a_transform_names_the_file(photos):
    with pytest.raises(FastloadError, match=r"(?s)ZeroDivisionError while loading .*cat/000\.jpg.*Traceback"):
        load_all(photos, "val", eval_transform=lambda image: 1 / 0)


def test_printing_it_reads_nothing():
    assert str(ImageDataModule("nowhere", backend="cpu")) == "ImageDataModule(backend='cpu', batch_size=32)"
