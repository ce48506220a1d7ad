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
from lightning_fastload.vision.steps.ops import WARPS, Op, Ops
from lightning_fastload.vision.steps.randaugment import RandAugment
from tests.support.images import photo

FILL = (124, 116, 104)
IMAGES = [
    photo(70, 52),
    photo(70, 52, seed=1).point(lambda level: 60 + level // 3),
    Image.new("RGB", (70, 52), (9, 80, 200)),
]


def with_torch(device):
    def apply(image, op, amount, bicubic, fill):
        batch = torch.from_numpy(np.array(image))[None].to(device)
        ops_torch.apply_ops(batch, Ops(np.array([[op]]), np.array([[amount]]), np.array([[bicubic]])), fill)
        return batch[0].cpu()

    return apply


@pytest.fixture(
    params=[
        pytest.param(ops_pillow.apply_op, id="pillow"),
        pytest.param(lambda image, *step: ops_compiled.apply_op(np.array(image), *step), id="compiled"),
        pytest.param(with_torch("cpu"), id="torch"),
        pytest.param(with_torch("cuda"), id="cuda", marks=pytest.mark.gpu),
    ]
)
def apply(request):
    return request.param


def differences(ours, theirs):
    return np.abs(np.asarray(ours).astype(int) - np.asarray(theirs))


@pytest.mark.parametrize("increasing", [0, 1])
@pytest.mark.parametrize("op", list(Op)[1:16], ids=lambda op: op.name)
def test_op_matches_timm(apply, op, increasing):
    """Within one grey level; a warp may also disagree on whether a pixel on the very edge is inside."""
    name = auto_augment.rand_augment_choices("", increasing=increasing)[op - 1]
    for magnitude, sign, bicubic in [
        (0, 1, False),
        (1, -1, True),
        (4.3, 1, True),
        (9, -1, False),
        (10, 1, False),
        (14, -1, True),
    ]:
        hparams = {"img_mean": FILL, "interpolation": 3 if bicubic else 2, "magnitude_max": 20}
        amount = RandAugment(increasing=increasing).amounts(np.array(op), np.array(magnitude), np.array(sign)).item()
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


def test_a_batch_gives_each_sample_its_own_ops_in_order(monkeypatch):
    monkeypatch.setattr(ops_torch, "_MOST_PIXELS_AT_ONCE", 70 * 52 * 2)
    codes, amounts = RandAugment.parse("rand-n3-m7-p0.8").draw(np.arange(48, dtype=np.uint64))
    ops = Ops(codes, amounts, np.arange(codes.size).reshape(codes.shape) % 2 == 0)
    images = [photo(70, 52, seed) for seed in range(48)]
    batch = torch.from_numpy(np.stack(images))
    ops_torch.apply_ops(batch, ops, FILL)
    for row, image in enumerate(images):
        for step in ops.of_sample(row):
            image = ops_pillow.apply_op(image, *step, FILL)
        assert differences(batch[row], image).mean() < 0.5
