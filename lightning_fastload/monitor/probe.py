"""Following a Trainer's loops, and driving a meter for each pass."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from lightning.pytorch import Trainer

from lightning_fastload.core.spans import CopySpan
from lightning_fastload.monitor.batches import host_bytes
from lightning_fastload.monitor.meter import Meter, Run
from lightning_fastload.monitor.stats import Stats
from lightning_fastload.monitor.tap import MethodTap, ProfilerTap
from lightning_fastload.runtime import lightning_internals

_FETCHES = ("train_dataloader_next", "val_next", "test_next", "predict_next")
_STEPS = ("run_training_batch", "validation_step", "test_step", "predict_step")
_EVALUATIONS = {"on_validation_model_eval": "val", "on_test_model_eval": "test", "on_predict_model_eval": "predict"}


class Probe:
    """Attaches itself to `trainer` until it is closed.

    Lightning makes a loader's iterator outside any profiled action, and that is when a DataLoader starts its workers.
    So that time is taken as the gap between the actions on either side.
    """

    def __init__(self, trainer: Trainer, timeline_steps: int) -> None:
        self._trainer = trainer
        self._run = Run(trainer.global_rank, trainer.num_devices, timeline_steps)
        self._train: Meter | None = None
        self._evaluation: Meter | None = None
        self._meter: Meter | None = None
        self._last_stop = perf_counter()
        self._opening_since: float | None = None
        self._opening_s = 0.0
        self._build_since = 0.0
        self._build_s: dict[str, float] = {}
        self._bytes = (0, 0)
        self._copy_start: tuple[float, Any] = (0.0, None)

        self._on_start: dict[str, Callable[[], None]] = {"run_training_epoch": self._begin_training}
        self._on_stop: dict[str, Callable[[], None]] = {}
        for name, stage in _EVALUATIONS.items():
            self._on_start[name] = partial(self._begin_evaluation, stage)
        for stage in ("train", *_EVALUATIONS.values()):
            self._on_start[f"{stage}_dataloader"] = self._begin_build
            self._on_stop[f"{stage}_dataloader"] = partial(self._end_build, stage)
        for name in _FETCHES:
            self._on_start[name], self._on_stop[name] = self._ask, self._receive
        for name in _STEPS:
            self._on_start[name], self._on_stop[name] = self._start, self._end
        if trainer.world_size > 1:
            self._on_stop["training_step"] = self._computed
        if trainer.strategy.root_device.type == "cuda":
            self._on_start["transfer_batch_to_device"] = self._begin_copy
            self._on_stop["transfer_batch_to_device"] = self._end_copy

        self._profiler = ProfilerTap(trainer.profiler, self)  # type: ignore[attr-defined]
        trainer.profiler = self._profiler  # type: ignore[attr-defined]
        self._taps = [
            MethodTap(trainer.strategy, "process_dataloader", self._around_process_dataloader),
            MethodTap(trainer.strategy, "batch_to_device", self._around_batch_to_device),
        ]

    def started(self, action: str) -> None:
        if self._opening_since is not None:
            self._end_opening()
        if handler := self._on_start.get(action.rpartition(".")[2]):
            handler()

    def stopped(self, action: str) -> None:
        if handler := self._on_stop.get(action.rpartition(".")[2]):
            handler()
        self._last_stop = perf_counter()

    def see(self, batch: Any, index: int | None) -> None:
        # A step that takes the iterator has no batch yet, and the hook passes the previous one.
        if self._meter and self._meter.stopwatch.has_batch:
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

    def resume_training(self) -> None:
        if self._train is not None:
            self._train.come_back()

    def close(self) -> None:
        for meter in (self._train, self._evaluation):
            if meter is not None:
                meter.detach()
        self._train = self._evaluation = self._meter = None
        self._on_start, self._on_stop = {}, {}
        for tap in self._taps:
            tap.remove()
        if self._trainer.profiler is self._profiler:  # type: ignore[attr-defined]
            self._trainer.profiler = self._profiler.profiler  # type: ignore[attr-defined]

    # The beginnings of passes. One that was never finished belonged to the Tuner, which runs without the callbacks.

    def _new_meter(self, stage: str, unfinished: Meter | None) -> Meter:
        if unfinished is not None:
            unfinished.detach()
        loaders, device = lightning_internals.active_loaders(self._trainer), self._trainer.strategy.root_device
        return Meter(stage, loaders, device, self._run, self._build_s.pop(stage, None))

    def _begin_training(self) -> None:
        self._meter = self._train = self._new_meter("train", self._train)
        self._train.opening_s, self._opening_s = self._opening_s, 0.0
        # Making our iterators takes no time, and the gap also holds a wait for rank 0.
        self._opening_since = None if self._train.ours else perf_counter()

    def _begin_evaluation(self, stage: str) -> None:
        if self._trainer.sanity_checking:
            self._meter = None
            return
        opening_s = perf_counter() - self._last_stop
        if self._train is not None:
            self._train.leave(self._last_stop)
        self._meter = self._evaluation = self._new_meter(stage, self._evaluation)
        self._evaluation.opening_s = opening_s

    def _around_process_dataloader(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._opening_since is not None:
            self._end_opening()
        loader = method(*args, **kwargs)
        self._last_stop = perf_counter()
        if self._trainer.training:
            self._opening_since = self._last_stop
        return loader

    def _end_opening(self) -> None:
        seconds, self._opening_since = perf_counter() - (self._opening_since or 0.0), None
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
            if meter.stopwatch.ended:
                meter.discard()
            meter.stopwatch.ask()

    def _receive(self) -> None:
        if self._meter:
            self._meter.stopwatch.receive()

    def _around_batch_to_device(self, method: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
        meter = self._meter
        if meter is None or not meter.stopwatch.awaits_transfer:
            return method(batch, *args, **kwargs)
        if meter.stopwatch.clock is not None:
            self._bytes = host_bytes(batch)
        batch = method(batch, *args, **kwargs)
        meter.stopwatch.transferred()
        return batch

    def _begin_copy(self) -> None:
        if self._meter and self._bytes[0]:
            self._copy_start = self._meter.stopwatch.stamp()

    def _end_copy(self) -> None:
        if self._meter and self._bytes[0]:
            (issued, start), (_, end) = self._copy_start, self._meter.stopwatch.stamp()
            self._meter.stopwatch.copies.append((CopySpan(issued, *self._bytes, start, end), True))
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
