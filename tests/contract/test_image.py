from functools import cache

import pytest
import torch

from lightning_fastload import FastloadError, ImageDataModule, ImageRecipe
from lightning_fastload.testing import LoaderContract, live_children
from tests.support.images import IMAGE_BACKENDS, grey_level_errors, joined, load_all, write_photos

FULL = {"auto_augment": "rand-m9-mstd0.5-inc1", "train_interpolation": "random", "re_prob": 0.5, "re_mode": "pixel"}
GEOMETRIES = {
    "bilinear": {},
    "bicubic": {"interpolation": "bicubic", "vflip": 0.5},
    "random, not square": {"train_interpolation": "random", "size": (48, 80)},
    "border": {"crop_mode": "border", "crop_pct": 1.0},
}
AUGMENTATIONS = {
    "randaugment, erase, mix": FULL | {"mixup": 0.8, "cutmix": 1.0},
    "jitter, erase, cutmix": {"color_jitter": (0.4, 0.4, 0.4, 0.1), "re_prob": 1.0, "re_mode": "rand", "cutmix": 1.0},
    "erase, mixup": {"re_prob": 1.0, "mixup": 1.0, "channels_last": True},
}


others = pytest.mark.parametrize("backend", [each for each in IMAGE_BACKENDS if each != "pytorch"])


@pytest.fixture(scope="module")
def errors_against_pillow():
    @cache
    def by_pillow(folder, split, recipe):
        return load_all({split: folder}, split, backend="pytorch", recipe=recipe)

    def errors(folder, split, backend, recipe):
        ours, reference = (
            load_all({split: folder}, split, backend=backend, recipe=recipe),
            by_pillow(folder, split, recipe),
        )
        assert [batch.paths for batch in ours] == [batch.paths for batch in reference]
        torch.testing.assert_close(joined(ours, "targets"), joined(reference, "targets"))
        return grey_level_errors(joined(ours), joined(reference), recipe.std)

    return errors


class ImageContract(LoaderContract):
    reference_backend = "pytorch"

    @pytest.fixture
    def build(self, photos):
        return lambda **options: ImageDataModule(photos, recipe=ImageRecipe(size=96), **options)

    def ids(self, batch):
        return batch.ids.tolist()

    def tensors(self, batch):
        return [batch.images, batch.targets, batch.ids]

    @pytest.mark.parametrize("channels_last", [False, True])
    @pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
    def test_output_type_and_layout(self, photos, backend, dtype, channels_last):
        recipe = ImageRecipe((24, 40), dtype=dtype, channels_last=channels_last)
        batch, plain = (load_all(photos, backend=backend, recipe=each)[0] for each in (recipe, ImageRecipe((24, 40))))
        images, targets = batch
        assert (images.shape, images.dtype, targets.dtype) == ((8, 3, 24, 40), getattr(torch, dtype), torch.int64)
        assert images.is_contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (recipe.mean, recipe.std))
        normalised = (images.cpu() / 255 - mean) / std if dtype == "uint8" else images.cpu().float()
        torch.testing.assert_close(normalised, plain.images.cpu(), rtol=2**-8, atol=1e-5)

    def test_a_bad_file_is_named_and_the_data_is_not_written_to(self, backend, tmp_path):
        bad = write_photos(tmp_path, 9) / "dog" / "004.jpg"
        bad.write_bytes(bad.read_bytes()[:900])
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        with pytest.raises(FastloadError, match=r"dog/004\.jpg"):
            load_all(tmp_path, backend=backend, num_workers=1)
        assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


class TestImages(ImageContract):
    @pytest.fixture(params=IMAGE_BACKENDS)
    def backend(self, request):
        return request.param


@others
@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_crops_match_pillow(errors_against_pillow, photos, backend, split, geometry):
    errors = errors_against_pillow(photos / split, split, backend, ImageRecipe(**{"size": 64} | GEOMETRIES[geometry]))
    assert errors.mean() < 0.5
    assert errors.max() < 2


@others
@pytest.mark.real_data
@pytest.mark.parametrize("size", [224, 32])
def test_crops_of_real_photos_match_pillow(errors_against_pillow, real_data, backend, size):
    for split, interpolation in (("train", "bilinear"), ("val", "bicubic")):
        errors = errors_against_pillow(real_data / "flowers" / "val", split, backend, ImageRecipe(size, interpolation))
        assert errors.mean() < 0.5
        assert errors.max() < 2


@others
@pytest.mark.parametrize("augmentation", AUGMENTATIONS)
def test_the_full_recipe_matches_pillow(errors_against_pillow, photos, backend, augmentation):
    errors = errors_against_pillow(photos / "train", "train", backend, ImageRecipe(64, **AUGMENTATIONS[augmentation]))
    assert errors.mean() < 2


def test_synthetic_keeps_true_lengths_and_starts_no_process(photos):
    before = live_children()
    real, free = (
        ImageDataModule(photos, backend=name, batch_size=4, num_workers=n) for name, n in (("cpu", 0), ("synthetic", 2))
    )
    for name in ("train_dataloader", "val_dataloader"):
        loader = getattr(free, name)()
        next(iter(loader))
        shapes = [(batch.images.shape, len(batch.targets), len(batch.paths)) for batch in getattr(real, name)()]
        assert [(batch.images.shape, len(batch.targets), len(batch.paths)) for batch in loader] == shapes
    assert live_children() <= before
