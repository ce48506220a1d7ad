"""Telling a stopwatch of each point of a turn of a Trainer's loop."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from lightning.pytorch import Trainer

from lightning_fastload.core.spans import CopySpan
from lightning_fastload.monitor.capture.batches import host_bytes
from lightning_fastload.monitor.capture.interception import Handler
from lightning_fastload.monitor.capture.pass_timer import PassTimer

_FETCHES = ("train_dataloader_next", "val_next", "test_next", "predict_next")
_STEPS = ("run_training_batch", "validation_step", "test_step", "predict_step")


class TrainerTurns:
    """`on_start` and `on_stop` hold its handlers, by the profiler's action."""

    def __init__(self, trainer: Trainer) -> None:
        self.timer: PassTimer | None = None
        """That of the pass which is running. Without one, nothing is timed."""
        self._host_bytes = self._pinned_bytes = 0
        self._copy_start: tuple[float, Any] = (0.0, None)

        self.on_start: dict[str, Handler] = dict.fromkeys(_FETCHES, self._ask) | dict.fromkeys(_STEPS, self._start)
        self.on_stop: dict[str, Handler] = dict.fromkeys(_FETCHES, self._receive) | dict.fromkeys(_STEPS, self._end)
        if trainer.world_size > 1:
            self.on_stop["training_step"] = self._computed
        if trainer.strategy.root_device.type == "cuda":
            self.on_start["transfer_batch_to_device"] = self._begin_copy
            self.on_stop["transfer_batch_to_device"] = self._end_copy

    def inspect(self, batch: Any, index: int | None) -> None:
        # A step that takes the iterator has no batch yet, and the hook passes the previous one.
        if self.timer and self.timer.stopwatch.turn.received:
            self.timer.inspect(batch, index)

    def commit(self, batch: Any = None, index: int | None = None) -> None:
        if self.timer:
            self.timer.commit_turn(batch, index)

    def around_batch_to_device(self, method: Callable[..., Any], batch: Any, *args: Any, **kwargs: Any) -> Any:
        timer = self.timer
        # The loop transfers once, between the wait and the step. Any other call is the user's own.
        if timer is None or not (turn := timer.stopwatch.turn).received or turn.transferred or turn.start:
            return method(batch, *args, **kwargs)
        if timer.stopwatch.clock is not None:
            self._host_bytes, self._pinned_bytes = host_bytes(batch)
        batch = method(batch, *args, **kwargs)
        timer.stopwatch.transferred()
        return batch

    def _ask(self) -> None:
        if timer := self.timer:
            if timer.stopwatch.turn.end:  # The previous turn was never committed.
                timer.reset_turn()
            timer.stopwatch.ask()

    def _receive(self) -> None:
        if self.timer:
            self.timer.stopwatch.receive()

    def _begin_copy(self) -> None:
        if self._host_bytes and self.timer and (clock := self.timer.stopwatch.clock):
            self._copy_start = perf_counter(), clock.mark()

    def _end_copy(self) -> None:
        if self._host_bytes and self.timer and (clock := self.timer.stopwatch.clock):
            issued, start = self._copy_start
            copy = CopySpan(issued, self._host_bytes, self._pinned_bytes, start, clock.mark())
            self.timer.stopwatch.turn.copies += (copy,)
        self._host_bytes = self._pinned_bytes = 0

    def _start(self) -> None:
        if self.timer:
            self.timer.stopwatch.start()

    def _computed(self) -> None:
        if self.timer:
            self.timer.stopwatch.computed()

    def _end(self) -> None:
        if self.timer:
            self.timer.stopwatch.end()
