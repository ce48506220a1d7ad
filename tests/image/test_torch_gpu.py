import pytest
import torch

from lightning_fastload import FastloadError, ImageDataModule, ImageRecipe
from lightning_fastload.vision.kernels.torch import resize as resize_torch
from tests.support.images import joined, load_all
from tests.support.trainers import Recorder, quiet_trainer


def test_it_runs_on_a_cpu_only_when_that_is_asked_for_by_name(photos):
    with pytest.raises(FastloadError, match=r"'torch-gpu' needs a CUDA.*'cpu'"):
        quiet_trainer().fit(Recorder(len), datamodule=ImageDataModule(photos, backend="torch-gpu"))


def test_how_windows_are_grouped_changes_no_sample(photos, monkeypatch):
    options = {"backend": "torch-gpu", "recipe": ImageRecipe(32, train_interpolation="random", dtype="uint8")}
    together = joined(load_all(photos, **options))
    monkeypatch.setattr(resize_torch, "_MOST_PIXELS_AT_ONCE", 30_000)
    torch.testing.assert_close(joined(load_all(photos, **options)), together, rtol=0, atol=1)


def test_a_low_default_precision_changes_no_pixel(photos):
    options = {"backend": "torch-gpu", "recipe": ImageRecipe(160, auto_augment="rand-m9", dtype="uint8")}
    expected = joined(load_all(photos, **options))
    torch.set_default_dtype(torch.bfloat16)  # As Lightning does during each step under bf16-true.
    try:
        assert torch.equal(joined(load_all(photos, **options)), expected)
    finally:
        torch.set_default_dtype(torch.float32)
