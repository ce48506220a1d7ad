"""What the plan's keys draw, against the distributions of timm's own classes."""

import random
from collections import defaultdict
from itertools import chain

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from timm.data import Mixup, auto_augment, create_transform
from timm.data.mixup import cutmix_bbox_and_lam
from timm.data.random_erasing import RandomErasing
from timm.data.transforms import RandomResizedCropAndInterpolation
from torchvision.transforms import ColorJitter

from lightning_fastload import ImageRecipe
from lightning_fastload.core.keys import keys_at
from lightning_fastload.vision.recipes.timm_options import steps_of
from lightning_fastload.vision.steps.erasing import Boxes, Erase, Erasures, fills
from lightning_fastload.vision.steps.mixing import Mixture
from lightning_fastload.vision.steps.ops import Op
from lightning_fastload.vision.steps.pixels.timm_policies import OPS
from tests.support.images import IMAGE_BACKENDS, grey_level_errors, joined, load_all

COUNT = 4000
KEYS = keys_at(7, np.arange(COUNT))


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def drawn(kind, recipe, keys=KEYS, batch_key=0):
    (draws,) = (each for each in steps_of(recipe, True).draw(keys, batch_key) if isinstance(each, kind))
    return draws


def geometries(recipe, size):
    return [cue.geometry for cue in steps_of(recipe, True).cues(KEYS, [size] * COUNT)]


def assert_same_distribution(ours, theirs):
    ours, theirs = (np.array(values, float).reshape(len(values), -1).round(9) for values in (ours, theirs))
    for column in range(ours.shape[1]):
        assert stats.ks_2samp(ours[:, column], theirs[:, column], method="asymp").pvalue > 1e-4, column


@pytest.mark.parametrize("size", [(500, 333), (120, 700), (2000, 40)])
def test_crop_boxes(size):
    recipe, image = ImageRecipe(), Image.new("1", size)
    ours = [crop.window for crop in geometries(recipe, size)]
    boxes = (RandomResizedCropAndInterpolation.get_params(image, recipe.scale, recipe.ratio) for _ in range(COUNT))
    assert_same_distribution(ours, [(left, top, left + width, top + height) for top, left, height, width in boxes])


def test_flips_and_filters_have_their_probabilities_and_are_independent():
    crops = geometries(ImageRecipe(hflip=0.3, vflip=0.8, train_interpolation="random"), (50, 50))
    draws = np.array([(*crop.flips, crop.bicubic) for crop in crops])
    np.testing.assert_allclose(draws.mean(axis=0), [0.3, 0.8, 0.5], atol=0.03)
    np.testing.assert_allclose(np.corrcoef(draws.T), np.eye(3), atol=0.06)


@pytest.mark.parametrize(
    "text",
    ["rand-m9-mstd0.5", "rand-m7-n3-mstd1.5-inc1", "rand-m12-mmax15-p0.8-mstd101", "original", "v0-mstd0.5", "3a"],
)
def test_policies(text):
    is_random, theirs = text.startswith("rand"), defaultdict(list)
    augment = (auto_augment.rand_augment_transform if is_random else auto_augment.auto_augment_transform)(text, {})
    # timm's own functions work these amounts out further.
    further = {"Desaturate": lambda amount: 1 - amount, "GaussianBlurRand": lambda most: random.uniform(0.1, 2 * most)}
    for timms in augment.ops if is_random else chain(*augment.policy):
        timms.aug_fn = lambda image, amount=0.0, *, name=timms.name, **_: theirs[OPS[name][0]].append(
            further.get(name, float)(amount)
        )
    for _ in range(COUNT):
        augment(None)
    ops = drawn(np.ndarray, ImageRecipe(auto_augment=text, color_jitter=0.4 * (text != "3a")))
    counts = [[(ops["code"] == op).sum() for op in theirs], [len(amounts) for amounts in theirs.values()]]
    assert stats.chi2_contingency(counts).pvalue > 1e-4
    assert sum(counts[0]) == pytest.approx(sum(counts[1]), rel=0.05)
    for op, amounts in theirs.items():
        assert_same_distribution(ops["amount"][ops["code"] == op], amounts)


def test_colour_jitter():
    jitter = ColorJitter(0.4, 1.2, 0.3, 0.1)
    theirs = [
        jitter.get_params(jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue) for _ in range(COUNT)
    ]
    ops = drawn(np.ndarray, ImageRecipe(color_jitter=(0.4, 1.2, 0.3, 0.1)))
    for index, op in enumerate((Op.BRIGHTNESS, Op.CONTRAST, Op.SATURATION, Op.HUE)):
        assert_same_distribution(ops["amount"][ops["code"] == op], [draw[1 + index] for draw in theirs])
        assert_same_distribution((ops["code"] == op).argmax(axis=1), [draw[0].tolist().index(index) for draw in theirs])


def test_several_boxes_share_the_erased_area():
    eraser = RandomErasing(0.6, max_count=3, device="cpu")
    theirs = [(eraser(torch.ones(1, 40, 64)) == 0).sum() for _ in range(COUNT)]
    ours, erasures = np.zeros((COUNT, 40, 64), bool), drawn(Erasures, ImageRecipe((40, 64), re_prob=0.6, re_count=3))
    for row, (top, left), (height, width), _ in zip(*erasures, strict=True):
        ours[row, top : top + height, left : left + width] = True
    assert_same_distribution(ours.sum(axis=(1, 2)), theirs)


def test_sizes_that_keep_the_ratio():
    (resize, *_), image = (
        create_transform(64, is_training=True, train_crop_mode="rkrr").transforms,
        Image.new("1", (90, 70)),
    )
    ours = [each.size for each in geometries(ImageRecipe(64, train_crop_mode="rkrr"), image.size)]
    assert_same_distribution(ours, [resize(image).size for _ in range(COUNT)])


def test_erasing():
    eraser, theirs = RandomErasing(0.6, device="cpu"), []
    for _ in range(COUNT):
        rows, columns = np.nonzero(eraser(torch.ones(1, 40, 64))[0].numpy() == 0)
        if len(rows):
            theirs.append((rows[0], columns[0], rows[-1] - rows[0] + 1, columns[-1] - columns[0] + 1))
    erasures = drawn(Erasures, ImageRecipe((40, 64), re_prob=0.6))
    ours = np.hstack([erasures.corners, erasures.extents])
    assert len(ours) == pytest.approx(len(theirs), rel=0.06)
    assert_same_distribution(ours, theirs)
    assert_same_distribution(fills(Erase(Boxes(1), "pixel"), (40, 64)).ravel()[::50], torch.randn(COUNT).numpy())


@pytest.mark.parametrize(("probability", "switch"), [(1.0, 0.5), (0.7, 0.2)])
def test_mixing(probability, switch):
    mixer, theirs = Mixup(0.8, 1.0, prob=probability, switch_prob=switch), []
    for _ in range(COUNT):
        kept, cuts = mixer._params_per_batch()
        (top, bottom, left, right), kept = cutmix_bbox_and_lam((40, 64), kept) if cuts else ((-1,) * 4, kept)
        theirs.append((kept, top, left, bottom, right))
    recipe = ImageRecipe((40, 64), mixup=0.8, cutmix=1.0, mixup_prob=probability, mixup_switch_prob=switch)
    mixes = (drawn(Mixture, recipe, KEYS[:1], key) for key in KEYS.tolist())
    assert_same_distribution([(mix.kept, *(mix.box or (-1,) * 4)) for mix in mixes], theirs)


@pytest.mark.parametrize("option", ["mixup", "cutmix"])
def test_mixed_targets_say_how_much_of_each_image_there_is(photos, option):
    plain, mixed = (load_all(photos, recipe=ImageRecipe(32, **{option: alpha}), batch_size=7) for alpha in (0, 20.0))
    for before, after in zip(plain, mixed, strict=True):
        own, other = before.images[0], before.images[-1]
        if option == "mixup":
            kept = ((after.images[0] - other) * (own - other)).sum() / (own - other).square().sum()
            torch.testing.assert_close(after.images, kept * before.images + (1 - kept) * before.images.flip(0))
        else:
            assert ((after.images == before.images) | (after.images == before.images.flip(0))).all()
            kept = (after.images[0] == own).all(dim=0).float().mean()
        one_hot = torch.eye(3)[before.targets]
        torch.testing.assert_close(after.targets, kept * one_hot + (1 - kept) * one_hot.flip(0), atol=0.002, rtol=0)


@pytest.mark.parametrize(("mode", "distinct"), [("const", 1), ("rand", 3), ("pixel", None)])
def test_erasing_fills_one_box_after_normalisation(photos, mode, distinct):
    recipes = ImageRecipe(48), ImageRecipe(48, re_prob=1, re_mode=mode)
    plain, erased = (joined(load_all(photos, recipe=recipe)) for recipe in recipes)
    for before, after in zip(plain, erased, strict=True):
        rows, columns = (before != after).any(dim=0).nonzero().T
        fill = after[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        assert fill[0].numel() == len(rows)
        assert len(fill.unique()) == distinct if distinct else 0.6 < fill.std() < 1.4
        assert mode != "const" or not fill.any()


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
@pytest.mark.parametrize("size", [64, (48, 75)])
@pytest.mark.parametrize(
    ("crop_mode", "crop_pct"), [("center", 0.875), ("center", 1.15), ("squash", 0.9), ("border", 0.95)]
)
def test_evaluation_pixels_are_timms(photos, backend, size, crop_mode, crop_pct):
    recipe = ImageRecipe(size, "bicubic", crop_mode=crop_mode, crop_pct=crop_pct)
    transform = create_transform(size, interpolation="bicubic", crop_mode=crop_mode, crop_pct=crop_pct)
    batches = load_all(photos, "val", backend=backend, recipe=recipe)
    theirs = torch.stack([transform(Image.open(path).convert("RGB")) for batch in batches for path in batch.paths])
    errors = grey_level_errors(joined(batches), theirs, recipe.std)
    assert errors.max() < (0.01 if backend == "pytorch" else 0.5)
