"""Following a Trainer's loops, and driving a meter for each pass."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler

from lightning_fastload.core.spans import CopySpan
from lightning_fastload.monitor.capture.batches import host_bytes
from lightning_fastload.monitor.capture.interception import Handler, MethodTap, ProfilerTap, StandIn
from lightning_fastload.monitor.capture.pass_timer import Meter, Run
from lightning_fastload.monitor.measure.stats import Stats
from lightning_fastload.runtime.lightning import internals

_FETCHES = ("train_dataloader_next", "val_next", "test_next", "predict_next")
_STEPS = ("run_training_batch", "validation_step", "test_step", "predict_step")
_EVALUATIONS = {"on_validation_model_eval": "val", "on_test_model_eval": "test", "on_predict_model_eval": "predict"}


class Probe:
    """Attaches itself to `trainer` until it is closed.

    Lightning makes a loader's iterator outside any profiled action, and that is when a DataLoader starts its workers.
    So that time is taken as the gap between the actions on either side.

    Args:
        joins_epochs: Whether a training pass goes on through the following epochs, until it is finished.
    """

    def __init__(self, trainer: Trainer, timeline_steps: int, joins_epochs: bool = False) -> None:
        self._trainer = trainer
        self._joins_epochs = joins_epochs
        self._run = Run(trainer.global_rank, trainer.num_devices, timeline_steps)
        self._train: Meter | None = None
        self._evaluation: Meter | None = None
        self._meter: Meter | None = None
        self._noted = perf_counter()
        self._opening_s = 0.0
        self._build_since = 0.0
        self._build_s: dict[str, float] = {}
        self._bytes = (0, 0)
        self._copy_start: tuple[float, Any] = (0.0, None)

        on_start: dict[str, Handler] = {"run_training_epoch": self._begin_training}
        on_stop: dict[str, Handler] = {"on_validation_model_zero_grad": self._note_time}
        schedules = any(isinstance(each, GradientAccumulationScheduler) for each in trainer.callbacks)  # type: ignore[attr-defined]
        if trainer.accumulate_grad_batches > 1 or schedules:  # Validation may then begin without that hook.
            on_stop["on_train_batch_end"] = self._note_time
        for name, stage in _EVALUATIONS.items():
            on_start[name] = partial(self._begin_evaluation, stage)
        for stage in ("train", *_EVALUATIONS.values()):
            on_start[f"{stage}_dataloader"] = self._begin_build
            on_stop[f"{stage}_dataloader"] = partial(self._end_build, stage)
        for name in _FETCHES:
            on_start[name], on_stop[name] = self._ask, self._receive
        for name in _STEPS:
            on_start[name], on_stop[name] = self._start, self._end
        if trainer.world_size > 1:
            on_stop["training_step"] = self._computed
        if trainer.strategy.root_device.type == "cuda":
            on_start["transfer_batch_to_device"] = self._begin_copy
            on_stop["transfer_batch_to_device"] = self._end_copy

        self._profiler = ProfilerTap(trainer.profiler, on_start, on_stop)  # type: ignore[attr-defined]
        trainer.profiler = self._stand_in = StandIn(self._profiler)  # type: ignore[attr-defined]
        self._taps = [
            MethodTap(trainer.strategy, "process_dataloader", self._around_process_dataloader),
            MethodTap(trainer.strategy, "batch_to_device", self._around_batch_to_device),
        ]

    def see(self, batch: Any, index: int | None) -> None:
        # A step that takes the iterator has no batch yet, and the hook passes the previous one.
        if self._meter and self._meter.stopwatch.reading.received:
            self._meter.see(batch, index)

    def commit(self, batch: Any, index: int | None) -> None:
        if self._meter is not None:
            self._meter.commit(batch, index)

    def finish_training(self, wait: bool = True) -> list[Stats]:
        meter, self._train, self._meter = self._train, None, None
        return meter.finish(wait) if meter else []

    def finish_evaluation(self, wait: bool = True) -> list[Stats]:
        meter, self._evaluation, self._meter = self._evaluation, None, self._train
        return meter.finish(wait) if meter else []

    def begin_training(self) -> None:
        """Start a pass with the next batch, in mid-epoch."""
        self._meter = self._train = self._new_meter("train", self._train)

    def resume_training(self) -> None:
        if self._train is not None:
            self._train.come_back()

    def close(self) -> None:
        for meter in (self._train, self._evaluation):
            if meter is not None:
                meter.detach()
        self._train = self._evaluation = self._meter = None
        self._profiler.on_next_action = None
        for tap in self._taps:
            tap.remove()
        if self._trainer.profiler is self._stand_in:  # type: ignore[attr-defined]
            self._trainer.profiler = self._profiler.profiler  # type: ignore[attr-defined]

    # The beginnings of passes. One that was never finished belonged to the Tuner, which runs without the callbacks.

    def _new_meter(self, stage: str, unfinished: Meter | None) -> Meter:
        if unfinished is not None:
            unfinished.detach()
        loaders, device = internals.active_loaders(self._trainer), self._trainer.strategy.root_device
        return Meter(stage, loaders, device, self._run, self._build_s.pop(stage, None))

    def _begin_training(self) -> None:
        if self._train is None or not self._joins_epochs:
            self._train = self._new_meter("train", self._train)
        self._meter = self._train
        self._train.opening_s, self._opening_s = self._opening_s, 0.0
        # Making our iterators takes no time, and the gap also holds a wait for rank 0.
        self._profiler.on_next_action = None if self._train.ours else self._end_opening
        self._note_time()

    def _begin_evaluation(self, stage: str) -> None:
        if self._trainer.sanity_checking:
            self._meter = None
            return
        opening_s = perf_counter() - self._noted
        if self._train is not None:
            self._train.leave(self._noted)
        self._meter = self._evaluation = self._new_meter(stage, self._evaluation)
        self._evaluation.opening_s = opening_s

    def _around_process_dataloader(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._profiler.on_next_action is not None:
            self._end_opening()
        loader = method(*args, **kwargs)
        self._note_time()
        if self._trainer.training:
            self._profiler.on_next_action = self._end_opening
        return loader

    def _note_time(self) -> None:
        self._noted = perf_counter()

    def _end_opening(self) -> None:
        seconds, self._profiler.on_next_action = perf_counter() - self._noted, None
        if self._train is None:
            self._opening_s += seconds
        else:
            self._train.opening_s += seconds

    def _begin_build(self) -> None:
        self._build_since = perf_counter()

    def _end_build(self, stage: str) -> None:
        self._build_s[stage] = self._build_s.get(stage, 0.0) + perf_counter() - self._build_since

    # The points of a step.

    def _ask(self) -> None:
        if meter := self._meter:
            if meter.stopwatch.reading.end:
                meter.discard()
            meter.stopwatch.ask()

    def _receive(self) -> None:
        if self._meter:
            self._meter.stopwatch.receive()

    def _around_batch_to_device(self, method: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
        meter = self._meter
        if meter is None or not (turn := meter.stopwatch.reading).received or turn.transferred or turn.start:
            return method(batch, *args, **kwargs)  # A user's own call.
        if meter.stopwatch.clock is not None:
            self._bytes = host_bytes(batch)
        batch = method(batch, *args, **kwargs)
        meter.stopwatch.transferred()
        return batch

    def _begin_copy(self) -> None:
        if self._bytes[0] and self._meter and (clock := self._meter.stopwatch.clock):
            self._copy_start = perf_counter(), clock.mark()

    def _end_copy(self) -> None:
        if self._bytes[0] and self._meter and (clock := self._meter.stopwatch.clock):
            issued, start = self._copy_start
            self._meter.stopwatch.reading.copies += (CopySpan(issued, *self._bytes, start, clock.mark()),)
        self._bytes = (0, 0)

    def _start(self) -> None:
        if self._meter:
            self._meter.stopwatch.start()

    def _computed(self) -> None:
        if self._meter:
            self._meter.stopwatch.computed()

    def _end(self) -> None:
        if self._meter:
            self._meter.stopwatch.end()
