import numpy as np
import pytest
import torch

from lightning_fastload import FastloadError, FastloadWarning, ImageDataModule, ImageRecipe

MALFORMED = [
    ("size", 0),
    ("size", (3, 224, 224)),
    ("size", 224.5),
    ("size", 10**6),
    ("interpolation", "lanczos"),
    ("interpolation", "random"),
    ("train_interpolation", "nearest"),
    ("crop_pct", 87.5),
    ("crop_mode", "centre"),
    ("mean", (123.7, 116.3, 103.5)),
    ("mean", 0.5),
    ("std", (0.2, 0, 0.2)),
    ("scale", (1.0, 0.08)),
    ("scale", (0.5, 2)),
    ("ratio", (0, 1)),
    ("hflip", 2),
    ("vflip", "yes"),
    ("color_jitter", -1),
    ("color_jitter", (0.4, 0.4)),
    ("color_jitter", (0.4, 0.4, 0.4, 0.9)),
    ("auto_augment", "augmix-m5"),
    ("auto_augment", "rand-m9-x3"),
    ("auto_augment", "rand-m9-m8"),
    ("auto_augment", "rand-m"),
    ("auto_augment", "rand-p1.5"),
    ("re_prob", float("nan")),
    ("re_mode", "noise"),
    ("mixup", -0.2),
    ("cutmix", float("inf")),
    ("exif", "false"),
    ("dtype", "float64"),
]


@pytest.mark.parametrize(("name", "value"), MALFORMED)
def test_a_malformed_option_is_refused_by_name(name, value):
    with pytest.raises(FastloadError, match=name):
        ImageRecipe(**{name: value})


def test_an_unknown_option_is_refused_by_name():
    with pytest.raises(TypeError, match="smoothing"):
        ImageRecipe(smoothing=0.1)
    with pytest.raises(FastloadError, match="smoothing"):
        ImageRecipe.from_timm("resnet18", smoothing=0.1)


@pytest.mark.parametrize("name", ["re_prob", "mixup", "cutmix"])
def test_uint8_refuses_what_follows_normalisation(name):
    with pytest.raises(FastloadError, match=f"{name}.*uint8"):
        ImageRecipe(dtype="uint8", **{name: 0.5})


def test_lists_and_torch_types_mean_the_same():
    assert ImageRecipe([32, 48], scale=[0.5, 1], dtype=torch.float16) == ImageRecipe(
        (32, 48), scale=(0.5, 1.0), dtype="float16"
    )


def test_from_timm_takes_the_models_own_settings():
    assert ImageRecipe.from_timm("resnet18.a1_in1k") == ImageRecipe(224, "bicubic", crop_pct=0.95)
    vit = ImageRecipe.from_timm("vit_base_patch16_384", hflip=0)
    assert (vit.size, vit.mean, vit.crop_pct, vit.hflip) == (384, (0.5, 0.5, 0.5), 1.0, 0)


@pytest.mark.filterwarnings("error::lightning_fastload.FastloadWarning")
def test_a_models_test_size_is_used_or_mentioned(photos):
    training, testing = (ImageRecipe.from_timm("resnet10t.c3_in1k", test=test) for test in (False, True))
    assert (training.size, testing.size, testing.crop_pct) == (176, 224, 0.95)
    ImageDataModule(photos, recipe=training).make_task("train")
    ImageDataModule(photos, recipe=training, eval_recipe=testing).make_task("val")
    ImageDataModule(photos, recipe=ImageRecipe.from_timm("resnet10t.c3_in1k", size=64)).make_task("val")
    with pytest.warns(FastloadWarning, match="224 x 224.*test=True"):
        ImageDataModule(photos, recipe=training).make_task("val")


@pytest.mark.parametrize("name", ["resnet19", "resnet18.no_such_tag"])
def test_from_timm_names_an_unknown_model(name):
    with pytest.raises(FastloadError, match=name):
        ImageRecipe.from_timm(name)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"re_mode": "pixel"}, "re_mode has no effect"), ({"std": (1, 1, 1), "dtype": "uint8"}, "std has no effect")],
)
def test_an_option_without_effect_gets_a_warning(options, message):
    with pytest.warns(FastloadWarning, match=message):
        ImageRecipe(**options)
    with pytest.warns(FastloadWarning, match=message):
        ImageRecipe.from_timm("resnet18", **options)


@pytest.mark.filterwarnings("error::lightning_fastload.FastloadWarning")
def test_a_models_own_statistics_get_no_warning_beside_uint8():
    assert ImageRecipe.from_timm("vit_base_patch16_224", dtype="uint8").std == (0.5, 0.5, 0.5)


@pytest.mark.parametrize(
    "option", [{"scale": (0.5, 1)}, {"ratio": (1, 1)}, {"hflip": 0}, {"train_interpolation": "random"}]
)
def test_a_crop_option_beside_a_transform_gets_a_warning(photos, option):
    with pytest.warns(FastloadWarning, match=f"no effect: {next(iter(option))}"):
        ImageDataModule(photos, recipe=ImageRecipe(**option), transform=np.asarray)
