"""What the script does after the DataModule was made: changing the Dataset, seeding torch, dropping the DataModule."""

import gc
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback, seed_everything
from torch.utils.data import DataLoader, TensorDataset

from lightning_fastload import DatasetDataModule, FastloadError, FastloadWarning, LoaderLatency
from lightning_fastload.dataset.stamp import stamp
from lightning_fastload.testing import live_children
from tests.support.datasets import Noisy
from tests.support.kinds import KINDS
from tests.support.trainers import Recorder, quiet_trainer


def fit(data, change, **options):
    class Changes(Callback):
        def on_train_epoch_end(self, trainer, model):
            change()

    model = Recorder(lambda batch: batch[0].tolist())
    trainer = quiet_trainer(max_epochs=3, callbacks=[Changes(), LoaderLatency()], **options)
    trainer.fit(model, datamodule=data)
    return model.seen["train"]


@pytest.mark.parametrize(("backend", "workers"), [("cpu", 0), ("cpu", 1), ("pytorch", 1)])
@pytest.mark.usefixtures("shared_workers")
def test_a_reload_brings_the_dataset_as_it_is_now(backend, workers):
    dataset = TensorDataset(torch.arange(1))

    def grow():
        dataset.tensors = (torch.arange(len(dataset) + 2) + 10,)

    data = DatasetDataModule(dataset, backend=backend, num_workers=workers, batch_size=3, shuffle=False)
    assert fit(data, grow, reload_dataloaders_every_n_epochs=1) == [[0], [10, 11, 12], [10, 11, 12], [13, 14]]


def test_a_change_holds_from_the_next_pass_also_without_a_reload():
    dataset = TensorDataset(torch.zeros(2))
    data = DatasetDataModule(dataset, backend="pytorch", num_workers=1)
    assert fit(data, lambda: dataset.tensors[0].add_(1)) == [[0, 0], [1, 1], [2, 2]]


def test_the_loaders_dataset_is_the_users_own_so_a_callback_can_change_it():
    def change():
        data.trainer.train_dataloader.dataset.tensors = (torch.ones(1),)

    data = DatasetDataModule(DataLoader(TensorDataset(torch.zeros(1)), num_workers=1), backend="pytorch")
    assert fit(data, change) == [[0], [1], [1]]


SHIFT = 0


def shifted(samples):
    return [torch.tensor(samples) + SHIFT]


def test_so_does_a_change_of_a_global_that_the_users_code_names(monkeypatch):
    data = DatasetDataModule([0], shifted, backend="pytorch", num_workers=1)
    assert fit(data, lambda: monkeypatch.setitem(globals(), "SHIFT", SHIFT + 1)) == [[0], [1], [2]]


def test_an_unchanged_dataset_keeps_its_workers():
    class Own(DatasetDataModule):
        def __init__(self):
            super().__init__(Noisy(2), self.collate, backend="pytorch", num_workers=1)

        def collate(self, samples):
            return shifted([sample["id"] + self.batch_size for sample in samples])

    data, pids = Own(), set()
    fit(data, lambda: pids.update(data.trainer.train_dataloader.telemetry.worker_pids()))
    assert len(pids) == 1


def test_another_length_without_a_reload_is_mentioned():
    rows = [(0,), (1,)]
    with pytest.warns(FastloadWarning, match="counted 2 train batches.*cuts it short"):
        fit(DatasetDataModule(rows, batch_size=1, num_workers=0), lambda: rows.append((2,)))


@pytest.mark.parametrize("option", ["sample_weights", "lengths"])
def test_numbers_for_each_sample_must_follow_the_datasets_length(option):
    rows = [0, 1]
    data = DatasetDataModule(rows, num_workers=0, **{option: [1, 1]})
    list(data.train_dataloader())
    rows.append(2)
    with pytest.raises(FastloadError, match=rf"{option} has shape \(2,\), but the train split has 3"):
        data.train_dataloader()


class Slotted:
    __slots__ = ("size",)


def test_the_stamp_shows_each_kind_of_change_and_nothing_else():
    def scaled(value):
        return value * scale

    scale, slotted, series = 1, Slotted(), np.zeros(100_000)
    slotted.size = 1
    dataset = SimpleNamespace(
        epoch=0,
        transforms=[SimpleNamespace(size=(8, 8)), scaled, partial(max, slotted)],
        paths=[str(number) for number in range(1000)],
        labels=dict.fromkeys(range(1000), 0),
        array=np.zeros((100, 3))[:, 1],
        tensor=torch.zeros(1000, dtype=torch.bfloat16),
        windows=np.lib.stride_tricks.sliding_window_view(series, 1000),
        record=np.zeros(1, [("x", int)])[0],
        shared=torch.zeros(1).share_memory_(),
        table=pd.DataFrame({"x": [1.0, 2.0], "name": ["a", "b"]}),
        teacher=torch.nn.Linear(1, 1),
    )
    stamps = [stamp(dataset)]
    dataset.shared += 1
    assert stamp(dataset) == stamps[0]
    for change in (
        "dataset.epoch = 1",
        "dataset.transforms[0].size = (8, 9)",
        "scaled.__closure__[0].cell_contents = 2",
        "slotted.size = 2",
        "dataset.paths[501] = 'other'",
        "dataset.paths.reverse()",
        "dataset.labels[501] = 1",
        "dataset.array[51] = 1",
        "dataset.tensor[501] = 1",
        "series[0] = 1",
        "series[77] = 1",
        "dataset.table.loc[1, 'x'] = 3.0",
        "dataset.teacher.bias.data += 1",
    ):
        exec(change, {"dataset": dataset, "scaled": scaled, "slotted": slotted, "series": series})
        assert stamp(dataset) == stamp(dataset) not in stamps, change
        stamps.append(stamp(dataset))


def test_torchs_seed_alone_is_mentioned():
    def load(**options):
        DatasetDataModule(range(4), num_workers=0, **options).train_dataloader()

    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("error", FastloadWarning)
        torch.seed()
        load()
        torch.manual_seed(7)
        load(seed=1)
        with pytest.warns(FastloadWarning, match=r"torch.manual_seed\(7\) does not decide.*seed_everything"):
            load()
        seed_everything(7, verbose=False)
        load()


@pytest.mark.parametrize("kind", [KINDS[0], KINDS[4]], ids="-".join)
def test_a_dropped_datamodule_stops_its_workers_without_the_collector(kind, photos):
    before = live_children()
    gc.disable()
    try:
        batches = iter(kind.build(photos, num_workers=1).train_dataloader())
        kept = next(batches)
        noted = kind.note(kept)
        assert live_children() > before
        del batches
        assert live_children() <= before
    finally:
        gc.enable()
    assert kind.note(kept) == noted
