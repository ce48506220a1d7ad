"""Steps and whole recipes against torchvision, with the draws fixed."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2

from lightning_fastload.vision.recipes.compose import read_compose
from tests.conftest import is_installed
from tests.support.images import IMAGE_BACKENDS
from tests.vision.recipes.oracle import expected, first_batch, level_errors

BILINEAR, BICUBIC = InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
NORMALISE = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
FORMS = {"pillow": [], "uint8": [v2.PILToTensor()], "float": FLOATS}

GEOMETRY = [
    lambda t: t.RandomResizedCrop((60, 80), scale=(0.2, 1), interpolation=BICUBIC),
    lambda t: t.Resize(70),
    lambda t: t.Resize(80, max_size=90),
    lambda t: t.Resize((120, 64)),
    lambda t: t.CenterCrop((71, 130)),
    lambda t: t.RandomCrop(60),
    lambda t: t.RandomCrop(90, padding=(3, 9, 14, 1), fill=1),
    lambda t: t.RandomCrop((80, 140), pad_if_needed=True),
    *(lambda t, mode=mode: t.RandomCrop(64, 20, padding_mode=mode) for mode in ("edge", "reflect", "symmetric")),
    lambda t: t.Pad((4, 9), fill=(1, 0, 1)),
    lambda t: t.Pad((-4, 2, 6, -8)),
    lambda t: t.Pad(7, padding_mode="reflect"),
    lambda t: t.RandomHorizontalFlip(),
    lambda t: t.RandomVerticalFlip(0.7),
]
SAME_SIZE = [
    lambda t: t.RandomRotation(40),
    lambda t: t.RandomRotation((10, 100), BILINEAR, center=(20, 50), fill=1),
    lambda t: t.RandomAffine(20, (0.1, 0.3), (0.7, 1.3), (-10, 20, -15, 5)),
    lambda t: t.RandomAffine(0, shear=25, interpolation=BILINEAR, center=(0, 9)),
    lambda t: t.RandomPerspective(0.6, p=0.9),
    lambda t: t.ColorJitter(0.4, 0.4, 0.4),
    lambda t: t.ColorJitter(hue=0.3),
    lambda t: t.ColorJitter(0.8, 0.8, 0.8, 0.2),
    lambda t: t.Grayscale(3),
    lambda t: t.RandomGrayscale(0.5),
    lambda t: t.GaussianBlur(23),
    lambda t: t.GaussianBlur((3, 9), (1, 6)),
    lambda t: t.RandomPosterize(3),
    lambda t: t.RandomInvert(),
    lambda t: t.RandomAutocontrast(0.9),
    lambda t: t.RandomEqualize(),
    lambda t: t.RandomAdjustSharpness(2.5, 0.8),
    lambda t: t.AutoAugment(),
    lambda t: t.AutoAugment(t.AutoAugmentPolicy.SVHN, BILINEAR, fill=1),
    lambda t: t.RandAugment(),
    lambda t: t.TrivialAugmentWide(interpolation=BILINEAR),
]
V2_ONLY = [
    v2.Resize(None, max_size=75),
    v2.RandomResize(50, 130),
    v2.RandomShortestSize((60, 100), 110),
    v2.ScaleJitter((120, 90), (0.5, 1.5)),
    v2.RandomZoomOut(1, (1, 2)),
    v2.RandomPhotometricDistort(p=0.7),
    v2.RandomErasing(0.8, value=(1, 0, 0)),
]
STEPS = [*(make(v2) for make in (*GEOMETRY, *SAME_SIZE)), *V2_ONLY]


def errors_of(pictures, compose, backend="cpu", **options):
    batch, keys, (steps,) = first_batch(pictures, compose, backend, **options)
    assert steps.foreign is None
    return level_errors(batch.images, expected(compose, steps, keys, batch.paths), steps)


@pytest.mark.parametrize("step", [*STEPS, v2.RandomSolarize(0.6), v2.Grayscale()], ids=lambda step: type(step).__name__)
def test_each_step_is_within_one_grey_level(pictures, step):
    """The first crop resizes nothing, so the step gets the very pixels that torchvision's gets."""
    for name, form in FORMS.items():
        own = v2.RandomSolarize(153) if isinstance(step, v2.RandomSolarize) and name != "float" else step
        compose = v2.Compose([v2.CenterCrop((100, 120)), *form, own, v2.CenterCrop(96)])
        for backend in ("cpu", "pytorch"):
            assert errors_of(pictures, compose, backend).mean() < 1, (name, backend)


@pytest.mark.parametrize("policy", [v2.TrivialAugmentWide(), v2.RandAugment(1, 20), v2.AutoAugment()], ids=repr)
def test_every_op_of_a_policy_is_within_one_grey_level(pictures, policy):
    compose = v2.Compose([v2.CenterCrop((72, 80)), policy])
    assert errors_of(pictures, compose, sampler=list(range(8)) * 12, batch_size=96).max() < 1


@pytest.mark.parametrize("make", [*GEOMETRY, *SAME_SIZE])
def test_v1_means_what_v2_does(make):
    old = v1.Compose([make(v1), v1.ToTensor(), v1.RandomErasing(value="random"), v1.Normalize(0.5, 0.25)])
    new = v2.Compose([make(v2), *FLOATS, v2.RandomErasing(value="random"), v2.Normalize([0.5], [0.25])])
    assert read_compose(old) == read_compose(new)


def recipes():
    # Equalising magnifies the one level by which two resizes may differ, so the policies have their own test.
    gentle = [each for each in STEPS if "Aug" not in type(each).__name__ and not isinstance(each, v2.RandomEqualize)]
    # No crop that could be larger than what the steps before it leave.
    steps = st.sampled_from([each for each in gentle if getattr(each, "pad_if_needed", True)])
    crops = st.sampled_from(
        [v2.RandomResizedCrop(64), v2.Resize((64, 72)), v2.RandomCrop(64, 4, True), v2.CenterCrop(64)]
    )
    keeping = st.sampled_from([each for each in gentle if each in STEPS[len(GEOMETRY) - 2 : -len(V2_ONLY)]])

    def nested(plain):
        several = st.lists(plain, min_size=1, max_size=2)
        return st.one_of(
            plain, plain, several.map(v2.RandomApply), several.map(v2.RandomChoice), several.map(v2.Compose)
        )

    endings = st.sampled_from([[], FLOATS, [*FLOATS, v2.RandomErasing(), NORMALISE], [*FLOATS, NORMALISE, STEPS[14]]])
    before, after = st.lists(nested(steps), max_size=2), st.lists(nested(keeping), max_size=3)
    pieces = st.tuples(st.sampled_from(list(FORMS.values())), before, crops.map(lambda crop: [crop]), after, endings)
    return pieces.map(lambda lists: v2.Compose([each for piece in lists for each in piece]))


@settings(max_examples=40, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(recipes())
def test_any_recipe_agrees_with_torchvision_and_across_backends(pictures, compose):
    batch, keys, (steps,) = first_batch(pictures, compose)
    assert steps.foreign is None
    assert level_errors(batch.images, expected(compose, steps, keys, batch.paths), steps).mean() < 2
    for backend in ["pytorch", "torch-gpu"] + ["dali-cpu"] * is_installed("nvidia.dali"):
        assert level_errors(first_batch(pictures, compose, backend)[0].images, batch.images, steps).mean() < 2, backend


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_torchvisions_resnet_recipe(pictures, backend):
    crop = [v2.RandomResizedCrop(88), v2.RandomHorizontalFlip(), v2.TrivialAugmentWide(interpolation=BILINEAR)]
    assert errors_of(pictures, v2.Compose([*crop, *FLOATS, NORMALISE, v2.RandomErasing()]), backend).mean() < 1
