"""The decoders of the GPU backends. A card runs all of it; without one, each is taken as far as it goes."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from lightning_fastload import FastloadError, ImageDataModule, ImageRecipe
from lightning_fastload.image.decoding import dali as dali_decoding
from lightning_fastload.image.decoding import on_device
from lightning_fastload.vision.backends import packed
from tests.support.images import grey_level_errors, joined, load_all, photo

DALI_CPU = pytest.param("dali-cpu", marks=pytest.mark.dali)
DALI_GPU = pytest.param("dali-gpu", marks=[pytest.mark.dali, pytest.mark.gpu])
ON_A_GPU = [pytest.param("torch-gpu", marks=pytest.mark.gpu), DALI_GPU]
NO_GPU_ID = -99999  # nvImageCodec's NVIMGCODEC_DEVICE_CPU_ONLY.


def jpeg():
    photo(64, 48).save(file := io.BytesIO(), "JPEG")
    return np.frombuffer(bytearray(file.getvalue()), np.uint8)


@pytest.mark.parametrize("backend", ON_A_GPU)
@pytest.mark.parametrize("deterministic", [False, True])
def test_pixels_are_pillows_also_in_deterministic_mode(photos, backend, deterministic):
    recipe = ImageRecipe(160, dtype="uint8")
    expected = joined(load_all(photos, backend="pytorch", recipe=recipe))
    torch.use_deterministic_algorithms(deterministic)
    try:
        for workers in (0, 2, 2, 2):
            errors = grey_level_errors(
                joined(load_all(photos, backend=backend, recipe=recipe, num_workers=workers)), expected
            )
            assert (errors.mean() < 0.5, errors.max() < 2) == (True, True), errors
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("backend", [pytest.param("cpu", marks=pytest.mark.gpu), *ON_A_GPU])
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_second_gpu_opens_no_context_on_the_first(photos, backend):
    code = (
        "import sys, torch; from lightning_fastload import ImageDataModule;"
        "list(ImageDataModule(sys.argv[1], backend=sys.argv[2], device='cuda:1', num_workers=1).train_dataloader());"
        "assert not torch._C._cuda_hasPrimaryContext(0)"
    )
    subprocess.run([sys.executable, "-c", code, photos, backend], check=True)


@pytest.mark.parametrize("backend", ["torch-gpu", DALI_CPU, DALI_GPU])
def test_a_batch_over_the_budget_is_decoded_in_parts(photos, backend, monkeypatch):
    options = {"backend": backend, "recipe": [ImageRecipe(24, auto_augment="rand-m9", re_prob=0.5), ImageRecipe(8)]}
    together, sizes, split = load_all(photos, **options), [], packed.Packed.parts

    def noted(self):
        sizes.extend(sum(self.decoded_bytes[rows]) for rows in split(self))
        return split(self)

    monkeypatch.setattr(packed, "MOST_DECODED_BYTES", 210_000)
    monkeypatch.setattr(packed.Packed, "parts", noted)
    torch.testing.assert_close(
        [each.images for each in load_all(photos, **options)], [each.images for each in together], rtol=0, atol=0.02
    )
    assert max(sizes) <= 210_000
    whole = sum(3 * np.prod(Image.open(path).size) for batch in together for path in batch.paths)
    assert sum(sizes) == pytest.approx(whole, rel=0.05)  # The workers crop an unusual file themselves.


@pytest.mark.dali
def test_decoding_whole_and_then_slicing_gives_the_same_pixels(photos, monkeypatch):
    """What `dali-gpu` does, with the CPU's operators."""
    recipe, whole = ImageRecipe(40, dtype="uint8"), dali_decoding.decode_whole
    expected = joined(load_all(photos, backend="dali-cpu", recipe=recipe))
    monkeypatch.setattr(dali_decoding, "decode_whole", lambda dali, files, gpu: whole(dali, files, False))
    monkeypatch.setattr(
        "lightning_fastload.image.backends.dali.decode_window",
        lambda *given: dali_decoding.decode_window(*given[:-1], gpu=True),
    )
    assert grey_level_errors(joined(load_all(photos, backend="dali-cpu", recipe=recipe)), expected).max() < 0.1


@pytest.mark.dali  # Which brings nvImageCodec.
def test_nvimagecodec_takes_our_arguments_and_never_falls_back_to_the_cpu():
    with pytest.raises(RuntimeError, match="could not decode"):
        on_device.ImageCodec(NO_GPU_ID, threads=1, stream=0)([jpeg()])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchvision_decodes_without_the_fill_of_deterministic_mode(monkeypatch):
    fills, decode = [], pytest.importorskip("torchvision.io").decode_jpeg
    switch = torch.utils.deterministic
    monkeypatch.setattr(
        "torchvision.io.decode_jpeg", lambda *given: fills.append(switch.fill_uninitialized_memory) or decode(*given)
    )
    (image,) = on_device.Torchvision(torch.device("cpu"))([jpeg()])
    assert (fills, switch.fill_uninitialized_memory, image.shape) == ([False], True, (3, 48, 64))


def halved(images):
    from nvidia.dali import fn

    return fn.brightness(images, brightness=0.5)


@pytest.mark.parametrize("backend", [DALI_CPU, DALI_GPU])
def test_own_dali_steps_get_the_crops_and_the_recipe_goes_on(photos, backend):
    options = {"backend": backend, "recipe": ImageRecipe(24, mean=(0, 0, 0), std=(1, 1, 1))}
    for split, option, factor in (("train", "dali_steps", 2), ("val", "dali_steps", 1), ("val", "eval_dali_steps", 2)):
        ours = joined(load_all(photos, split, num_workers=int(split == "train"), **options, **{option: halved}))
        torch.testing.assert_close(factor * ours, joined(load_all(photos, split, **options)), rtol=0, atol=1.01 / 255)
    assert "DALI dali_steps=" in " ".join(
        ImageDataModule(photos, backend=backend, dali_steps=halved).describe().split()
    )


@pytest.mark.dali
def test_random_dali_steps_follow_the_seed(photos):
    from nvidia.dali import fn

    options = {"backend": "dali-cpu", "recipe": ImageRecipe(8), "eval_dali_steps": fn.noise.gaussian}
    first, again, other = (joined(load_all(photos, "val", seed=seed, **options)) for seed in (1, 1, 2))
    assert (torch.equal(first, again), torch.equal(first, other)) == (True, False)


@pytest.mark.dali
def test_own_dali_steps_that_change_the_form_are_refused(photos):
    from nvidia.dali import fn

    for steps, message in (
        (lambda images: None, "must return the result of a DALI operator"),
        (lambda images: images * 0.5, "uint8.*came back as torch.float32"),
        (lambda images: fn.resize(images, size=[5, 5]), r"came back as torch.uint8 of shape \(5, 5, 3\)"),
    ):
        with pytest.raises(FastloadError, match=f"dali_steps .*{message}"):
            load_all(photos, backend="dali-cpu", dali_steps=steps)


@pytest.mark.parametrize("backend", ["cpu", "pytorch", "torch-gpu", "synthetic"])
def test_other_backends_refuse_dali_steps(photos, backend):
    with pytest.raises(FastloadError, match="'dali-cpu' and 'dali-gpu' can run dali_steps"):
        load_all(photos, backend=backend, dali_steps=halved)
