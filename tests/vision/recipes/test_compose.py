"""A `Compose` as the recipe of a DataModule."""

import logging
import pickle
import random
import subprocess
import sys

import pytest
import timm.data
import torch
from PIL import Image
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

from lightning_fastload import FastloadError, ImageCache, ImageDataModule, ImageRecipe
from lightning_fastload.image.backends.cpu_renderer import Renderer
from tests.support.images import IMAGE_BACKENDS, grey_level_errors, joined, load_all, photo
from tests.vision.recipes.oracle import expected, first_batch, level_errors

FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
NORMALISE = v2.Normalize(ImageRecipe.mean, ImageRecipe.std)
CROP = v2.RandomResizedCrop(32)
CERTAIN = [v2.Resize((32, 32)), v2.RandomRotation((90, 90)), v2.RandomVerticalFlip(1), v2.RandomInvert(1)]


def compose(*steps):
    return v2.Compose(steps)


def through(transform, paths):
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])


def paths_of(batches):
    return [path for batch in batches for path in batch.paths]


@pytest.mark.parametrize(
    "options",
    [
        {"color_jitter": None},
        {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.5, "re_mode": "pixel", "re_count": 3},
        {"auto_augment": "3a", "color_jitter": 0.3, "train_crop_mode": "rkrr"},
        {"auto_augment": "original-mstd1", "train_crop_mode": "rkrc", "interpolation": "bicubic"},
    ],
)
def test_timms_transform_gives_the_batches_of_its_options(photos, options):
    theirs = timm.data.create_transform(40, is_training=True, **options)
    ours = joined(load_all(photos, recipe=ImageRecipe(40, **options)))
    torch.testing.assert_close(joined(load_all(photos, recipe=theirs)), ours)


def test_timms_chances_are_read_like_its_options(photos):
    options = {"color_jitter": 0.4, "color_jitter_prob": 0.8, "grayscale_prob": 0.2, "gaussian_blur_prob": 0.5}
    recipes = timm.data.create_transform(40, is_training=True, **options), ImageRecipe(40, **options)
    theirs, ours = (ImageDataModule(photos, recipe=each).views(True).steps[0].steps[1].parts for each in recipes)
    for first, second in zip(theirs, ours, strict=True):
        assert (repr(first), first.when[0][1:]) == (repr(second), second.when[0][1:])


@pytest.mark.parametrize(
    "transform",
    [
        models.ResNet50_Weights.IMAGENET1K_V2.transforms(crop_size=56, resize_size=60),
        timm.data.create_transform((40, 56), crop_mode="border"),
        timm.data.create_transform((40, 56), interpolation="bicubic"),
    ],
)
def test_presets_give_their_own_pixels(photos, transform):
    for option in ("recipe", "eval_recipe"):
        batches = load_all(photos, "val", **{option: transform})
        assert grey_level_errors(joined(batches), through(transform, paths_of(batches)), ImageRecipe.std).max() < 0.5


@pytest.mark.parametrize(
    ("training", "evaluation"),
    [
        ([CROP, v2.RandomHorizontalFlip(), v2.RandAugment()], [v2.Resize(36), v2.CenterCrop(32)]),
        ([v2.Resize(40), v2.RandomCrop(32, 4), v2.Grayscale(3)], [v2.Resize(40), v2.CenterCrop(32), v2.Grayscale(3)]),
        ([v2.RandomChoice([CROP, v2.Resize((32, 32))])], [v2.Resize(32), v2.CenterCrop(32)]),
        ([*CERTAIN, v2.RandomRotation(9), v2.RandomInvert(0.9)], CERTAIN),
    ],
)
def test_without_eval_recipe_evaluation_leaves_out_what_is_random(photos, training, evaluation):
    batches = load_all(photos, "val", recipe=compose(*training, *FLOATS, NORMALISE, v2.RandomErasing()))
    theirs = through(compose(*evaluation, *FLOATS, NORMALISE), paths_of(batches))
    assert grey_level_errors(joined(batches), theirs, ImageRecipe.std).mean() < 0.5


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_views_draw_on_their_own_from_one_file(photos, backend):
    large = compose(v2.RandomResizedCrop(48), v2.RandomHorizontalFlip(), *FLOATS, NORMALISE)
    small = compose(v2.RandomResizedCrop((16, 24), (0.05, 0.4)), v2.ColorJitter(0.4, 0.4), v2.GaussianBlur(5))
    padded = compose(v2.RandomCrop(20, 30, fill=7))
    batch, keys, views = first_batch(photos / "train", [large, large, small, padded], backend)
    assert not torch.equal(batch.images[0], batch.images[1])
    for images, recipe, steps in zip(batch.images, [large, large, small, padded], views, strict=True):
        assert level_errors(images, expected(recipe, steps, keys, batch.paths), steps).mean() < 1


@pytest.mark.parametrize("backend", [*IMAGE_BACKENDS, "synthetic"])
def test_views_of_turned_and_unusual_files(tmp_path, backend):
    (tmp_path / "a").mkdir()
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        photo(90, 60, orientation).save(
            tmp_path / "a" / f"{orientation}.{'png' if orientation % 3 else 'jpg'}", exif=exif
        )
    recipe = [
        {"size": 24, "dtype": "uint8"},
        compose(v2.RandomCrop((30, 100), pad_if_needed=True), v2.RandomVerticalFlip()),
    ]
    ours, theirs = (first_batch(tmp_path, recipe, each)[0].images for each in (backend, "pytorch"))
    assert max(grey_level_errors(first.cpu(), second).max() for first, second in zip(ours, theirs, strict=True)) < 1


def test_a_list_of_one_is_still_a_list_and_evaluation_takes_the_first_view(photos):
    assert [each.shape for each in load_all(photos, recipe=[ImageRecipe(16)])[0].images] == [(8, 3, 16, 16)]
    assert load_all(photos, "val", recipe=[compose(CROP), ImageRecipe(16)])[0].images.shape == (8, 3, 32, 32)


def test_a_recipe_that_names_the_type_of_its_images_gets_that_type(photos):
    by_type = v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True)
    ours, plain = (joined(load_all(photos, recipe=compose(CROP, *steps))) for steps in ([by_type], FLOATS))
    torch.testing.assert_close(ours, plain)


class Noting:
    """Notes what it receives, and adds a random number."""

    def __init__(self):
        self.seen = []

    def __call__(self, image):
        self.seen.append(image)
        return v2.functional.to_image(image) * 0.0 + random.random() + torch.rand(())


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
@pytest.mark.parametrize(
    ("before", "holder"),
    [([], Image.Image), ([v2.Grayscale(), v2.PILToTensor()], torch.Tensor), ([*FLOATS, NORMALISE], tv_tensors.Image)],
)
def test_an_unknown_step_gets_what_it_would_have_got_and_is_seeded(pictures, backend, before, holder):
    own, known = Noting(), [CROP, v2.RandomInvert(), *before]
    batch, keys, (steps,) = first_batch(pictures, compose(*known, own, v2.CenterCrop(9)), backend)
    assert {type(each) for each in own.seen} == {holder}
    theirs = expected(compose(*known), steps, keys, batch.paths)
    assert (torch.stack(list(map(v2.functional.to_image, own.seen))).float() - theirs).abs().mean() < 0.5
    assert batch.images.shape == (8, len(theirs[0]), 9, 9)
    assert len(batch.images.unique()) == 8
    assert torch.equal(batch.images, first_batch(pictures, compose(*known, own, v2.CenterCrop(9)))[0].images)


@pytest.mark.usefixtures("shared_workers")
def test_an_unknown_step_runs_in_workers_for_each_view_and_can_be_followed_by_mixing(pictures):
    view = compose(CROP, *FLOATS, v2.Lambda(lambda image: image + torch.rand(())))
    alone, pooled = (first_batch(pictures, [view, view, {"size": 8}], num_workers=n)[0].images for n in (0, 1))
    torch.testing.assert_close(alone, pooled)
    mixed = first_batch(pictures, compose(view, v2.CutMix(num_classes=2, alpha=50)))[0].images
    assert ((mixed == alone[0]) | (mixed == alone[0].roll(1, 0))).all()
    assert not torch.equal(mixed, alone[0])


class Stronger(v2.ColorJitter):
    pass


def hooked():
    step = v2.RandomInvert()
    step.register_forward_hook(lambda *_: None)
    return step


@pytest.mark.parametrize(
    ("steps", "name"),
    [
        ([Stronger(0.3)], "Stronger"),
        ([hooked()], "RandomInvert"),
        ([v2.RandomApply([v2.Grayscale()])], "RandomApply"),
        ([*FLOATS, NORMALISE, v2.ColorJitter(0.3)], "ColorJitter"),
        ([*FLOATS, v2.RandomErasing(value="random"), v2.RandomVerticalFlip()], "RandomErasing"),
        ([v2.JPEG(50)], "JPEG"),
    ],
)
@pytest.mark.parametrize("backend", ["torch-gpu", "synthetic", pytest.param("dali-cpu", marks=pytest.mark.dali)])
def test_other_backends_refuse_an_unknown_step_by_name(pictures, backend, steps, name):
    with pytest.raises(FastloadError, match=f"{backend}.*{name}.*'cpu' or 'pytorch'"):
        first_batch(pictures, compose(CROP, *steps), backend)


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
def test_mixing_pairs_samples_as_torchvision_does(photos, backend):
    mixers = v2.MixUp(alpha=9, num_classes=3), v2.CutMix(alpha=9, num_classes=3)
    plain = load_all(photos, recipe=compose(CROP, *FLOATS), backend=backend, batch_size=3)
    mixed = load_all(photos, recipe=compose(CROP, *FLOATS, v2.RandomChoice(mixers)), backend=backend, batch_size=3)
    kinds = set()
    for before, after in zip(plain[:-1], mixed, strict=False):
        own, other = before.images, before.images.roll(1, 0)
        kinds.add(cuts := bool(((after.images == own) | (after.images == other)).all()))
        kept = ((after.images - other) * (own - other)).sum() / (own - other).square().sum()
        if cuts:
            kept = (after.images == own).all(dim=1).all(dim=0).float().mean()
        else:
            torch.testing.assert_close(
                after.images, mixers[0].transform(own, {"lam": kept, "labels": 0, "batch_size": 3})
            )
        torch.testing.assert_close(after.targets, mixers[0]._mixup_label(before.targets, lam=kept), atol=0.003, rtol=0)
    assert kinds == {False, True}


def test_noise_that_is_erased_before_normalising_is_normalised_too(photos):
    recipe = compose(
        v2.Resize((64, 64)), *FLOATS, v2.RandomErasing(1, (0.4, 0.5), value="random"), v2.Normalize([9], [0.5])
    )
    erased, plain = (
        joined(load_all(photos, recipe=compose(*recipe.transforms[:n], recipe.transforms[-1]))) for n in (4, 3)
    )
    noise = erased[erased != plain]
    assert (noise.mean(), noise.std()) == (pytest.approx(-18, abs=0.1), pytest.approx(2, abs=0.1))


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_images_of_one_size_need_no_crop_and_another_size_is_named(tmp_path, backend):
    (tmp_path / "a").mkdir()
    for number in range(40):
        photo(20, 12 + (number == 5), number).save(tmp_path / "a" / f"{number:02}.png")
    recipe = compose(v2.Pad(2), v2.RandomHorizontalFlip(), v2.ToTensor() if backend == "cpu" else v2.PILToTensor())
    with pytest.raises(FastloadError, match=r"05\.png.*24 x 17 pixels after Pad.*24 x 16|differ in size after Pad"):
        first_batch(tmp_path, recipe, backend)
    (tmp_path / "a" / "05.png").unlink()
    assert first_batch(tmp_path, recipe, backend)[0].images.shape == (39, 3, 16, 24)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (compose(v2.Resize(40)), r"differ in size after Resize\(size=\[40\]"),
        (compose(CROP, v2.RandomResize(8, 16)), "differ in size after RandomResize"),
        (compose(CROP, v2.Lambda(lambda image: image.resize((random.randint(1, 99), 5)))), "After Lambda.*, .*jpg has"),
        (compose(CROP, v2.PILToTensor(), NORMALISE), "Normalize.* gets uint8 pixels"),
        (v1.Compose([v1.CenterCrop(9), v1.Normalize(0, 1), v1.ToTensor()]), "Normalize.* needs floats"),
        (compose(CROP, v2.RandomRotation(9, expand=True)), "RandomRotation.* expand=True"),
        (compose(v2.Resize((9, 9), v2.InterpolationMode.LANCZOS)), "Resize.* interpolation='lanczos'"),
        (compose(v2.ToImage(), v2.Resize((9, 9), antialias=False)), "Resize.* antialias=False"),
        (compose(CROP, *FLOATS, v2.RandomSolarize(128)), "RandomSolarize.* above 1"),
        (compose(CROP, v2.Pad(1, fill=(1, 2))), "Pad.* 2 values"),
        (compose(CROP, v2.RandomCrop(33)), "32 x 32 pixels it is too small for RandomCrop"),
        (compose(v2.RandomCrop(150)), r"\.jpg: at \d+ x \d+ pixels it is too small for RandomCrop"),
        (compose(v2.Resize((9, 20_000))), "Resize.* limit is 16384"),
        (compose(CROP, *FLOATS, v2.MixUp(num_classes=3), CROP), "MixUp.* at the end"),
        (compose(CROP, v2.MixUp(num_classes=3)), "MixUp.* needs floats"),
        (compose(CROP, v2.CutMix(num_classes=10)), "CutMix.* 3 classes"),
        ([{"mixup": 1.0}] * 2, "single view"),
        ([CROP, v2.ToImage()], "put the steps of one view into a Compose"),
        (compose(CROP, v2.ToImage), "ToImage.*not a transform object"),
        ([], "from 1 to 256 views"),
        ({"sise": 9}, "Unknown recipe option.*sise"),
        ({"class_path": "subprocess.Popen", "init_args": {"args": "true"}}, "not the class of a transform"),
        ({"class_path": "Compose", "init_args": {"transforms": ["Resise"]}}, "Cannot make the recipe's step Resise"),
    ],
)
def test_a_bad_recipe_is_refused_by_its_step(photos, recipe, message):
    with pytest.raises(FastloadError, match=message):
        load_all(photos, recipe=recipe)


def test_an_unknown_step_needs_a_word_on_evaluation(photos):
    with pytest.raises(FastloadError, match=r"Pass eval_recipe=.*Noting"):
        load_all(photos, "val", recipe=compose(CROP, Noting()))


@pytest.mark.parametrize("backend", ["cpu", "pytorch", "torch-gpu"])
def test_random_evaluation_survives_a_skipped_file(photos, backend):
    recipe = compose(v2.RandomCrop(100), v2.ColorJitter(0.5), *FLOATS, v2.RandomErasing(1))
    options = {"eval_recipe": recipe, "on_error": "skip", "max_skip_fraction": 1, "batch_size": 14}
    (ours,), (theirs,) = (load_all(photos, "val", backend=each, **options) for each in (backend, "cpu"))
    assert 0 < len(ours.ids) < 14
    assert grey_level_errors(ours.images, theirs.images, [1, 1, 1]).max() < 1


@pytest.mark.parametrize("format", ["tiled", "raw", "jpeg"])
def test_caches_serve_views_and_keep_each_evaluation_apart(photos, tmp_path, format):
    cache = ImageCache(format, tmp_path, **{} if format == "tiled" else {"short_side": 300})
    views = [compose(CROP), compose(v2.ColorJitter(0.3), v2.RandomCrop(50))]
    for _ in range(2):
        cached, plain = (load_all(photos, recipe=views, cache=each)[0].images for each in (cache, None))
        assert max(grey_level_errors(*pair).max() for pair in zip(cached, plain, strict=True)) < 0.1
        for steps in ([v2.CenterCrop(20)], [v2.Grayscale(3), v2.CenterCrop(20)], [v2.RandomCrop(20)]):
            pair = (joined(load_all(photos, "val", eval_recipe=compose(*steps), cache=each)) for each in (cache, None))
            assert torch.equal(*pair)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([v2.RandomResizedCrop(80)], "RandomResizedCrop.* short side of 80"),
        ([v2.RandomCrop(32)], "RandomCrop.* original's"),
    ],
)
def test_a_cache_that_is_too_small_is_refused_by_the_step(photos, tmp_path, steps, message):
    with pytest.raises(FastloadError, match=f"short_side=64 is too small for {message}"):
        load_all(photos, recipe=compose(v2.RandomHorizontalFlip(), *steps), cache=ImageCache("raw", tmp_path, 64))


def test_a_recipe_that_is_changed_in_place_takes_effect_and_is_noticed_on_resuming(photos):
    data = ImageDataModule(photos, recipe=compose(v2.RandomResizedCrop(16)), num_workers=0)
    before = next(iter(data.train_dataloader())).images.shape, data.describe_experiment()
    data.recipe.transforms[0].size = (24, 24)
    assert (before[0][-1], next(iter(data.train_dataloader())).images.shape[-1]) == (16, 24)
    assert before[1]["recipe"] != data.describe_experiment()["recipe"]


def test_describe_says_where_each_step_runs(photos):
    view = compose(CROP, v2.RandomApply([v2.GaussianBlur(3)], 0.25), *FLOATS, NORMALISE)
    data = ImageDataModule(photos, recipe=[view, view, compose(CROP, Noting(), CROP)])
    lines = [" ".join(line.split()) for line in data.describe().splitlines()]
    assert lines[:3] == ["ImageDataModule on backend 'cpu'", "Training, views 1 to 2:", "workers, tuned kernels decode"]
    assert lines[4].endswith("with probability 0.25")
    assert lines[9:12] == ["workers, as you wrote it Noting", f"workers, as you wrote it {CROP}", "Evaluation:"]
    data.backend = "dali-gpu"
    text = " ".join(data.describe().split())
    assert f"DALI {CROP} finisher on cuda" in text
    assert "refused by this backend Noting" in text


def test_a_transform_that_would_be_faster_as_a_recipe_gets_one_hint(photos, caplog):
    with caplog.at_level(logging.INFO, "lightning_fastload"):
        load_all(photos, transform=compose(CROP, *FLOATS))
        load_all(photos, transform=compose(Noting(), CROP))
    assert caplog.text.count("pass the Compose in transform= as recipe=") == 1


def test_workers_need_no_torch_for_a_compose(photos):
    renderer = Renderer(ImageDataModule(photos, recipe=compose(CROP, v2.RandAugment())).make_task("train"), True)
    code = "import pickle, sys; pickle.load(sys.stdin.buffer); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(renderer), check=True)


def test_the_costliest_step_is_found(photos):
    slow = v2.Lambda(lambda image: sum(range(200_000)) and image)
    data = ImageDataModule(photos, recipe=[compose(CROP, v2.RandomInvert(), slow), ImageRecipe(8, re_prob=1)])
    seconds = data.time_steps(samples=4)
    assert max(seconds, key=seconds.get).startswith("Lambda")
    assert {"read", "decode", "normalise and store", repr(CROP)} < seconds.keys()
