"""Injected delays against the truth, which each test takes with clocks of its own in the same run."""

import time
from contextlib import contextmanager

import lightning as L
import numpy as np
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, LoaderMonitor
from lightning_fastload.runtime.loader import Loader
from tests.monitor.delays import Delayed, DelayedCollate
from tests.monitor.runs import Sleeper, fit, short

BATCHES, BATCH_SIZE, SLOW_START_S = 24, 2, 0.6


class Truth(L.Callback):
    """Must be the first callback, so that it sees a step end before the others do."""

    def __init__(self):
        self.waits, self.steps, self.ends = [], [], []

    @contextmanager
    def waiting(self):
        start = time.perf_counter()
        yield
        self.waits.append(time.perf_counter() - start)

    def on_train_batch_end(self, trainer, pl_module, *_):
        self.ends.append(time.perf_counter())
        self.steps.append(self.ends[-1] - pl_module.step_began + pl_module.transfer_s)

    def check(self, figures):
        waits, steps = np.array(self.waits[1:]), np.array(self.steps[1:])
        assert figures["wait_fraction"] == pytest.approx(waits.sum() / (waits + steps).sum(), abs=0.02)
        assert figures["samples_per_s"] == pytest.approx(BATCH_SIZE / (waits + steps).mean(), rel=0.05)
        assert figures["wait_ms_mean"] == pytest.approx(1000 * waits.mean(), abs=30 * (waits + steps).mean())
        assert figures["wait_ms_max"] == pytest.approx(1000 * waits.max(), abs=1000 * SLOW_START_S / 4)
        assert figures["first_batch_s"] >= self.waits[0] >= SLOW_START_S


class TimedLoader(DataLoader):
    def __iter__(self):
        batches = super().__iter__()
        for _ in range(len(self)):
            with self.truth.waiting():
                batch = next(batches)
            yield batch


class Model(Sleeper):
    def on_before_batch_transfer(self, batch, dataloader_idx):
        self.transfer_began = time.perf_counter()
        time.sleep(0.004)
        return batch

    def on_after_batch_transfer(self, batch, dataloader_idx):
        self.transfer_s = time.perf_counter() - self.transfer_began
        return batch

    def on_train_batch_start(self, batch, batch_idx):
        self.step_began = time.perf_counter()

    def on_save_checkpoint(self, checkpoint):
        time.sleep(0.05)


class SlowCallback(L.Callback):
    def on_train_batch_start(self, *_):
        time.sleep(0.005)

    def on_train_batch_end(self, *_):
        time.sleep(0.01)


@pytest.mark.parametrize(("kind", "workers"), [("plain", 0), ("plain", 1), ("ours", 0), ("ours", 1)])
def test_figures_match_the_truth_whatever_else_is_slow(kind, workers, tmp_path, monkeypatch, request):
    if not workers:
        request.getfixturevalue("skipped_sleeps")
    truth = Truth()
    train, val = Delayed(BATCHES * BATCH_SIZE, 0.025, special={0: SLOW_START_S}), Delayed(2 * BATCH_SIZE)
    collate = DelayedCollate(0.03)
    if kind == "plain":
        data = [TimedLoader(train, BATCH_SIZE, collate_fn=collate, num_workers=workers), DataLoader(val, BATCH_SIZE)]
        data[0].truth = truth
    else:
        options = {"batch_size": BATCH_SIZE, "num_workers": workers, "shuffle": False}
        data = [DatasetDataModule({"train": train, "val": val}, collate, **options)]
        take = Loader._take

        def timed_take(loader, *arguments):
            with (truth if loader.plan.training else Truth()).waiting():
                return take(loader, *arguments)

        monkeypatch.setattr(Loader, "_take", timed_take)
    callbacks = [truth, SlowCallback(), ModelCheckpoint(tmp_path, every_n_train_steps=3)]
    options = {"enable_checkpointing": True, "accumulate_grad_batches": 2, "val_check_interval": 10}
    latency = fit(Model(0.02), *data, callbacks=callbacks, **options)

    assert [verdict.stage for verdict in latency.verdicts] == ["val", "val", "train"]
    figures = short(latency.history[-1])
    truth.check(figures)
    assert figures["device_busy_fraction"] + figures["device_starved_fraction"] < 0.9
    if kind == "ours":
        assert figures["read_ms"] >= 50
        assert figures["collate_ms"] >= 30
        producing_ms = figures["read_ms"] + figures["collate_ms"]
        if workers == 0:
            assert producing_ms == pytest.approx(1000 * np.mean(truth.waits[1:]), rel=0.1)
        assert figures["setup_s"] > 0
    else:
        assert not {"read_ms", "collate_ms", "setup_s"} & figures.keys()
    assert not {"copy_ms", "copy_overlap", "copy_gb_per_s", "pinned_fraction"} & figures.keys()
    assert ("worker_cpu_percent" in figures) == bool(workers)
    if workers == 0:
        assert figures["load_overlap"] == 0
    elif kind == "ours":
        assert figures["load_overlap"] > 0.15
    else:
        assert "load_overlap" not in figures


@pytest.mark.usefixtures("skipped_sleeps")
def test_a_plain_loop_gets_the_same_figures():
    truth, monitor = Truth(), LoaderMonitor()
    dataset = Delayed(BATCHES * BATCH_SIZE, 0.01, special={0: SLOW_START_S})
    loader = TimedLoader(dataset, BATCH_SIZE, collate_fn=DelayedCollate(0.01))
    loader.truth = truth
    for number, _ in enumerate(monitor.watch(loader)):
        start = time.perf_counter()
        time.sleep(0.04)
        truth.steps.append(time.perf_counter() - start)
        if number in (0, 10):
            for _ in monitor.watch(range(3), stage="val"):
                time.sleep(0.05)
    assert [verdict.stage for verdict in monitor.verdicts] == ["val", "val", "train"]
    figures = short(monitor.history[-1])
    truth.check(figures)
    assert figures["device_busy_fraction"] + figures["device_starved_fraction"] > 0.93


@pytest.mark.usefixtures("skipped_sleeps")
def test_a_step_that_fetches_for_itself_is_split_into_wait_and_step():
    class Fetching(Sleeper):
        def on_train_batch_start(self, batch, batch_idx):
            self.step_began = time.perf_counter()

        def training_step(self, dataloader_iter):
            time.sleep(0.01)
            batch, _, _ = next(dataloader_iter)
            self.transfer_s = -truth.waits[-1]
            return super().training_step(batch, 0)

    truth = Truth()
    loader = TimedLoader(Delayed(12 * BATCH_SIZE, 0.04, special={0: SLOW_START_S}), BATCH_SIZE)
    loader.truth = truth
    truth.check(short(fit(Fetching(0.06), loader, callbacks=[truth]).history[0]))


@pytest.mark.usefixtures("skipped_sleeps")
def test_the_predicted_gain_is_the_pass_without_its_waits():
    truth = Truth()
    loader = TimedLoader(Delayed(12, 0.06))
    loader.truth = truth
    verdict = fit(Model(0.04), loader, callbacks=[truth, SlowCallback()]).verdicts[0]
    pass_s = truth.ends[-1] - truth.ends[0]
    assert verdict.max_speedup == pytest.approx(pass_s / (pass_s - sum(truth.waits[1:])), rel=0.1)


class SlowToOpen:
    def __len__(self):
        return 4

    def __iter__(self):
        time.sleep(0.1)
        return iter(np.zeros((4, 2)))


@pytest.mark.usefixtures("skipped_sleeps")
def test_making_the_iterator_counts_towards_the_first_batch_and_slow_hooks_do_not():
    class SlowStart(L.Callback):
        def on_fit_start(self, *_):
            time.sleep(0.4)

        on_train_start = on_validation_start = on_fit_start

    latency = fit(Sleeper(), SlowToOpen(), SlowToOpen(), max_epochs=2, callbacks=[SlowStart()])
    assert len(latency.history) == 4
    for figures in map(short, latency.history):
        assert 0.1 <= figures["first_batch_s"] < 0.1 + 0.4
        assert figures["wait_ms_max"] < 1000 * figures["first_batch_s"]
