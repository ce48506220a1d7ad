"""Running a DataModule's training batches under the monitor: in a plain loop, or in a Trainer."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.plugins.environments import LightningEnvironment

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.monitor.capture.pass_timer import AcrossPasses, PassTimer
from lightning_fastload.monitor.capture.trainer_passes import TrainerPasses
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule
from lightning_fastload.runtime.loader import Loader
from lightning_fastload.tuning.trial import Measurement, TrialRun
from lightning_fastload.tuning.window import Window

# Finite, because schedulers ask the Trainer how many steps there will be.
_MANY_EPOCHS = 1_000_000
# Another order than the run with the step has, so that neither reads what the other left in the page cache.
_EPOCH_OF_LOADER_ALONE = _MANY_EPOCHS


class PlainLoop:
    """Calls `step` with each batch. Without one, only the loader is measured."""

    ranks = 1

    def __init__(self, step: Callable[[Any], Any] | None, device: torch.device) -> None:
        self.device = device
        self._step = step

    def warm_up(self, data: BaseDataModule) -> None:
        data.prepare_data()
        with _set_up(data):
            loader = data.train_dataloader()
            loader.set_epoch(0)  # Otherwise this pass would use up an epoch of the user's own loop.
            batch = next(iter(loader))
            if self._step is not None:
                self._step(batch)

    def run(self, data: BaseDataModule, alone: Window | None, with_step: Window | None) -> TrialRun:
        with _set_up(data):
            return TrialRun(
                _measure_alone(data, self.device, alone) if alone else None,
                _measure(data.train_dataloader(), self._step, self.device, with_step) if with_step else None,
            )


class TrainerLoop:
    """Trains `model` as one rank of `template` would, but without its validation, callbacks and loggers."""

    def __init__(self, model: LightningModule, template: Trainer | None) -> None:
        self._model, self._template = model, template or _quiet_trainer(devices=1)
        self.device, self.ranks = self._template.strategy.root_device, self._template.num_devices
        model.configure_callbacks = list  # type: ignore[method-assign]

    def warm_up(self, data: BaseDataModule) -> None:
        self._fit(data, _Driver())

    def run(self, data: BaseDataModule, alone: Window | None, with_step: Window | None) -> TrialRun:
        driver = _Driver(alone, with_step)
        self._fit(data, driver)
        if driver.with_step is None:
            raise ConfigError("The model ended the training by itself, before enough steps were measured.")
        return TrialRun(driver.alone, driver.with_step)

    def _fit(self, data: BaseDataModule, driver: "_Driver") -> None:
        template = self._template
        trainer = _quiet_trainer(
            accelerator=type(template.accelerator)(),
            devices=template.device_ids[:1] if self.device.type == "cuda" else 1,
            precision=template.precision,
            accumulate_grad_batches=template.accumulate_grad_batches,
            gradient_clip_val=template.gradient_clip_val,
            gradient_clip_algorithm=template.gradient_clip_algorithm,
            callbacks=[driver],
        )
        try:
            trainer.fit(self._model, datamodule=data)
        finally:
            driver.close()


def _quiet_trainer(**options: Any) -> Trainer:
    return Trainer(
        **options,
        max_epochs=_MANY_EPOCHS,
        limit_val_batches=0,
        logger=DummyLogger(),  # Not False, because steps may use `self.logger`.
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        plugins=[LightningEnvironment()],  # Under SLURM, Lightning would insist on the job's number of tasks.
    )


class _Driver(Callback):
    """Measures the loader alone, then training on the same workers, and ends the run: without windows, at once."""

    def __init__(self, alone: Window | None = None, with_step: Window | None = None) -> None:
        self.alone: Measurement | None = None
        self.with_step: Measurement | None = None
        self._window_alone, self._window = alone, with_step
        self._passes: TrainerPasses | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._window_alone is not None:
            data = trainer.datamodule  # type: ignore[attr-defined]
            self.alone = _measure_alone(data, trainer.strategy.root_device, self._window_alone)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A schedule could run out, or ask for a validation metric.
        for config in trainer.lr_scheduler_configs:
            config.frequency = sys.maxsize

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self._window is None:
            trainer.should_stop = True
        elif self._passes is not None:
            self._passes.turns.commit()
            if self._window.has_closed():
                self.with_step = Measurement.of(self._passes.finish_training()[0], self._window.thread_cores)
                self._window, trainer.should_stop = None, True
        elif self._window.has_opened():
            self._passes = TrainerPasses(trainer, timeline_steps=0, joins_epochs=True)
            self._passes.begin_training()

    def close(self) -> None:
        if self._passes is not None:
            self._passes.close()


@contextmanager
def _set_up(data: BaseDataModule) -> Iterator[None]:
    data.setup("fit")
    try:
        yield
    finally:
        data.teardown("fit")


def _measure_alone(data: BaseDataModule, device: torch.device, window: Window) -> Measurement:
    loader = data.train_dataloader()
    loader.set_epoch(_EPOCH_OF_LOADER_ALONE)
    return _measure(loader, None, device, window)


def _measure(loader: Loader, step: Callable[[Any], Any] | None, device: torch.device, window: Window) -> Measurement:
    batches, step = _endless(loader), step or (lambda batch: None)
    step(next(batches))
    while not window.has_opened():
        step(next(batches))
    timer = PassTimer("train", [loader], device, AcrossPasses())
    stopwatch = timer.stopwatch
    while True:
        stopwatch.ask()
        batch = next(batches)
        stopwatch.receive()
        stopwatch.start()
        step(batch)
        del batch  # So that its buffer is free for the next one.
        stopwatch.end()
        timer.commit_turn()
        if window.has_closed():
            return Measurement.of(timer.finish()[0], window.thread_cores)


def _endless(loader: Loader) -> Iterator[Any]:
    epoch = loader.state_dict()["epoch"]
    while True:
        loader.set_epoch(epoch)
        yield from loader
        epoch += 1
