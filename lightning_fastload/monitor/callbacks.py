"""The Lightning callbacks."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.monitor.capture.trainer_passes import TrainerPasses
from lightning_fastload.monitor.diagnose.summary import PassSummary, summarise
from lightning_fastload.monitor.history import PassHistory
from lightning_fastload.monitor.measure.events import TIMELINE_STEPS
from lightning_fastload.monitor.measure.figures import LOADER, OVERLAP, in_groups
from lightning_fastload.monitor.measure.stats import PassStats
from lightning_fastload.monitor.output.terminal import print_summaries
from lightning_fastload.runtime.lightning.packages import Callback
from lightning_fastload.runtime.lightning.ranks import gather, is_distributed


class _MonitoringCallback(Callback, PassHistory):
    """The first of a Trainer's monitoring callbacks leads their team. The hooks of the others do nothing."""

    def __init__(self, report_dir: str | os.PathLike[str] | None = None, *, verbose: bool = True) -> None:
        PassHistory.__init__(self, report_dir, verbose)
        self._team: _Team | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._close()
        members = [each for each in trainer.callbacks if isinstance(each, _MonitoringCallback)]  # type: ignore[attr-defined]
        if members[0] is self:
            self._team = _Team(trainer, members)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._team:
            try:
                self._team.keep_unfinished_passes()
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
        if self._team:
            self._team.turns.inspect(batch, dataloader_idx)

    def on_train_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int | None = None,
    ) -> None:
        if self._team:
            self._team.turns.commit(batch, dataloader_idx)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._team:
            self._team.finish_training()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._team and not trainer.sanity_checking:
            self._team.finish_evaluation()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._team:
            self._team.passes.resume_training()

    # Lightning passes `dataloader_idx` only where several loaders take turns.
    on_validation_batch_start = on_test_batch_start = on_predict_batch_start = on_train_batch_start  # type: ignore[assignment]
    on_validation_batch_end = on_test_batch_end = on_predict_batch_end = on_train_batch_end  # type: ignore[assignment]
    # Lightning skips a hook that is not callable. An empty one would cost every step several microseconds.
    on_before_zero_grad = on_before_backward = on_after_backward = on_before_optimizer_step = None  # type: ignore[assignment]
    on_test_epoch_end = on_predict_epoch_end = on_validation_epoch_end

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_team": None}

    def _close(self) -> None:
        team, self._team = self._team, None
        if team:
            team.close()


class LoaderLatency(_MonitoringCallback):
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


class DeviceOverlap(_MonitoringCallback):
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


class _Team:
    """Measures, logs and prints once for all of a Trainer's monitoring callbacks, for the length of one run."""

    def __init__(self, trainer: Trainer, members: Sequence[_MonitoringCallback]) -> None:
        self._trainer = trainer
        self._members = sorted(members, key=lambda each: isinstance(each, DeviceOverlap))
        """A `LoaderLatency` comes first. It keeps the figures of both groups, and decides about printing."""
        self._groups = frozenset(OVERLAP if isinstance(each, DeviceOverlap) else LOADER for each in members)
        self._writers = [each._writer for each in members if each._writer is not None]
        self._unprinted: dict[str, PassSummary] = {}
        """The latest validation passes, which share the table of their training epoch."""
        if self._writers:
            problems = (writer.problem() for writer in self._writers if trainer.is_global_zero)
            # Every rank must stop, or the others would wait for rank 0.
            if problem := trainer.strategy.broadcast(next(filter(None, problems), None)):
                raise ConfigError(problem)
        self.passes = TrainerPasses(trainer, TIMELINE_STEPS if self._writers else 0)
        self.turns = self.passes.turns

    def finish_training(self) -> None:
        self._print([*self._publish(self.passes.finish_training()), *self._unprinted.values()])

    def finish_evaluation(self) -> None:
        summaries = self._publish(self.passes.finish_evaluation())
        if self._trainer.state.fn == "fit":
            self._unprinted |= {summary.stage: summary for summary in summaries}
        else:
            self._print(summaries)

    def keep_unfinished_passes(self) -> None:
        """After an exception, when neither the device nor the other ranks can be waited for."""
        stats = self.passes.finish_evaluation(wait=False) + self.passes.finish_training(wait=False)
        self._keep(summarise([stats], self._trainer.current_epoch))

    def close(self) -> None:
        self.passes.close()
        for writer in self._writers:
            writer.flush()

    def _publish(self, stats: list[PassStats]) -> list[PassSummary]:
        trainer = self._trainer
        by_rank = gather(stats) if trainer.world_size > 1 and is_distributed() else [stats]
        summaries = summarise(by_rank, trainer.current_epoch)
        self._keep(summaries)
        figures = in_groups({key: value for each in summaries for key, value in each.figures.items()}, self._groups)
        trainer.callback_metrics.update({key: torch.tensor(value) for key, value in figures.items()})
        if figures and trainer.is_global_zero:
            # Not through `self.log`, which prediction forbids and which warns without a logger.
            for logger in trainer.loggers:
                logger.log_metrics(figures | {"epoch": trainer.current_epoch}, step=trainer.global_step)
                logger.save()
        return summaries

    def _keep(self, summaries: list[PassSummary]) -> None:
        folders = set()
        for each in self._members:
            groups = frozenset({OVERLAP}) if isinstance(each, DeviceOverlap) else self._groups
            # Where two callbacks name one folder, the first writes the record.
            folder = each._writer and each._writer.folder
            each._keep(summaries, groups, writes=self._trainer.is_global_zero and folder not in folders)
            folders.add(folder)

    def _print(self, summaries: list[PassSummary]) -> None:
        self._unprinted = {}
        if self._members[0].verbose and self._trainer.is_global_zero:
            print_summaries(summaries, self._groups)
