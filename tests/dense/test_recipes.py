"""One geometry for pixels, masks and boxes, with torchvision as the oracle."""

from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

from lightning_fastload import FastloadError, ImageRecipe
from lightning_fastload.core.keys import keys_at
from lightning_fastload.vision.recipes.compose import read_compose
from tests.dense.samples import (
    FLOATS,
    OBJECTS,
    SIZES,
    batches,
    detection,
    mask_of,
    segmentation,
    targets,
    write_coco,
    write_pairs,
)
from tests.support.images import IMAGE_BACKENDS

VOID = {tv_tensors.Mask: 255, "others": 0}
FIXED = {
    "resize and flips": [v2.RandomResize(131, 132), v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)],
    "shrink": [v2.Resize((23, 37))],
    "shortest size": [v2.RandomShortestSize(97, max_size=151)],
    "scale jitter": [v2.ScaleJitter((90, 70), (1.3, 1.3)), v2.Pad((30, 30), VOID), v2.CenterCrop((81, 99))],
    "two fills": [v2.Pad((3, 0), {tv_tensors.Mask: 2, "others": 9}), v2.Pad((0, 4, 5, 6), VOID), v2.Resize(77)],
    "reflection": [v2.Resize(70), v2.Pad(9, padding_mode="reflect"), v2.ColorJitter((0.8, 0.8))],
    "rotation": [v2.Resize(150), v2.RandomRotation((17, 17), fill=VOID), v2.CenterCrop(120)],
    "affine after one size": [v2.Resize((140, 160)), v2.RandomAffine((-9, -9), None, (1.2, 1.2), (7, 7), fill=VOID)],
    "sanitise": [v2.CenterCrop(36), v2.ClampBoundingBoxes(), v2.SanitizeBoundingBoxes(min_size=10), v2.Resize(99)],
}


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("pets"))


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return write_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="module")
def originals(pets):
    """As torchvision's datasets would hand them to a transform."""
    samples = []
    for (path,), (target,) in ((batch.paths, batch.targets) for batch in batches(detection(pets, masks=True))):
        image = Image.open(path)
        boxes = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=image.size[::-1])
        samples.append((image, {"boxes": boxes, "labels": target["labels"], "masks": tv_tensors.Mask(target["masks"])}))
    return samples


def assert_alike(batch, image, target):
    (ours,), (found,) = batch
    assert 255 * (ours - F.to_dtype(F.to_image(image), scale=True)).abs().mean() < 1
    has_area = (target["boxes"][:, 2:] > target["boxes"][:, :2]).all(dim=1)
    torch.testing.assert_close(found["boxes"], target["boxes"].data[has_area], atol=0.01, rtol=0)
    assert torch.equal(found["labels"], target["labels"][has_area])
    assert (found["masks"] != (target["masks"][has_area] == 1)).sum() <= 0.001 * found["masks"].numel()


@pytest.mark.parametrize("name", FIXED)
def test_fixed_steps_give_torchvisions_boxes_and_masks(pets, pairs, originals, name):
    steps = FIXED[name]
    for batch, original in zip(batches(detection(pets, steps, masks=True)), originals, strict=True):
        if len(original[1]["boxes"]) and name != "reflection":  # torchvision reflects no boxes.
            assert_alike(batch, *v2.Compose(steps)(*original))
    steps = [each for each in steps if "Boxes" not in type(each).__name__]
    for mask, key, (image, _) in zip(targets(segmentation(pairs, steps)), SIZES, originals, strict=True):
        assert (mask != v2.Compose(steps)(image, tv_tensors.Mask(mask_of(key)))[1]).float().mean() < 0.001


@pytest.mark.parametrize(
    "step", [v2.RandomZoomOut(p=1), v2.RandomCrop(70, 3, pad_if_needed=True), v2.RandomIoUCrop()], ids=type
)
def test_random_crops_are_torchvisions_crop_at_the_place_that_the_batch_names(pets, originals, step):
    data = detection(pets, [step], masks=True)
    for batch, (image, target) in zip((each for _ in range(3) for each in batches(data)), originals * 3, strict=True):
        (left, top), (height, width) = (
            np.rint(batch.to_original[0, :2, 2]).astype(int).tolist(),
            batch.images[0].shape[1:],
        )
        moved = {
            name: F.crop(each, top, left, height, width) if name != "labels" else each for name, each in target.items()
        }
        if isinstance(step, v2.RandomIoUCrop):
            centres = (target["boxes"][:, :2] + target["boxes"][:, 2:]) / 2 - torch.tensor([left, top])
            moved["boxes"][~((centres > 0) & (centres < torch.tensor([width, height]))).all(dim=1)] = 0
        assert_alike(batch, F.crop(image, top, left, height, width), moved)


def test_iou_crops_have_torchvisions_distribution():
    boxes, count = np.array([[20.0, 10, 70, 60], [150, 40, 190, 110]]), 400
    recipe = v2.Compose([v2.RandomHorizontalFlip(1), v2.RandomIoUCrop(sampler_options=[0.1, 0.3, 0.5, 1], trials=8)])
    cut = (
        read_compose(recipe, annotated=True)
        .cues(keys_at(0, np.arange(count)), [(200, 120)] * count, [boxes] * count)[0]
        .draws[0]
        .moves[1]
    )
    sample = [torch.zeros(3, 120, 200), tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(120, 200))]
    sample, whole = list(recipe.transforms[0](sample)), {"left": 0, "top": 0, "width": 200, "height": 120}
    torch.manual_seed(0)
    theirs = [whole | recipe.transforms[1].make_params(sample) for _ in range(count)]
    for name, ours in zip(whole, np.hstack([cut.corner, cut.size]).T, strict=True):
        assert ks_2samp(ours, [each[name] for each in theirs], method="asymp").pvalue > 0.005


def test_an_iou_crop_sees_the_boxes_also_after_all_samples_have_one_size(pets):
    crop = v2.RandomIoUCrop(0.3, 0.4, sampler_options=[0.0])
    data = detection(pets, [v2.Resize((64, 64)), v2.RandomInvert(), crop, v2.Resize((32, 32))])
    assert [bool(len(each["boxes"])) for _ in range(4) for each in targets(data)] == [True, True, False, True] * 4


def test_boxes_map_back_to_the_original_picture(pets):
    steps = [v2.RandomResize(40, 200), v2.RandomHorizontalFlip(), v2.RandomZoomOut(p=1), v2.Resize((50, 70))]
    (batch,) = batches(detection(pets, steps, batch_size=4))
    assert batch.original_sizes == [size[::-1] for size in SIZES.values()]
    for boxes, name in zip(batch.boxes_in_original([each["boxes"] for each in batch.targets]), SIZES, strict=True):
        np.testing.assert_allclose(boxes, np.reshape([box for _, box in OBJECTS[name]], (-1, 4)), atol=1e-3)


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomCrop(120, pad_if_needed=True),
        v2.CenterCrop(120),
        v2.RandomZoomOut(defaultdict(lambda: 9), (2, 2), p=1),
        v2.RandomPerspective(p=1),
    ],
    ids=type,
)
def test_padding_is_ignored_unless_masks_have_a_fill_of_their_own(pairs, step):
    assert [sorted(mask.unique().tolist()) for mask in targets(segmentation(pairs, [step], ignore_index=-1))][2] == [
        -1,
        0,
    ]


def test_without_a_recipe_images_are_whole_and_a_batch_of_masks_is_padded(pairs):
    data = segmentation({"train": pairs, "val": pairs}, recipe=None, batch_size=4)
    ((images, masks),) = batches(data, "val")
    assert (images.shape, images.dtype, masks.shape) == ((4, 3, 100, 100), torch.float32, (4, 100, 100))
    np.testing.assert_array_equal(masks[0], np.pad(mask_of("a"), [(0, 40), (0, 20)], constant_values=255))
    assert (images[0, :, 60:].max(), 0.5 < images.max() <= 1) == (0, True)
    assert {bool(batches(data)[0].masks[0, 10, 12]) for _ in range(8)} == {False, True}


def test_evaluation_sees_whole_pictures(pets):
    steps = [v2.RandomShortestSize([20, 30, 90]), v2.RandomIoUCrop(), v2.RandomCrop(9), v2.RandomHorizontalFlip()]
    ((images, found),) = batches(detection({"train": pets, "val": pets}, steps, batch_size=4), "val")
    assert [image.shape[1:] for image in images] == [(30, 40), (60, 30), (30, 30), (30, 75)]
    assert [len(each["boxes"]) for each in found] == [2, 1, 0, 2]


def test_views_and_timms_recipe_move_their_own_masks(pairs):
    recipes = [ImageRecipe(48, auto_augment="rand-m9-n3"), v2.Compose([v2.RandomHorizontalFlip(1)])]
    for backend in ("cpu", "synthetic"):
        images, masks = batches(segmentation(pairs, recipe=recipes, batch_size=2, backend=backend))[0]
        assert [each.shape[0] for each in (*images, *masks)] == [2] * 4
        assert masks[0].shape[1:] == (48, 48)
    np.testing.assert_array_equal(masks[1][0, :60, :80], mask_of("a")[:, ::-1])


class PadIfSmaller(v2.Transform):
    """As torchvision's references have it."""

    def make_params(self, flat_inputs):
        height, width = v2.query_size(flat_inputs)
        return {"padding": [0, 0, max(70 - width, 0), max(70 - height, 0)]}

    def transform(self, value, params):
        return F.pad(value, params["padding"], fill=255 * (isinstance(value, tv_tensors.Mask) and value.ndim == 2))


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
def test_own_steps_get_the_annotation_too(pets, pairs, originals, backend):
    steps = [v2.Resize(50), PadIfSmaller(), v2.CenterCrop(44), v2.SanitizeBoundingBoxes(min_size=12)]
    options = {"backend": backend, "eval_recipe": v2.Compose(FLOATS)}
    for batch, original in zip(batches(detection(pets, steps, masks=True, **options)), originals, strict=True):
        assert len(batch.targets[0]["area"]) == len(batch.targets[0]["boxes"])
        if len(original[1]["boxes"]):
            assert_alike(batch, *v2.Compose(steps)(*original))
    with pytest.raises(FastloadError, match="step of your own"):
        batch.boxes_in_original([batch.targets[0]["boxes"]])
    ((_, masks),) = batches(segmentation(pairs, steps[:3], batch_size=4, **options))
    assert torch.equal(masks[0], v2.Compose(steps[:3])(tv_tensors.Mask(mask_of("a"))).long())


def test_a_crop_after_an_own_step_drops_the_boxes_that_it_leaves_without_area(pets):
    plain = targets(detection(pets, [v2.CenterCrop(8)], masks=True))
    assert [len(each["boxes"]) for each in plain] == [1, 1, 0, 1]
    torch.testing.assert_close(targets(detection(pets, [lambda *sample: sample, v2.CenterCrop(8)], masks=True)), plain)


@pytest.mark.parametrize("backend", [each for each in IMAGE_BACKENDS if each != "cpu"])
def test_every_backend_gives_the_presets_alike(pets, backend):
    presets = [
        [v2.RandomPhotometricDistort(), v2.RandomZoomOut(fill=99), v2.RandomIoUCrop(), v2.RandomHorizontalFlip()],
        [v2.ScaleJitter((64, 64)), v2.RandomCrop(64, pad_if_needed=True), v2.RandomRotation(9)],
        [v2.RandomShortestSize([40, 90]), v2.Pad(5, 77), v2.RandomHorizontalFlip(), v2.RandomErasing(1)],
    ]
    recipe = [v2.Compose([v2.ToImage(), *steps, *FLOATS]) for steps in presets]
    (ours,), (reference,) = (
        batches(detection(pets, recipe=recipe, batch_size=4, masks=True, backend=name)) for name in (backend, "cpu")
    )
    torch.testing.assert_close(ours.targets, reference.targets, atol=0, rtol=0, check_device=False)
    for view, expected in zip(ours.images, reference.images, strict=True):
        assert np.mean([255 * (one.cpu() - other).abs().mean() for one, other in zip(view, expected, strict=True)]) < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": ImageRecipe(mixup=1)}, "cannot mix masks"),
        ({"steps": [v2.Lambda(abs)], "backend": "torch-gpu"}, "cannot run the recipe's step Lambda"),
        ({"transform": abs}, "could not move the annotations"),
        ({"steps": [v2.RandomIoUCrop(max_scale=2)]}, "RandomIoUCrop.*max_scale <= 1"),
    ],
)
def test_what_cannot_move_annotations_is_refused(pets, options, message):
    with pytest.raises(FastloadError, match=message):
        detection(pets, **options).setup("fit")
