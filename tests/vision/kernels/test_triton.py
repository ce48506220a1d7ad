"""The Triton kernels against the CPU's: on a GPU if there is one, and otherwise under Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from lightning_fastload import FastloadWarning, ImageDataModule, ImageRecipe
from lightning_fastload.runtime.device.upload import Upload
from lightning_fastload.vision.finisher import Finisher
from lightning_fastload.vision.kernels.numba.ops import apply_ops
from lightning_fastload.vision.kernels.triton import support
from lightning_fastload.vision.recipes.compose import read_compose
from lightning_fastload.vision.steps.ops import WARPS, Op, make_ops, with_matrices
from tests.support.images import grey_level_errors, joined, load_all, photo

pytestmark = [pytest.mark.triton, *[pytest.mark.gpu] * torch.cuda.is_available()]

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
AMOUNTS = {Op.ROTATE: 25, Op.POSTERIZE: 3, Op.SOLARIZE: 140, Op.SOLARIZE_ADD: 60, Op.SHARPNESS: 1.8, Op.HUE: -0.2}
AMOUNTS |= {Op.SHIFT_X: 4, Op.SHIFT_Y: -3, Op.BLUR: 0.9, Op.BOX_BLUR: 1.2, Op.BRIGHTNESS: 1.4}


@pytest.fixture
def launches(monkeypatch):
    monkeypatch.setattr(support, "DEVICE_TYPES", (DEVICE.type,))
    assert support.obstacle(DEVICE) is None
    from lightning_fastload.vision.kernels.triton import steps

    return steps


@pytest.fixture(scope="module")
def turned_photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("turned")
    for orientation, suffix in ((1, "jpg"), (6, "jpg"), (3, "png"), (7, "jpg")):
        (folder := root / "ab"[orientation % 2]).mkdir(exist_ok=True)
        exif = Image.Exif()
        exif[0x0112] = orientation
        photo(30 + 2 * orientation, 26, orientation).save(folder / f"{orientation}.{suffix}", exif=exif)
    return dict.fromkeys(("train", "val"), root)


@pytest.mark.parametrize("op", list(Op)[1:], ids=lambda op: op.name)
def test_each_op_matches_the_cpu_kernel(launches, op):
    """Each row has another dialect and filter. The size is no multiple of a block."""
    count, pixels = 4 if op in WARPS else 3, np.array(photo(27, 25).point(lambda level: 20 + level * 3 // 4))
    fields = {"reach": (3, 1), "box": (2, 3, 9, 20), "matrix": [0.913, 0.217, 0.31, -0.107, 1.1, 0.23, 0.001, 0.002]}
    fields |= {"colour": (2, 0, 1) if op == Op.PERMUTE else (200, 10, 90), "amount": AMOUNTS.get(op, 0.37)}
    ops = make_ops(
        np.full((count, 1), op), dialect=np.c_[[0, 1, 2, 0][:count]], filter=np.c_[[2, 1, 0, 1][:count]], **fields
    )
    ops, upload = with_matrices(ops, np.full((count, 2), (27, 25))), Upload(DEVICE)
    launch = launches.applying(upload, ops)
    upload.send()
    for ours, row in zip(launch(torch.from_numpy(np.stack([pixels] * count)).to(DEVICE)).cpu(), ops, strict=True):
        assert np.abs(ours.numpy().astype(int) - apply_ops(pixels.copy(), row)).mean() < 0.5


@pytest.mark.parametrize(
    ("split", "recipe"),
    [
        (
            "train",
            ImageRecipe(
                (12, 18),
                train_interpolation="random",
                vflip=0.5,
                auto_augment="rand-m9-n3",
                re_prob=1,
                re_mode="pixel",
                re_count=2,
                mixup=9.0,
            ),
        ),
        ("train", ImageRecipe(16, color_jitter=0.4, re_prob=1, re_mode="rand", cutmix=9.0, channels_last=True)),
        ("val", ImageRecipe(16, crop_mode="border", crop_pct=1, dtype="float16")),
        (
            "train",
            v2.Compose(
                [v2.RandomCrop(20), v2.RandomInvert(), v2.Resize(14), *FLOATS, v2.RandomErasing(1), v2.MixUp(alpha=9)]
            ),
        ),
    ],
)
def test_whole_recipes_match_the_cpu_backend(launches, turned_photos, split, recipe, monkeypatch):
    ours = load_all(turned_photos, split, backend="torch-gpu", recipe=recipe)
    monkeypatch.setenv("FASTLOAD_TRITON", "0")
    theirs = load_all(turned_photos, split, backend="cpu", recipe=recipe)
    assert (ours[0].images.stride(), ours[0].images.dtype) == (theirs[0].images.stride(), theirs[0].images.dtype)
    assert grey_level_errors(joined(ours), joined(theirs), getattr(recipe, "std", [1] * 3)).mean() < 0.5
    torch.testing.assert_close(joined(ours, "targets"), joined(theirs, "targets"))


def test_clips_are_finished_as_the_torch_kernels_finish_them(launches, monkeypatch):
    colours = [v2.CenterCrop(12), v2.ColorJitter(0.5, 0.5), v2.RandomCrop(10, 1, fill=9), v2.RandomHorizontalFlip()]
    steps = read_compose(v2.Compose([*colours, *FLOATS, v2.RandomErasing(1, value="random"), v2.CutMix(alpha=9)]))
    clips, results = np.array(photo(12, 72)).reshape(3, 2, 12, 12, 3), []
    for switch in "10":
        monkeypatch.setenv("FASTLOAD_TRITON", switch)
        draws, upload = steps.draw(np.arange(3, dtype=np.uint64), 5), Upload(DEVICE)
        finish = Finisher(steps, 2, DEVICE, frames=2).finishing(upload, draws, 1, 3)
        upload.send()
        results.append(finish(torch.tensor(clips, device=DEVICE)))
    assert results[0].shape == (3, 3, 2, 10, 10)
    assert (results[0] - results[1]).abs().mean() < 0.5 / 255


def test_describe_says_why_the_torch_kernels_run(photos, monkeypatch):
    data = ImageDataModule(photos, backend="torch-gpu")
    assert "on cuda, Triton" in data.describe()
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert "on cuda, torch (Triton needs a C compiler" in data.describe()


def test_kernels_that_fail_are_replaced_with_a_warning(launches, monkeypatch):
    monkeypatch.setattr(launches, "BLOCK", 1000)  # Triton wants a power of two.
    with pytest.warns(FastloadWarning, match=r"(?s)Triton fails here.*torch kernels run instead"):
        assert "Triton fails here" in support._trial.__wrapped__(DEVICE)


def test_every_kernel_compiles_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.vision.kernels.compile_triton"]
    printed = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[3], text=True)
    assert printed.split() == [
        f"{name}:sm_{number}" for number in (80, 90) for name in ("crop", "apply_ops", "finish", "finish")
    ]
