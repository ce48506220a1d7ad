"""Known delays are found. How close their shares come on an idle machine is for benchmarks/hot_spots.py to say."""

import gc
import os
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset
from torchvision import transforms as v1
from torchvision.transforms import v2

from lightning_fastload import DatasetDataModule, ImageDataModule, ImageRecipe, LoaderMonitor, tune
from lightning_fastload.monitor.output.record import read_records
from tests.monitor.delays import burn
from tests.tuning.scripted import shorten_trials

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


class Pause:
    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self, image):
        time.sleep(self.seconds)  # in the step
        return image


class Pictures(Dataset):
    def __init__(self, transform=lambda image: image, wait_s=0.0, work_s=0.0):
        self.transform, self.wait_s, self.work_s = transform, wait_s, work_s

    def __len__(self):
        return 64

    def __getitem__(self, index):
        time.sleep(self.wait_s)  # waits
        burn(self.work_s)  # works
        return self.transform(torch.zeros(3, 8, 8))


def collate(samples, seconds):
    time.sleep(seconds)  # collates
    return torch.stack(samples)


@pytest.fixture
def spots_of(monkeypatch):
    shorten_trials(monkeypatch, 0.01)
    monkeypatch.setattr("lightning_fastload.tuning.bench.LONGEST_PROFILE_S", 0.5)

    def spots_of(data, with_trials=False, **options):
        with monkeypatch.context() as patch:
            if not with_trials:
                patch.setattr("lightning_fastload.tuning.search.Search.run", lambda search: None)
            return tune(data, num_workers=[0], verbose=False, **options).hot_spots

    return spots_of


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize(
    ("delays", "name", "comment"),
    [
        ((3, 1, 1), "Pause", "in the step"),
        ((1, 3, 1), "Pictures.__getitem__", "waits"),
        ((1, 1, 3), "collate", "collates"),
    ],
)
def test_the_largest_delay_is_named_first_with_its_line_and_share(delays, name, comment, ours, spots_of):
    step_s, wait_s, collate_s = (0.01 * each for each in delays)
    dataset = Subset(Pictures(v2.Compose([v2.RandomHorizontalFlip(), Pause(step_s)]), wait_s), range(9))
    loader = DataLoader(dataset, batch_size=2, collate_fn=partial(collate, seconds=2 * collate_s), drop_last=True)
    first, *others = spots_of(DatasetDataModule(loader), backends=["cpu"]) if ours else spots_of(loader)
    file, _, number = first.location.rpartition(":")
    with open(file) as lines:
        assert lines.readlines()[int(number) - 1].strip() == first.source
    assert (first.name, file, first.source.endswith(comment)) == (name, __file__, True)
    assert [first.share, others[0].share] == pytest.approx([0.6, 0.2], abs=0.15)
    assert first.waiting > 0.5


def test_computing_is_told_from_waiting(spots_of):
    spots = {spot.source.rpartition("# ")[2]: spot for spot in spots_of(DataLoader(Pictures(wait_s=0.03, work_s=0.02)))}
    assert spots["works"].waiting < 0.3 < 0.6 < spots["waits"].waiting


def test_an_operator_is_charged_to_its_own_line(spots_of):
    class Products(IterableDataset):
        def __iter__(self):
            while True:
                product = matrix @ matrix
                yield float(product[0, 0])

    matrix = np.ones((160, 160), np.int64)
    assert spots_of(DataLoader(Products()))[0].source == "product = matrix @ matrix"


def test_no_collection_runs_while_a_moving_stack_is_read(spots_of):
    """A finaliser would let go of the GIL, and Python 3.11 then crashes on a frame that has returned."""
    readers = []

    class Yielding:
        def __init__(self, is_cyclic):
            self.itself = self if is_cyclic else None

        def __del__(self):
            if threading.current_thread() is not threading.main_thread():
                readers.append(sys._getframe(1).f_code.co_name)

    def litter(value):
        for _ in range(300):
            Yielding(is_cyclic=True)
        return Yielding(is_cyclic=False)

    thresholds = gc.get_threshold()
    gc.set_threshold(1, 10**9)
    try:
        spots = spots_of(DataLoader(Pictures(v1.Compose([litter] * 30 + [id]))))
    finally:
        gc.set_threshold(*thresholds)
    assert (spots[0].name, gc.isenabled()) == ("litter", True)
    assert readers
    assert "stack_of" not in readers


def test_the_steps_of_each_librarys_compose(spots_of):
    import albumentations as A

    blur = A.Compose([A.HorizontalFlip(), A.OneOf([A.MedianBlur((51, 51), p=1)], p=1)])
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    first = spots_of(DataLoader(Pictures(lambda _: blur(image=noise)["image"])))[0]
    assert (first.name, "albumentations" in first.location, "blur_limit=(51, 51)" in first.source) == (
        "MedianBlur",
        True,
        True,
    )
    nested = v1.Compose([v1.Resize(300), v1.Compose([v1.GaussianBlur(21), v1.CenterCrop(4)])])
    assert spots_of(DataLoader(Pictures(nested)))[0].name == "GaussianBlur"


def test_our_image_loader_names_a_transforms_step_or_else_its_own_phases(photos, spots_of):
    transform = v2.Compose([v2.Resize((8, 8)), v2.Lambda(Pause(0.02)), v2.PILToTensor()])
    first = spots_of(ImageDataModule(photos, transform=transform, batch_size=2), backends=["cpu"])[0]
    assert (first.name, first.source.endswith("in the step")) == ("Lambda", True)
    own = spots_of(
        ImageDataModule(photos, recipe=ImageRecipe(64, color_jitter=0.4)), with_trials=True, backends=["cpu"]
    )
    assert "decode" in [spot.name for spot in own]
    assert any("jitter" in spot.name.lower() for spot in own)
    assert sum(spot.share for spot in own) == pytest.approx(1, abs=0.05)


def test_a_runs_record_has_the_time_of_each_step_of_its_recipe(photos, tmp_path):
    steps = [v2.RandomResizedCrop(32), v2.GaussianBlur(9), v2.ToImage(), v2.Lambda(lambda image: burn(0.01) or image)]
    data = ImageDataModule(photos, recipe=v2.Compose(steps), batch_size=4, num_workers=0, drop_last=True)
    list(LoaderMonitor(tmp_path, verbose=False).watch(data.train_dataloader()))
    first = read_records(tmp_path)[0].passes[0].hot_spots[0]
    assert ("Lambda" in first.name, first.ms_per_batch) == (True, pytest.approx(40, rel=0.2))
