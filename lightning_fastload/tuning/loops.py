"""Running a DataModule's training batches under the monitor: in a plain loop, or in a Trainer."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.planning.orders import lap_epoch
from lightning_fastload.monitor.capture.pass_timer import AcrossPasses, PassTimer
from lightning_fastload.monitor.capture.trainer_passes import TrainerPasses
from lightning_fastload.runtime.lightning.packages import Callback, package_of
from lightning_fastload.runtime.loader import Loader
from lightning_fastload.tuning.batches import endless, parts_of
from lightning_fastload.tuning.trial import Measurement, TrialRun
from lightning_fastload.tuning.window import Window

# Finite, because schedulers ask the Trainer how many steps there will be.
_MANY_EPOCHS = 1_000_000
# Another order than the run with the step has, so that neither reads what the other left in the page cache.
_EPOCH_OF_LOADER_ALONE = lap_epoch(0, 1)


class PlainLoop:
    """Calls `step` with each batch. Without one, only the loader is measured."""

    ranks = 1
    package = package_of(None)

    def __init__(self, step: Callable[[Any], Any] | None, device: torch.device) -> None:
        self.device, self.has_step = device, step is not None
        self._step = step

    @cached_property
    def template(self) -> Trainer:
        """For a user's DataModule, which may look at its Trainer."""
        return _quiet_trainer(self.package, devices=1)

    def warm_up(self, data: Any) -> None:
        data.prepare_data()
        with set_up(data):
            if isinstance(loader := data.train_dataloader(), Loader):
                loader.set_epoch(0)  # Otherwise this pass would use up an epoch of the user's own loop.
            with closing(endless(loader)) as batches:
                batch = next(batches)
            if self._step is not None:
                self._step(batch)

    def run(self, data: Any, alone: Window | None, with_step: Window | None) -> TrialRun:
        with set_up(data):
            return TrialRun(
                _measure_alone(data, self.device, alone) if alone else None,
                _measure(data.train_dataloader(), self._step, self.device, with_step) if with_step else None,
            )


class TrainerLoop:
    """Trains `model` as one rank of `template` would, but without its validation, callbacks and loggers."""

    has_step = True

    def __init__(self, model: Any, template: Trainer | None) -> None:
        self._model, self.package = model, package_of(model)
        self.template = template or _quiet_trainer(self.package, devices=1)
        self.device, self.ranks = self.template.strategy.root_device, self.template.num_devices
        model.configure_callbacks = list

    def warm_up(self, data: Any) -> None:
        self._fit(data, driver := _Driver())
        if not driver.has_stepped:
            raise DataError("The loader yields no batch.")

    def run(self, data: Any, alone: Window | None, with_step: Window | None) -> TrialRun:
        driver = _Driver(alone, with_step)
        self._fit(data, driver)
        if driver.with_step is None:
            raise ConfigError("The model ended the training by itself, before enough steps were measured.")
        return TrialRun(driver.alone, driver.with_step)

    def _fit(self, data: Any, driver: "_Driver") -> None:
        template = self.template
        trainer = _quiet_trainer(
            self.package,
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


Loop = PlainLoop | TrainerLoop


def _quiet_trainer(package: ModuleType, **options: Any) -> Trainer:
    return package.Trainer(
        **options,
        max_epochs=_MANY_EPOCHS,
        limit_val_batches=0,
        logger=package.loggers.logger.DummyLogger(),  # Not False, because steps may use `self.logger`.
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        # Under SLURM, Lightning would insist on the job's number of tasks.
        plugins=[import_module(f"{package.__name__}.plugins.environments").LightningEnvironment()],
    )


class _Driver(Callback):
    """Measures the loader alone, then training on the same workers, and ends the run: without windows, at once."""

    def __init__(self, alone: Window | None = None, with_step: Window | None = None) -> None:
        self.alone: Measurement | None = None
        self.with_step: Measurement | None = None
        self.has_stepped = False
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

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._passes is not None:
            self._passes.turns.inspect(batch, None)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= not self.has_stepped

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self.has_stepped = True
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
def set_up(data: Any) -> Iterator[None]:
    data.setup("fit")
    try:
        yield
    finally:
        data.teardown("fit")


def _measure_alone(data: Any, device: torch.device, window: Window) -> Measurement:
    if isinstance(loader := data.train_dataloader(), Loader):
        loader.set_epoch(_EPOCH_OF_LOADER_ALONE)
    return _measure(loader, None, device, window)


def _measure(loader: Any, step: Callable[[Any], Any] | None, device: torch.device, window: Window) -> Measurement:
    step = step or (lambda batch: None)
    window.begin()
    with closing(endless(loader)) as batches:
        step(next(batches))
        while not window.has_opened():
            step(next(batches))
        timer = PassTimer("train", parts_of(loader), device, AcrossPasses())
        stopwatch = timer.stopwatch
        while True:
            stopwatch.ask()
            batch = next(batches)
            stopwatch.receive()
            timer.inspect(batch)
            stopwatch.start()
            step(batch)
            del batch  # So that its buffer is free for the next one.
            stopwatch.end()
            timer.commit_turn()
            if window.has_closed():
                return Measurement.of(timer.finish()[0], window.thread_cores)
