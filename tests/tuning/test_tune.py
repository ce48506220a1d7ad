"""Real sweeps. They assert what holds however busy the machine is."""

import os
import time

import lightning as L
import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, FastloadError, ImageDataModule, tune
from lightning_fastload.core.registry import backend_names
from lightning_fastload.tuning.trial import Options
from tests.monitor.delays import Delayed
from tests.support.kinds import Kind
from tests.support.trainers import Recorder, quiet_trainer
from tests.tuning.scripted import shorten_trials

NO_HURRY = {"budget_s": 500, "verbose": False}


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    shorten_trials(monkeypatch)


def test_a_step_function_is_fed_at_the_rate_that_the_workers_allow(capsys):
    data = DatasetDataModule(Delayed(7, 0.06), np.stack, backend="pytorch", batch_size=1, num_workers=1)
    children, seen = psutil.Process().children(), []
    result = tune(data, seen.append, backends=["pytorch"], num_workers=[1, 4], budget_s=500)

    trials = {trial.options: trial for trial in result.trials}
    assert list(trials)[:4] == [Options("pytorch", 1), *(Options("pytorch", 4, depth) for depth in (None, 16, 4))]
    assert [options.pin_workers for options in trials] == [False] * 4 + [True]
    assert result.best["num_workers"] == result.knee.options.num_workers == 4
    assert (result.knee.limit.code, result.knee.limit.phase) == ("workers", "storage")
    one = trials[Options("pytorch", 1)]
    for measurement in (one.alone, one.with_step):
        making_s = sum(measurement.stats.phases.values()) / measurement.stats.steps
        assert measurement.samples_per_s == pytest.approx(1 / making_s, rel=0.4)
        assert measurement.starved_fraction > 0.5
    assert {int(batch[0, 0]) for batch in seen} == set(range(7))

    printed = capsys.readouterr()
    assert printed.out == f"{result}\n"
    assert "backend=pytorch, num_workers=4" in printed.err
    assert (data.backend, data.num_workers, data.prefetch_batches, data.seed) == ("pytorch", 1, None, None)
    assert set(psutil.Process().children()) <= set(children)


@pytest.mark.parametrize("name", ["image", "video", "graph", "dataset"])
def test_every_backend_of_every_kind_is_measured_or_explained(name, photos):
    result = tune(Kind(name, "auto").build(photos), lambda batch: time.sleep(0.002), num_workers=[0], **NO_HURRY)
    assert result.given == Options("cpu", 0)
    assert {options.backend for options in [*(trial.options for trial in result.trials), *result.failed]} == set(
        backend_names(name)
    )
    assert all(0 < trial.with_step.samples_per_s < 4 / 0.002 for trial in result.trials)
    assert result.best["backend"] != "synthetic"
    assert ("A free loader gives" in str(result)) == (name == "image")
    assert result.knee is None


class Scheduled(L.LightningModule):
    """It needs a logger, a finite run and a validation metric, and would save checkpoints."""

    seen = set()  # noqa: RUF012  (shared with the copy)

    def __init__(self, folder):
        super().__init__()
        self.weight, self.folder = torch.nn.Parameter(torch.ones(())), folder

    def training_step(self, batch, batch_idx):
        self.logger.experiment.add_scalar("weight", self.weight)
        cores = len(os.sched_getaffinity(0))
        self.seen.add((batch.x.dtype, self.trainer.accumulate_grad_batches, cores, self.trainer.world_size))
        self.log("loss", loss := self.weight**2 + torch.rand(()), on_epoch=True)
        return loss

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        assert 0 < self.trainer.estimated_stepping_batches < float("inf")
        plateau = {"scheduler": torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer), "monitor": "val_loss"}
        cycle = {"scheduler": torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=2), "interval": "step"}
        return [optimizer], [plateau, cycle]

    def configure_callbacks(self):
        return L.pytorch.callbacks.ModelCheckpoint(self.folder)


def test_a_module_runs_as_one_rank_of_its_trainer_and_nothing_is_changed(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shorten_trials(monkeypatch, repeats=2)
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    data, model = Kind("graph", "cpu").build(photos), Scheduled(tmp_path)
    before = [batch.n_id.tolist() for batch in Kind("graph", "cpu").build(photos).train_dataloader()]
    random_state = torch.get_rng_state()
    trainer = quiet_trainer(devices=2, strategy="ddp", precision="64-true", accumulate_grad_batches=2)
    result = tune(data, model, trainer=trainer, backends=["cpu"], num_workers=[0, 1], **NO_HURRY)

    assert Scheduled.seen == {(torch.float64, 2, result.machine.cores, 1)}
    assert result.machine.cores <= max(len(cores) // 2, 1)
    assert "one of 2 ranks" in str(result)
    assert sum(len(trial.runs) for trial in result.trials) == len(result.trials) + 2
    for trial in result.trials:
        assert trial.alone.samples_per_s > 0
        assert trial.with_step.stats.steps >= 3
        assert trial.with_step.stats.samples <= 4 * trial.with_step.stats.steps
    assert (model.weight.item(), model.weight.dtype, model.weight.grad) == (1, torch.float32, None)
    assert (os.sched_getaffinity(0), torch.get_num_threads(), data.trainer) == (cores, threads, None)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert [batch.n_id.tolist() for batch in data.train_dataloader()] == before
    assert list(tmp_path.iterdir()) == []
    data.teardown()


def test_a_spent_budget_leaves_the_given_setting(photos):
    result = tune(Kind("graph", "cpu").build(photos), budget_s=0.001, verbose=False)
    assert [trial.options for trial in result.trials] == [result.given]
    assert result.trials[0].with_step is None
    assert result.untried


def test_a_trial_that_outlasts_the_budget_is_given_up(photos):
    def step(batch):
        if data.num_workers == 1:
            time.sleep(0.4)

    data = Kind("graph", "cpu").build(photos)
    result = tune(
        data, Recorder(step), trainer=quiet_trainer(), backends=["cpu"], num_workers=[0, 1], budget_s=1.2, verbose=False
    )
    assert result.untried[0] == Options("cpu", 1)
    assert result.best["num_workers"] == 0


def test_a_steps_own_error_comes_through_and_the_settings_are_restored(photos):
    data, steps = Kind("graph", "cpu").build(photos, num_workers=2), iter(range(3))
    with pytest.raises(ZeroDivisionError):
        tune(data, lambda batch: 1 / (2 - next(steps)), num_workers=[1], **NO_HURRY)
    assert (data.num_workers, data.seed) == (2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": range(3)}, "not a range"),
        ({"data": DataLoader(range(3)), "backends": ["cpu"]}, "A DataLoader has none"),
        ({"data": "nowhere"}, "nowhere does not exist"),
        ({"model": torch.nn.Linear(1, 1)}, "not a Linear"),
        ({"trainer": "cpu"}, "needs a LightningModule"),
        ({"budget_s": 0}, "budget_s"),
        ({"backends": "cpu"}, "must be a list"),
        ({"backends": ["synthetic"]}, "they are: cpu"),
        ({"num_workers": []}, "at least one"),
        ({"num_workers": [-1]}, "at least 0"),
    ],
)
def test_bad_arguments_are_named(arguments, message, photos):
    with pytest.raises(FastloadError, match=message):
        tune(**({"data": ImageDataModule(photos)} | arguments))
