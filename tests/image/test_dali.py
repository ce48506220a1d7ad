import sys

import pytest
import torch

from lightning_fastload import FastloadError, ImageDataModule, ImageRecipe
from lightning_fastload.image.backends.dali import define_pipeline
from lightning_fastload.runtime.dali_import import check_dali_version, import_dali
from lightning_fastload.vision.recipes.timm_options import steps_of
from tests.support.dali import operators_of


@pytest.mark.dali
@pytest.mark.parametrize("pads", [False, True])
def test_the_gpu_graph_serialises_and_uses_only_registered_operators(pads):
    dali = import_dali("dali-gpu")
    options = {"batch_size": 4, "num_threads": 1, "device_id": None}
    steps = steps_of(ImageRecipe(crop_mode="border"), training=not pads)
    pipeline = define_pipeline(dali, [steps] * (1 + pads), False, gpu=True, **options)
    operators = operators_of(dali, pipeline)
    assert {("decoders__Image", "mixed"), ("Slice", "gpu"), ("Resize", "gpu"), ("Transpose", "gpu")} <= operators
    assert not any("ImageSlice" in name or "Crop" in name for name, _ in operators)  # A region would mean the CPU.


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_dali_gpu_without_a_gpu_is_refused(photos):
    with pytest.raises(FastloadError, match=r"'dali-gpu' needs a CUDA GPU.*'cpu'"):
        ImageDataModule(photos, backend="dali-gpu").setup("fit")


def test_a_missing_dali_gives_the_pip_command(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "nvidia.dali", None)
    with pytest.raises(FastloadError, match=r"not installed.*pip install nvidia-dali-cuda1[23]0"):
        ImageDataModule(photos, backend="dali-cpu").setup("fit")


def test_an_old_dali_is_refused_but_a_vendors_build_is_not_to_be_replaced():
    check_dali_version("dali-gpu", "1.53.0+vendor1")
    with pytest.raises(FastloadError, match=r"1\.53 or newer.*pip install --upgrade"):
        check_dali_version("dali-gpu", "1.44.0")
    with pytest.raises(FastloadError, match="vendor") as refusal:
        check_dali_version("dali-gpu", "1.44.0+ppu202412182301.ce")
    assert "pip" not in str(refusal.value)


@pytest.mark.dali
def test_teardown_ends_the_pipeline(photos):
    def running():
        return {each for each in import_dali("dali-cpu").Pipeline._pipes if each() and each()._pipe}

    before, data = running(), ImageDataModule(photos, backend="dali-cpu", recipe=ImageRecipe(16), num_workers=0)
    images, _ = next(iter(data.train_dataloader()))
    kept = images.clone()
    assert running() - before
    data.teardown()
    assert running() <= before
    assert torch.equal(images, kept)
