import copy
import csv
import pickle
import time
import warnings

import lightning as L
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.profilers import AdvancedProfiler, SimpleProfiler
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, DeviceOverlap, FastloadError, LoaderLatency
from tests.monitor.delays import Delayed
from tests.monitor.runs import Sleeper, fit, monitored, samples_per_batch, short
from tests.support.trainers import quiet_trainer

pytestmark = pytest.mark.usefixtures("skipped_sleeps")


def loader(batches=4, batch_size=2, seconds=0.0):
    return DataLoader(Delayed(batches * batch_size, seconds), batch_size)


def passes(callback):
    return [(verdict.stage, verdict.epoch) for verdict in callback.verdicts]


def test_every_stage_is_logged_printed_and_kept_without_the_sanity_check(tmp_path, capsys):
    trainer, latency = monitored(max_epochs=2, num_sanity_val_steps=2, logger=CSVLogger(tmp_path), log_every_n_steps=1)
    model = Sleeper()
    trainer.fit(model, loader(), loader())
    assert trainer.callback_metrics["loader/train/wait_fraction"] == pytest.approx(
        latency.history[-1]["loader/train/wait_fraction"]
    )
    trainer.validate(model, loader(), verbose=False)
    trainer.test(model, loader(), verbose=False)
    assert trainer.predict(model, loader()) == [0, 1, 2, 3]

    assert passes(latency) == [
        ("val", 0),
        ("train", 0),
        ("val", 1),
        ("train", 1),
        ("val", 2),
        ("test", 2),
        ("predict", 2),
    ]
    with open(f"{trainer.logger.log_dir}/metrics.csv") as file:
        rows = [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]
    assert [(row.pop("epoch"), row.pop("step")) for row in rows] == [(0, 4)] * 2 + [(1, 8)] * 2 + [(2, 8)] * 3
    assert rows == latency.history
    printed = capsys.readouterr().out.splitlines()
    assert sum("samples/s" in line and "starved" in line for line in printed) == 5
    assert [line.split()[0] for line in printed[:3]] == ["Epoch", "train", "val"]


@pytest.mark.parametrize(
    ("classes", "groups"),
    [
        ([LoaderLatency], [{"loader"}]),
        ([DeviceOverlap], [{"overlap"}]),
        ([DeviceOverlap, LoaderLatency], [{"overlap"}, {"loader", "overlap"}]),
    ],
)
def test_alone_or_together_without_a_logger_or_a_warning(classes, groups, capsys):
    callbacks = [each() for each in classes]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        quiet_trainer(callbacks=callbacks, max_epochs=1).fit(Sleeper(), [torch.zeros(2)] * 4)
    assert not [each for each in caught if "log" in str(each.message) or "fastload" in each.filename]
    assert [{key.split("/")[0] for key in each.history[0]} for each in callbacks] == groups
    printed = capsys.readouterr().out
    assert printed.count("Epoch 0") == 1
    assert ("Next:" in printed) == (LoaderLatency in classes)


def test_verbose_off_prints_nothing(capsys):
    quiet_trainer(callbacks=[DeviceOverlap(), LoaderLatency(verbose=False)], max_epochs=1).fit(Sleeper(), loader())
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("method", "stage"), [("validate", "val"), ("test", "test"), ("predict", "predict")])
def test_several_loaders_are_told_apart(method, stage):
    trainer, latency = monitored()
    getattr(trainer, method)(Sleeper(), [loader(4, 2), loader(3, 5, seconds=0.01)])
    assert passes(latency) == [(f"{stage}_0", 0), (f"{stage}_1", 0)]
    assert [samples_per_batch(figures) for figures in latency.history] == [2, 5]
    assert (
        latency.history[1][f"loader/{stage}_1/wait_ms_p50"] >= 49 > latency.history[0][f"loader/{stage}_0/wait_ms_p50"]
    )


def test_loaders_that_are_combined_make_one_pass():
    combined = CombinedLoader([loader(4, 1), loader(4, 3)], "min_size")
    latency = fit(Sleeper(), {"a": loader(4, 2), "b": loader(2, 3)}, combined)
    assert passes(latency) == [("val", 0), ("train", 0)]
    assert [samples_per_batch(figures) for figures in latency.history] == [4, 5]


def test_an_iterable_without_a_length():
    class Stream:
        def __iter__(self):
            for number in range(6):
                time.sleep(0.3 if number == 0 else 0.01)
                yield torch.zeros(3)

    latency = fit(Sleeper(), Stream(), Stream(), max_epochs=2)
    assert len(latency.history) == 4
    for figures in latency.history:
        assert samples_per_batch(figures) == 3
        assert short(figures)["first_batch_s"] >= 0.3
        assert 10 <= short(figures)["wait_ms_max"] < 1000 * short(figures)["first_batch_s"]


def test_our_set_up_is_charged_once_and_no_listener_is_left():
    class Listeners(L.Callback):
        def on_train_end(self, trainer, pl_module):
            self.left = trainer.train_dataloader.telemetry.listeners + trainer.val_dataloaders.telemetry.listeners

    data, listeners = (
        DatasetDataModule({"train": Delayed(12), "val": Delayed(6)}, batch_size=3, num_workers=0),
        Listeners(),
    )
    latency = fit(Sleeper(), data, max_epochs=2, num_sanity_val_steps=1, callbacks=[listeners])
    assert [short(figures)["setup_s"] > 0 for figures in latency.history] == [True, True, False, False]
    assert [samples_per_batch(figures) for figures in latency.history] == [3] * 4
    assert listeners.left == []


@pytest.mark.parametrize("kind", [SimpleProfiler, AdvancedProfiler])
def test_a_users_profiler_keeps_working(kind, tmp_path):
    class Profiled(Sleeper):
        def training_step(self, batch, batch_idx):
            with self.trainer.profiler.profile("my own action"):
                return super().training_step(batch, batch_idx)

    profiler = kind(tmp_path, "profile")
    trainer, latency = monitored(profiler=profiler)
    trainer.fit(Profiled(), loader())
    assert trainer.profiler is profiler
    assert not {"process_dataloader", "batch_to_device"} & vars(trainer.strategy).keys()
    summary = (tmp_path / "fit-profile.txt").read_text()
    assert "my own action" in summary
    assert "train_dataloader_next" in summary
    assert samples_per_batch(latency.history[0]) == 2


def test_a_failed_run_keeps_what_was_measured_and_restores_the_trainer(tmp_path):
    class Failing(Sleeper):
        def training_step(self, batch, batch_idx):
            if batch_idx == 3:
                raise KeyError("mine")
            return super().training_step(batch, batch_idx)

    trainer, latency = monitored(report_dir=tmp_path)
    profiler = trainer.profiler
    with pytest.raises(KeyError, match="mine"):
        trainer.fit(Failing(), loader())
    assert trainer.profiler is profiler
    assert passes(latency) == [("train", 0)]
    assert (tmp_path / "record.json").exists()


@pytest.mark.filterwarnings("ignore:You're resuming")
def test_a_resume_in_mid_epoch_and_a_stop_in_mid_epoch(tmp_path):
    checkpoint = ModelCheckpoint(tmp_path, every_n_train_steps=3)
    assert passes(fit(Sleeper(), loader(8), max_steps=4, callbacks=[checkpoint], enable_checkpointing=True)) == [
        ("train", 0)
    ]
    trainer, latency = monitored(max_epochs=2)
    trainer.fit(Sleeper(), loader(8), ckpt_path=checkpoint.best_model_path)
    assert passes(latency) == [("train", 0), ("train", 1)]


def test_the_tuners_trial_runs_are_left_out(tmp_path):
    model = Sleeper()
    model.lr = 0.1
    trainer, latency = monitored(default_root_dir=tmp_path)
    Tuner(trainer).lr_find(model, loader(), num_training=6, update_attr=False)
    trainer.fit(model, loader())
    assert [samples_per_batch(figures) for figures in latency.history] == [2]


def test_manual_optimisation():
    class Manual(Sleeper):
        def training_step(self, batch, batch_idx):
            self.manual_backward(super().training_step(batch, batch_idx))
            self.optimizers().step()

    model = Manual(0.05)
    model.automatic_optimization = False
    assert fit(model, loader()).history[0]["overlap/train/device_busy_fraction"] > 0.5


def test_the_trainer_can_be_pickled_during_the_run():
    class Pickling(L.Callback):
        def on_train_batch_end(self, trainer, *_):
            self.copies = pickle.loads(pickle.dumps(trainer.profiler)), copy.deepcopy(trainer.callbacks[1])
            pickle.dumps(trainer.strategy)

    pickling = Pickling()
    latency = fit(Sleeper(), [torch.zeros(2)] * 3, callbacks=[pickling])
    assert [type(each).__name__ for each in pickling.copies] == ["PassThroughProfiler", "LoaderLatency"]
    assert pickle.loads(pickle.dumps(latency)).history == latency.history


def test_both_are_built_from_yaml(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train"])
    config = tmp_path / "config.yaml"
    config.write_text(
        f"""
trainer:
  logger: false
  callbacks:
    - class_path: lightning_fastload.LoaderLatency
      init_args: {{report_dir: {tmp_path / "report"}, verbose: false}}
    - class_path: lightning_fastload.DeviceOverlap
"""
    )
    options = {"accelerator": "cpu", "max_epochs": 1, "enable_checkpointing": False, "default_root_dir": str(tmp_path)}
    cli = LightningCLI(
        Sleeper, args=["--config", str(config)], run=False, trainer_defaults=options, save_config_callback=None
    )
    cli.trainer.fit(cli.model, loader())
    assert (tmp_path / "report" / "record.json").exists()


@pytest.mark.parametrize(
    "options", [{"report_dir": 3}, {"report_dir": ""}, {"report_dir": "s3://b/k"}, {"verbose": "no"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(FastloadError, match=next(iter(options))):
        LoaderLatency(**options)
