"""The Lightning callbacks."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.monitor.capture.trainer_passes import Probe
from lightning_fastload.monitor.diagnose.summary import Summary, only, summarise
from lightning_fastload.monitor.history import BOTH, LOADER, OVERLAP, Journal
from lightning_fastload.monitor.measure.accumulator import TIMELINE_STEPS
from lightning_fastload.monitor.measure.stats import Stats
from lightning_fastload.monitor.output.terminal import print_table
from lightning_fastload.runtime.lightning.ranks import is_distributed


class _Monitoring(Callback, Journal):
    """The first of a Trainer's monitoring callbacks measures, logs and prints for all of them."""

    def __init__(self, report_dir: str | os.PathLike[str] | None = None, *, verbose: bool = True) -> None:
        Journal.__init__(self, report_dir, verbose)
        self._probe: Probe | None = None
        self._team: list[_Monitoring] = []
        self._unprinted: dict[str, Summary] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._close()
        team = [each for each in trainer.callbacks if isinstance(each, _Monitoring)]  # type: ignore[attr-defined]
        if team[0] is not self:
            return
        self._team = team
        writers = [each._writer for each in team if each._writer is not None]
        if writers:
            problem = None
            if trainer.is_global_zero:
                problem = next(filter(None, (writer.problem() for writer in writers)), None)
            # Every rank must stop, or the others would wait for rank 0.
            if problem := trainer.strategy.broadcast(problem):
                raise ConfigError(problem)
        self._probe = Probe(trainer, TIMELINE_STEPS if writers else 0)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._probe is not None:
            try:
                # Neither the device nor the other ranks can be waited for now.
                own = self._probe.finish_evaluation(wait=False) + self._probe.finish_training(wait=False)
                self._share(trainer, summarise(own, trainer.current_epoch, gather=False))
            finally:
                self._close()

    def on_train_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int | None = None,
    ) -> None:
        if self._probe is not None:
            self._probe.see(batch, dataloader_idx)

    def on_train_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int | None = None,
    ) -> None:
        if self._probe is not None:
            self._probe.commit(batch, dataloader_idx)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._probe is not None:
            summaries = self._publish(trainer, self._probe.finish_training())
            self._print(trainer, [*summaries, *self._unprinted.values()])

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._probe is not None and not trainer.sanity_checking:
            summaries = self._publish(trainer, self._probe.finish_evaluation())
            if trainer.state.fn == "fit":
                self._unprinted |= {summary.stage: summary for summary in summaries}
            else:
                self._print(trainer, summaries)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._probe is not None:
            self._probe.resume_training()

    # Lightning passes `dataloader_idx` only where several loaders take turns.
    on_validation_batch_start = on_test_batch_start = on_predict_batch_start = on_train_batch_start  # type: ignore[assignment]
    on_validation_batch_end = on_test_batch_end = on_predict_batch_end = on_train_batch_end  # type: ignore[assignment]
    # Lightning skips a hook that is not callable. An empty one would cost every step several microseconds.
    on_before_zero_grad = on_before_backward = on_after_backward = on_before_optimizer_step = None  # type: ignore[assignment]
    on_test_epoch_end = on_predict_epoch_end = on_validation_epoch_end

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_probe": None, "_team": [], "_unprinted": {}}

    def _groups(self, team: Sequence["_Monitoring"]) -> tuple[str, ...]:
        """The groups of figures that this callback keeps."""
        raise NotImplementedError

    def _publish(self, trainer: Trainer, own: list[Stats]) -> list[Summary]:
        gather = trainer.world_size > 1 and is_distributed()
        summaries = summarise(own, trainer.current_epoch, gather)
        self._share(trainer, summaries)
        groups = tuple(group for each in self._team for group in each._groups(self._team))
        figures = {key: value for summary in summaries for key, value in only(summary.figures, groups).items()}
        trainer.callback_metrics.update({key: torch.tensor(value) for key, value in figures.items()})
        # Not through `self.log`, which prediction forbids and which warns without a logger.
        for logger in trainer.loggers if figures and trainer.is_global_zero else ():
            logger.log_metrics(figures | {"epoch": trainer.current_epoch}, step=trainer.global_step)
            logger.save()
        return summaries

    def _share(self, trainer: Trainer, summaries: list[Summary]) -> None:
        folders = set()
        # Where two callbacks name one folder, the one that keeps more figures writes the record.
        for each in sorted(self._team, key=lambda each: -len(each._groups(self._team))):
            folder = None if each._writer is None else each._writer.folder
            each._keep(summaries, each._groups(self._team), trainer.is_global_zero and folder not in folders)
            folders.add(folder)

    def _print(self, trainer: Trainer, summaries: list[Summary]) -> None:
        self._unprinted = {}
        latency = [each for each in self._team if isinstance(each, LoaderLatency)]
        speaker = (latency or self._team)[0]
        if speaker.verbose and trainer.is_global_zero:
            print_table(summaries, speaker._groups(self._team))

    def _close(self) -> None:
        probe, team = self._probe, self._team
        self._probe, self._team, self._unprinted = None, [], {}
        if probe is not None:
            probe.close()
        for each in team:
            if each._writer is not None:
                each._writer.flush()


class LoaderLatency(_Monitoring):
    """Logs how long each pass waited for its batches, for any loader, and says what to change.

    The `loader/...` figures go to the Trainer's loggers, to `trainer.callback_metrics` and to `history`. With a
    `DeviceOverlap` on the same Trainer, the history, the table and the record hold its figures too.

    Args:
        report_dir: A folder for a JSON record, which `fastload report` reads, and a trace for Perfetto.
        verbose: Whether a table and the verdict are printed after each epoch.

    Raises:
        ConfigError: Before the run starts, if `report_dir` cannot be written to.
    """

    def __init__(self, report_dir: str | os.PathLike[str] | None = None, *, verbose: bool = True) -> None:
        super().__init__(report_dir, verbose=verbose)

    def _groups(self, team: Sequence[_Monitoring]) -> tuple[str, ...]:
        return BOTH if any(isinstance(each, DeviceOverlap) for each in team) else LOADER


class DeviceOverlap(_Monitoring):
    """Logs how much of each pass the device was busy or starved, and how much loading its steps hid.

    The `overlap/...` figures go to the Trainer's loggers, to `trainer.callback_metrics` and to `history`. On CUDA
    they come from events that are read once the device has passed them, so no step waits for the device.

    Args:
        report_dir: A folder for a JSON record, which `fastload report` reads, and a trace for Perfetto.
        verbose: Whether a table is printed after each epoch. A `LoaderLatency` on the same Trainer decides instead.

    Raises:
        ConfigError: Before the run starts, if `report_dir` cannot be written to.
    """

    def __init__(self, report_dir: str | os.PathLike[str] | None = None, *, verbose: bool = True) -> None:
        super().__init__(report_dir, verbose=verbose)

    def _groups(self, team: Sequence[_Monitoring]) -> tuple[str, ...]:
        return OVERLAP
