"""Following a Trainer from pass to pass, with a timer for each."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from lightning.pytorch import Trainer

from lightning_fastload.monitor.capture.interception import MethodWrapper, ProfilerListener, ProfilerStandIn
from lightning_fastload.monitor.capture.pass_timer import AcrossPasses, PassTimer
from lightning_fastload.monitor.capture.trainer_turns import TrainerTurns
from lightning_fastload.monitor.measure.stats import PassStats
from lightning_fastload.runtime.lightning import internals
from lightning_fastload.runtime.lightning.packages import package_of

_EVALUATIONS = {"on_validation_model_eval": "val", "on_test_model_eval": "test", "on_predict_model_eval": "predict"}


class TrainerPasses:
    """Attaches itself to `trainer` until it is closed.

    A DataLoader starts its workers when its iterator is made. Only some versions of Lightning have a profiled action
    for this *opening*, and only for the first. Otherwise it is taken as the gap between the actions on either side.

    Args:
        joins_epochs: Whether a training pass goes on through the following epochs, until it is finished.
    """

    def __init__(self, trainer: Trainer, timeline_steps: int, joins_epochs: bool = False) -> None:
        self.turns = TrainerTurns(trainer)
        self._trainer = trainer
        self._joins_epochs = joins_epochs
        self._shared = AcrossPasses(trainer.global_rank, trainer.num_devices, timeline_steps)
        self._training: PassTimer | None = None
        self._evaluation: PassTimer | None = None
        self._gap_since = self._build_since = perf_counter()
        self._early_opening_s = 0.0
        """Of a training iterator that was made before its pass began."""
        self._build_s: dict[str, float] = {}

        on_start = self.turns.on_start | {"run_training_epoch": self._begin_epoch}
        on_stop = self.turns.on_stop | {"on_validation_model_zero_grad": self._begin_gap}
        on_start["setup_train_dataloader"], on_stop["setup_train_dataloader"] = self._begin_gap, self._end_opening
        scheduler = package_of(trainer).callbacks.GradientAccumulationScheduler
        schedules = any(isinstance(each, scheduler) for each in trainer.callbacks)  # type: ignore[attr-defined]
        if trainer.accumulate_grad_batches > 1 or schedules:  # Validation may then begin without that hook.
            on_stop["on_train_batch_end"] = self._begin_gap
        for action, stage in _EVALUATIONS.items():
            on_start[action] = partial(self._begin_evaluation, stage)
        for stage in ("train", *_EVALUATIONS.values()):
            on_start[f"{stage}_dataloader"] = self._begin_build
            on_stop[f"{stage}_dataloader"] = partial(self._end_build, stage)

        self._listener = ProfilerListener(trainer.profiler, on_start, on_stop)  # type: ignore[attr-defined]
        trainer.profiler = self._stand_in = ProfilerStandIn(self._listener)  # type: ignore[attr-defined]
        self._wrappers = [
            MethodWrapper(trainer.strategy, "process_dataloader", self._around_process_dataloader),
            MethodWrapper(trainer.strategy, "batch_to_device", self.turns.around_batch_to_device),
        ]

    def begin_training(self) -> None:
        """Start a pass with the next batch, in mid-epoch."""
        self.turns.timer = self._training = self._new_timer("train", self._training)

    def resume_training(self) -> None:
        if self._training is not None:
            self._training.end_nested_pass()

    def finish_training(self, wait: bool = True) -> list[PassStats]:
        timer, self._training, self.turns.timer = self._training, None, None
        return timer.finish(wait) if timer else []

    def finish_evaluation(self, wait: bool = True) -> list[PassStats]:
        timer, self._evaluation, self.turns.timer = self._evaluation, None, self._training
        return timer.finish(wait) if timer else []

    def close(self) -> None:
        for timer in filter(None, (self._training, self._evaluation)):
            timer.stop_listening()
        self._training = self._evaluation = self.turns.timer = None
        self._listener.on_next_action = None
        for wrapper in self._wrappers:
            wrapper.remove()
        if self._trainer.profiler is self._stand_in:  # type: ignore[attr-defined]
            self._trainer.profiler = self._listener.profiler  # type: ignore[attr-defined]

    def _new_timer(self, stage: str, unfinished: PassTimer | None) -> PassTimer:
        if unfinished is not None:  # Its pass belonged to the Tuner, which runs without the callbacks.
            unfinished.stop_listening()
        loaders, device = internals.active_loaders(self._trainer), self._trainer.strategy.root_device
        return PassTimer(stage, loaders, device, self._shared, self._build_s.pop(stage, None))

    def _begin_epoch(self) -> None:
        if self._training is None or not self._joins_epochs:
            self._training = self._new_timer("train", self._training)
        self.turns.timer = self._training
        self._training.opening_s, self._early_opening_s = self._early_opening_s, 0.0
        # Making our iterators takes no time, and the gap also holds a wait for rank 0.
        self._listener.on_next_action = None if self._training.all_loaders.ours else self._end_opening
        self._begin_gap()

    def _begin_evaluation(self, stage: str) -> None:
        if self._trainer.sanity_checking:
            self.turns.timer = None
            return
        opening_s = perf_counter() - self._gap_since
        if self._training is not None:
            self._training.begin_nested_pass(self._gap_since)
        self.turns.timer = self._evaluation = self._new_timer(stage, self._evaluation)
        self._evaluation.opening_s = opening_s

    def _around_process_dataloader(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._listener.on_next_action is not None:
            self._end_opening()
        loader = method(*args, **kwargs)
        self._begin_gap()
        if self._trainer.training:
            self._listener.on_next_action = self._end_opening
        return loader

    def _begin_gap(self) -> None:
        self._gap_since = perf_counter()

    def _end_opening(self) -> None:
        seconds, self._listener.on_next_action = perf_counter() - self._gap_since, None
        if self._training is None:
            self._early_opening_s += seconds
        else:
            self._training.opening_s += seconds

    def _begin_build(self) -> None:
        self._build_since = perf_counter()

    def _end_build(self, stage: str) -> None:
        self._build_s[stage] = self._build_s.get(stage, 0.0) + perf_counter() - self._build_since
