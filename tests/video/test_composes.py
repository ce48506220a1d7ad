"""A `Compose` as the recipe of clips: one draw for all frames."""

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from lightning_fastload import FastloadError
from tests.video.loading import DALI_CPU, every_backend, load_all, videos
from tests.video.samples import SIZE, write_video
from tests.vision.recipes.oracle import replayed


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("clips")
    for number in range(3):
        write_video(root / f"{number}.webm", "vp9", 12)
    return root


@every_backend
def test_views_of_a_clip_are_torchvisions(folder, backend):
    colours = [v2.RandomResizedCrop(24), v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandomRotation(20), v2.RandomCrop(20)]
    recipe = [v2.Compose(colours), v2.Compose([v2.RandomHorizontalFlip(), v2.Pad(3, 99)])]
    data = videos({"train": folder}, backend, recipe=recipe)
    loader, (whole,) = data.train_dataloader(), load_all(folder, "train", backend=backend)
    (batch,), keys = list(loader), next(loader.plan.batches(0)).keys.tolist()
    data.teardown()
    assert batch.clips[1].shape == (3, 3, 4, SIZE[1] + 6, SIZE[0] + 6)
    for clips, compose, steps in zip(batch.clips, recipe, loader.dataset.views, strict=True):
        for ours, frames, key in zip(clips.cpu(), whole.clips.cpu(), keys, strict=True):
            theirs = replayed(compose, steps, key, frames.transpose(0, 1)).transpose(0, 1)
            assert (ours.float() - theirs).abs().mean() < 1


def test_an_unknown_step_gets_the_whole_clip_as_a_tensor(folder):
    backwards = v2.Compose([v2.ToImage(), v2.Lambda(lambda clip: clip.flip(0), tv_tensors.Image)])
    (ours,), (plain,) = (load_all(folder, **options) for options in ({"eval_recipe": backwards}, {}))
    assert torch.equal(ours.clips, plain.clips.flip(2))


@pytest.mark.parametrize("backend", [DALI_CPU])
@pytest.mark.parametrize(
    ("steps", "name"), [([v2.Lambda(abs)], "Lambda"), ([v2.ColorJitter(0.3), v2.CenterCrop(8)], "ColorJitter")]
)
def test_dali_refuses_by_name_what_it_cannot_run(folder, backend, steps, name):
    with pytest.raises(FastloadError, match=f"cannot run .*{name}.*backend 'cpu'"):
        load_all(folder, "train", backend=backend, recipe=v2.Compose(steps))
