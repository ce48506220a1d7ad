from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from lightning_fastload import ImageRecipe, Manifest, VideoDataModule
from lightning_fastload.testing import LoaderContract
from tests.contract.test_image import AUGMENTATIONS, GEOMETRIES
from tests.support.images import grey_level_errors, joined
from tests.support.images import load_all as load_images
from tests.video.loading import BACKENDS, load_all
from tests.video.samples import plain_frames, write_frames, write_video, write_videos

decoded = cache(plain_frames)


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    root = tmp_path_factory.mktemp("films")
    write_videos(root / "train", 13)
    write_videos(root / "val", 7, seed=1)
    return root


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    root = write_videos(tmp_path_factory.mktemp("few"), 3)
    write_video(root / "owl" / "wide.webm", "vp9", 9, (256, 130))
    return root


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    root = tmp_path_factory.mktemp("extracted")
    for number in range(13):
        write_frames(root / ("cat", "dog", "owl")[number % 3] / str(number), 1 + number % 5, size=(48, 32), seed=number)
    return root


def as_images(clips, folder, split, time, **options):
    """What the Pillow backend makes of one frame per clip. The same seed gives it the same draws."""
    for path, frames in zip(clips.paths, clips.frame_indices.tolist(), strict=True):
        (class_folder := folder / path.split("/")[-2]).mkdir(exist_ok=True)
        Image.fromarray(decoded(path)[frames[time]]).save(class_folder / f"{path[-8:]}.bmp")
    (images,) = load_images({split: folder}, split, backend="pytorch", **options)
    assert images.ids.tolist() == clips.ids.tolist()
    torch.testing.assert_close(clips.targets.cpu(), images.targets)
    return images.images


class VideoContract(LoaderContract):
    def ids(self, batch):
        return batch.ids.tolist()

    def tensors(self, batch):
        return [batch.clips, batch.targets, batch.ids, batch.frame_indices]


class TestProtocols(VideoContract):
    """All that is not the default, in two settings. DALI has its own code for the first only."""

    @pytest.fixture(params=[*BACKENDS, "cpu, by time"])
    def setting(self, request):
        return request.param

    @pytest.fixture
    def backend(self, setting):
        return setting.partition(",")[0]

    @pytest.fixture
    def build(self, films, extracted, setting):
        if setting.endswith("by time"):
            rows = [(path, path.parent.name, at / 10) for path in sorted(films.glob("val/*/*")) for at in (0, 1)]
            table = Manifest(pd.DataFrame(rows, columns=["path", "label", "start"]), start_column="start")
            source, protocol = {"train": table, "val": films / "train"}, {"fps": 10}
        else:
            source, protocol = {"train": extracted, "val": films / "val"}, {"sampling": "segments", "eval_crops": 3}
            protocol["eval_batch_size"] = 7  # Two clips, so that the last batch is smaller.
        return lambda **options: VideoDataModule(source, recipe=ImageRecipe(16), frames=2, **protocol, **options)


class TestVideos(VideoContract):
    @pytest.fixture(params=BACKENDS)
    def backend(self, request):
        return request.param

    @pytest.fixture
    def build(self, films):
        recipe = ImageRecipe(64)
        return lambda **options: VideoDataModule(films, recipe=recipe, frames=3, stride=2, eval_clips=2, **options)

    def errors_against_pillow(self, few, folder, split, backend, recipe):
        (batch,) = load_all(few, split, backend=backend, recipe=recipe, frames=2, stride=3)
        expected = [as_images(batch, folder, split, time, recipe=recipe) for time in (0, 1)]
        return grey_level_errors(torch.cat(batch.clips.cpu().unbind(2)), torch.cat(expected), recipe.std)

    @pytest.mark.parametrize("split", ["train", "val"])
    @pytest.mark.parametrize("geometry", GEOMETRIES)
    def test_all_frames_of_a_clip_get_the_crop_and_flip_that_an_image_would(
        self, few, tmp_path, backend, split, geometry
    ):
        errors = self.errors_against_pillow(
            few, tmp_path, split, backend, ImageRecipe(**{"size": 64} | GEOMETRIES[geometry])
        )
        assert errors.mean() < (1 if backend == "dali-gpu" else 0.5)
        assert errors.max() < 2

    @pytest.mark.parametrize("augmentation", AUGMENTATIONS)
    def test_all_frames_of_a_clip_get_the_same_full_recipe(self, few, tmp_path, backend, augmentation):
        recipe = ImageRecipe(64, **AUGMENTATIONS[augmentation])
        assert self.errors_against_pillow(few, tmp_path, "train", backend, recipe).mean() < 2

    def test_the_same_frames_are_planned_as_on_the_reference(self, films, backend):
        for split in ("train", "val"):
            options = {"epochs": 2, "eval_clips": 2, "recipe": ImageRecipe(16)}
            ours, reference = (load_all(films / "val", split, backend=name, **options) for name in (backend, "cpu"))
            assert torch.equal(joined(ours, "frame_indices"), joined(reference, "frame_indices"))

    @pytest.mark.parametrize("channels_last", [False, True])
    @pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
    def test_output_type_and_layout(self, few, backend, dtype, channels_last):
        recipe = ImageRecipe((24, 40), dtype=dtype, channels_last=channels_last)
        (batch,), (plain,) = (load_all(few, backend=backend, recipe=each) for each in (recipe, ImageRecipe((24, 40))))
        clips, targets = batch
        assert (clips.shape, clips.dtype, targets.dtype) == ((4, 3, 4, 24, 40), getattr(torch, dtype), torch.int64)
        assert clips.is_contiguous(memory_format=torch.channels_last_3d if channels_last else torch.contiguous_format)
        mean, std = (np.float32(values).reshape(3, 1, 1, 1) for values in (recipe.mean, recipe.std))
        values = clips.cpu().float().numpy()
        normalised = (values / 255 - mean) / std if dtype == "uint8" else values
        np.testing.assert_allclose(normalised, plain.clips.cpu(), rtol=2**-8, atol=1e-5)
