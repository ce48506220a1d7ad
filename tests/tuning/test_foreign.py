"""Real sweeps of loaders that are not ours. They assert what holds however busy the machine is."""

import multiprocessing
import threading
import time

import lightning as L
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, get_worker_info
from torchvision import datasets
from torchvision.transforms import v2

from lightning_fastload import DatasetDataModule, FastloadError, tune
from lightning_fastload.tuning import bench, guard, search
from lightning_fastload.tuning.foreign import alternatives
from lightning_fastload.tuning.trial import LoaderOptions, Options
from tests.monitor.delays import Delayed, OpenedOnFirstUse
from tests.support.trainers import Recorder, quiet_trainer
from tests.tuning.scripted import shorten_trials

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
NO_HURRY = {"budget_s": 500, "verbose": False}


@pytest.fixture(autouse=True)
def short_trials_that_leave_nothing(monkeypatch):
    shorten_trials(monkeypatch)
    threads = set(threading.enumerate())
    yield
    for child in multiprocessing.active_children():
        child.join(5)
    assert multiprocessing.active_children() == []
    assert not [each for each in set(threading.enumerate()) - threads if "_watch" in each.name or "_run" in each.name]


class Stacking(DataLoader):
    def __init__(self, size, generator):
        super().__init__(OpenedOnFirstUse(size, 0.05), collate_fn=np.stack, shuffle=True, generator=generator)


def test_a_loader_is_swept_and_tried_under_ours_and_stays_as_it_is(capsys):
    loader, twin = (Stacking(40, torch.Generator().manual_seed(1)) for _ in range(2))
    before = dict(vars(loader))
    result = tune(loader, num_workers=[4], budget_s=500)

    swept = [LoaderOptions(4, depth, False, True) for depth in (2, 4, 1)]
    assert [each.options for each in result.trials][:5] == [
        result.given,
        swept[0],
        Options("DatasetDataModule", 4),
        *swept[1:],
    ]
    assert result.trials[5].options.persistent_workers is False
    assert result.given == LoaderOptions(0)
    assert DataLoader(range(3), **result.best).num_workers == 4
    assert {each.name for each in result.suggestions} == {"DataLoader", "DatasetDataModule"}
    assert all(1.5 < each.gain == each.samples_per_s / result.trials[0].samples_per_s for each in result.suggestions)
    printed = capsys.readouterr().out
    assert "train_loader = Stacking(..., num_workers=4" in printed
    assert 'data = DatasetDataModule({"train": train_loader}, num_workers=4)' in printed

    assert (vars(loader), loader.dataset.handle) == (before, None)
    assert list(loader.sampler) == list(twin.sampler)


def test_workers_that_start_slowly_are_kept_also_where_no_epoch_ends_in_a_trial(monkeypatch):
    monkeypatch.setattr(alternatives, "moves_for", lambda loader: {})
    monkeypatch.setattr(search, "_DEPTHS", ())
    loader = DataLoader(Delayed(60, 0.02), num_workers=1, worker_init_fn=lambda _: time.sleep(0.5), collate_fn=np.stack)
    rates = {each.options: each for each in tune(loader, num_workers=[1], **NO_HURRY).trials}
    for options in (LoaderOptions(1, 2), LoaderOptions(1, 2, False, True)):
        alone = rates[options].runs[0].alone
        start_s = 60 / alone.samples_per_s - 60 * alone.stats.device.elapsed / alone.stats.steps
        assert (start_s >= 0.5) != options.persistent_workers


@pytest.mark.parametrize("package", [L, pl], ids=["lightning", "pytorch_lightning"])
def test_a_datamodule_keeps_its_hooks_and_its_state(package):
    calls, seen = [], set()

    class Data(package.LightningDataModule):
        def setup(self, stage):
            calls.append(self.trainer.world_size)
            self.rows, self.scale = TensorDataset(torch.ones(12)), 3

        def train_dataloader(self):
            return {"a": DataLoader(self.rows, 2), "b": DataLoader(self.rows, 3)}

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch["b"][0].sum().item()

        def teardown(self, stage):
            calls.append("teardown")

    class Model(package.LightningModule):
        def training_step(self, batch):
            seen.add(batch * self.trainer.datamodule.scale)

        def configure_optimizers(self):
            return torch.optim.SGD([torch.ones(1, requires_grad=True)], 0.1)

    data = Data()
    result = tune(data, Model(), num_workers=[0], **NO_HURRY)
    assert (calls, seen, hasattr(data, "rows"), data.trainer) == ([1, "teardown"], {9}, False, None)
    assert result.trials[0].with_step.samples_per_s > 0


def test_an_image_folders_compose_is_tried_as_a_recipe(photos):
    steps = [v2.RandomResizedCrop(16), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    loader = DataLoader(datasets.ImageFolder(photos / "train", v2.Compose(steps)), 4, shuffle=True)
    shapes, recipe = set(), Options("ImageDataModule", 0)
    result = tune(
        loader, lambda batch: shapes.add((type(batch).__name__, batch[0].shape[1:])), num_workers=[0], **NO_HURRY
    )
    assert shapes == {("list", (3, 16, 16)), ("ImageBatch", (3, 16, 16))}
    names = {
        "train_loader": loader,
        "trainer": quiet_trainer(max_epochs=1),
        "model": Recorder(lambda batch: len(batch[0])),
    }
    exec(result.lines_to_paste[recipe], names)
    assert sum(names["model"].seen["train"]) == 22

    loader.dataset.target_transform = float
    assert "target_transform of its own" in tune(loader, num_workers=[0], **NO_HURRY).failed[recipe]


class Endless(DataLoader):
    """As timm's and YOLO's, which start their workers once."""

    def __init__(self, dataset):
        super().__init__(dataset)
        self.iterator = (batch for _ in iter(int, 1) for batch in DataLoader(dataset))

    def __iter__(self):
        return (next(self.iterator) for _ in range(len(self)))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(50))


def test_what_cannot_be_rebuilt_or_moved_is_measured_as_it_is_and_says_why():
    result = tune(Endless(Delayed(9, 0.03)), **NO_HURRY)
    assert [each.options for each in result.trials] == [result.given]
    assert "This Endless starts its workers once, when it makes its `iterator`." in result.notes[0]
    assert result.hot_spots[0].name == "Delayed.__getitem__"
    result = tune(DataLoader(Stream()), num_workers=[0], **NO_HURRY)
    assert "IterableDataset" in result.failed[Options("DatasetDataModule", 0)]
    assert "get_worker_info" in str(result)


class Faulty(Delayed):
    def __init__(self, fault, at, only_in_workers=False):
        super().__init__(6, 0.002 if only_in_workers else 0.05)
        self.fault, self.at, self.only_in_workers = fault, at, only_in_workers

    def __getitem__(self, index):
        while index == self.at and (get_worker_info() or not self.only_in_workers):
            try:
                time.sleep(0 if self.fault == "raises" else 100)
            except Exception:
                continue
            raise KeyError("no such row")
        return super().__getitem__(index)


@pytest.mark.parametrize("model", [None, Recorder(len)], ids=["alone", "trainer"])
@pytest.mark.parametrize(("fault", "cause"), [("raises", r"KeyError: 'no such row'"), ("hangs", "no batch came")])
def test_a_loader_that_fails_only_in_workers(fault, cause, model, monkeypatch):
    if fault == "hangs":
        monkeypatch.setattr(guard, "SHORTEST_PATIENCE_S", 0.5)
        monkeypatch.setattr(guard, "_SHARE_OF_BUDGET", 0.002)
        monkeypatch.setattr("torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL", 0.1)  # Its wait for a worker's end.
    result = tune(DataLoader(Faulty(fault, 2, only_in_workers=True), num_workers=1), model, num_workers=[0], **NO_HURRY)
    assert result.best["num_workers"] == 0
    assert cause in result.failed[result.given]
    assert result.suggestions[0].gain is None


@pytest.mark.parametrize(("fault", "words"), [("raises", "raised KeyError at"), ("hangs", "else 100)")])
def test_a_loader_that_always_fails_ends_in_time_with_the_line_and_what_was_learnt(fault, words, monkeypatch):
    monkeypatch.setattr(guard, "SHORTEST_PATIENCE_S", 0.3 if fault == "hangs" else 10)
    shorten_trials(monkeypatch, 0.3)
    started = time.perf_counter()
    result = tune(DataLoader(Faulty(fault, 3)), budget_s=2, num_workers=[0], verbose=False)
    assert (result.trials, result.best["num_workers"], result.hot_spots[0].name) == ([], 0, "Delayed.__getitem__")
    assert all(text in result.failed[result.given] for text in (words, f"{__file__}:"))
    assert "No setting could be measured" in str(result)
    with pytest.raises(FastloadError, match=r"gives no batch.*test_foreign.py"):
        tune(DataLoader(Faulty(fault, 0)), budget_s=0.5, verbose=False)
    assert time.perf_counter() - started < 20


def test_the_start_of_our_workers_is_no_hang(monkeypatch):
    monkeypatch.setattr(guard, "SHORTEST_PATIENCE_S", 0.3)
    monkeypatch.setattr(bench, "_OWN_START_S", 200)
    loader = DataLoader(range(9), num_workers=1, worker_init_fn=lambda _: time.sleep(0.6))
    result = tune(DatasetDataModule(loader), budget_s=0.01, verbose=False)
    assert [each.options for each in result.trials] == [Options("cpu", 1)]


@pytest.mark.parametrize(("left_s", "cause"), [(100, "The loader hangs"), (0, "The budget ran out")])
def test_a_wait_that_only_the_deadline_ends_is_not_called_a_hang(left_s, cause, monkeypatch):
    monkeypatch.setattr(guard, "SHORTEST_PATIENCE_S", 0.1)
    with guard.Guard(budget_s=0.4 if left_s else 1000) as watcher:
        watcher.deadline = time.perf_counter() + left_s
        with pytest.raises(FastloadError, match=f"{cause}: no batch came"), watcher.watching():
            list(DataLoader(Faulty("hangs", 0)))


def test_other_faults_are_named_and_a_steps_own_error_comes_through():
    class Broken(L.LightningDataModule):
        def setup(self, stage):
            raise FileNotFoundError("rows.csv")

    with pytest.raises(FastloadError, match="Broken gives no training loader: FileNotFoundError: rows"):
        tune(Broken())
    for model in (None, Recorder(len)):
        with pytest.raises(FastloadError, match="yields no batch"):
            tune(DataLoader([]), model)
    with pytest.raises(ZeroDivisionError):
        tune(DataLoader(range(9)), lambda batch: 1 / (3 - int(batch)), **NO_HURRY)
