"""Each implementation of each op against timm's or torchvision's own function."""

from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import auto_augment
from torchvision.transforms import functional

from lightning_fastload.vision.kernels import pillow as ops_pillow
from lightning_fastload.vision.kernels.numba import ops as ops_compiled
from lightning_fastload.vision.kernels.torch import ops as ops_torch
from lightning_fastload.vision.recipes.timm_strings import parse_policy
from lightning_fastload.vision.steps.ops import WARPS, Op, PixelOps, make_ops, with_matrices
from lightning_fastload.vision.steps.pixels.timm_policies import OPS, Strength
from tests.support.images import photo

FILL = (124, 116, 104)
IMAGES = [
    photo(70, 52),
    photo(70, 52, seed=1).point(lambda level: 60 + level // 3),
    Image.new("RGB", (70, 52), (9, 80, 200)),
]


def with_torch(device):
    def apply(image, ops):
        batch = torch.from_numpy(np.array(image))[None].to(device)
        ops_torch.apply_ops(batch, ops[None])
        return batch[0].cpu()

    return apply


@pytest.fixture(
    params=[
        pytest.param(ops_pillow.apply_ops, id="pillow"),
        pytest.param(lambda image, ops: ops_compiled.apply_ops(np.array(image), ops), id="compiled"),
        pytest.param(with_torch("cpu"), id="torch"),
        pytest.param(with_torch("cuda"), id="cuda", marks=pytest.mark.gpu),
    ]
)
def apply(request):
    def apply_one(image, op, amount, bicubic, fill):
        ops = make_ops([[op]], amount=amount, filter=1 + bicubic, colour=fill)
        return request.param(image, with_matrices(ops, np.array([image.size]))[0])

    return apply_one


def differences(ours, theirs):
    return np.abs(np.asarray(ours).astype(int) - np.asarray(theirs))


@pytest.mark.parametrize("name", [name for name in OPS if "Blur" not in name])
def test_op_matches_timm(apply, name):
    """Within one grey level; a warp may also disagree on whether a pixel on the very edge is inside."""
    op, amount_at = OPS[name]
    for magnitude, sign, bicubic in [
        (0, 1, False),
        (1, -1, True),
        (4.3, 1, True),
        (9, -1, False),
        (10, 1, False),
        (14, -1, True),
    ]:
        hparams = {"img_mean": FILL, "interpolation": 3 if bicubic else 2, "magnitude_max": 20}
        amount = amount_at(Strength(magnitude / 10, sign, 0))
        for image in IMAGES:
            with mock.patch.object(auto_augment.random, "random", return_value=0.5 - 0.4 * sign):
                expected = auto_augment.AugmentOp(name, 1.0, magnitude, hparams)(image)
            beyond_one_level = (differences(apply(image, op, amount, bicubic, FILL), expected) > 1).mean()
            assert beyond_one_level <= (0.002 if op in WARPS else 0), (magnitude, sign)


@pytest.mark.parametrize("turns", [-0.5, -0.1, 0.0, 0.03, 0.4])
def test_hue_matches_torchvision(apply, turns):
    """A step of 8-bit hue is up to 6 grey levels, and float rounding can tip a pixel over one."""
    errors = differences(apply(IMAGES[0], Op.HUE, turns, False, FILL), functional.adjust_hue(IMAGES[0], turns))
    assert errors.mean() < 0.1
    assert errors.max() <= 7


@pytest.mark.parametrize("sigma", [0.1, 0.6, 1.3, 2.0, 5.0])
def test_blur_by_boxes_matches_pillow(apply, sigma):
    errors = differences(
        apply(IMAGES[0], Op.BOX_BLUR, sigma, False, FILL), auto_augment.gaussian_blur(IMAGES[0], sigma)
    )
    assert errors.mean() < 0.5


def test_a_batch_gives_each_sample_its_own_ops_in_order(monkeypatch):
    monkeypatch.setattr(ops_torch, "_MOST_PIXELS_AT_ONCE", 70 * 52 * 2)
    policy = parse_policy("rand-n3-m7-p0.8", "random", FILL)
    ops = PixelOps((policy,)).draw(np.arange(48, dtype=np.uint64), 0, np.full((48, 2), (70, 52)))
    images = [photo(70, 52, seed) for seed in range(48)]
    batch = torch.from_numpy(np.stack(images))
    ops_torch.apply_ops(batch, ops)
    for row, image in enumerate(images):
        expected = ops_pillow.apply_ops(image, ops[row])
        assert differences(batch[row], expected).mean() < 0.5
        assert differences(ops_compiled.apply_ops(np.array(image), ops[row]), expected).mean() < 0.5


@pytest.mark.parametrize("size", [(1, 1), (2, 9), (23, 3), (171, 4)])
@pytest.mark.parametrize("dialect", [0, 1, 2])
def test_the_kernels_agree_on_every_op_at_the_smallest_sizes(size, dialect):
    pixels, matrix = (
        np.array(photo(200, 20))[: size[1], : size[0]].copy(),
        [0.913, 0.217, 0.31, -0.107, 1.1, 0.23, 0.001, 0],
    )
    fields = {"amount": 0.4, "reach": 5, "box": (0, 0, 1, 2), "colour": (2, 0, 1), "matrix": matrix, "dialect": dialect}
    for op in Op:
        for resampling in range(3 if op in WARPS else 1):
            ops = with_matrices(make_ops([[op]], filter=resampling, **fields), np.array([size]))[0]
            assert (
                differences(ops_compiled.apply_ops(pixels.copy(), ops), with_torch("cpu")(pixels, ops)).mean() <= 1
            ), op
