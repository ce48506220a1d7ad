"""Ending a loader that hangs, and telling its errors from those of the step."""

import math
import multiprocessing
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from types import FrameType
from typing import Any

from lightning_fastload.core.errors import FastloadError, WorkerError
from lightning_fastload.tuning.profile.frames import Line, loading_part, loading_part_of, of_user, stack_of

SHORTEST_PATIENCE_S = 3.0

_SHARE_OF_BUDGET = 0.25
_TICK_S = 0.1
# Nobody else's: test runners and users' own time-outs take SIGALRM.
_SIGNAL = getattr(signal, "SIGVTALRM", None)
_LONGEST_MESSAGE = 600


class _Stuck(BaseException):
    """No `Exception`, which a Dataset that retries would swallow."""


class Guard:
    """While it is entered, a thread watches for how long the entering thread has been waiting for one batch.

    A wait is a hang once it has lasted a quarter of the budget and ten times the longest so far. After the
    `deadline`, three times the longest ends the wait, but does not show a hang.
    """

    def __init__(self, budget_s: float) -> None:
        self.deadline = math.inf
        self.lost_s = 0.0
        """Spent on hangs."""
        self._budget_s = budget_s
        self._least_s: float | None = None
        """The patience with the current wait, whatever the deadline. None outside `watching`."""
        self._since: float | None = None
        self._longest_s = 0.0
        self._hang: str | None = None
        self._older_children: set[Any] = set()
        self._done, self._undo = threading.Event(), ExitStack()

    def __enter__(self) -> "Guard":
        self._target = threading.current_thread()
        self._can_interrupt = _SIGNAL is not None and self._target is threading.main_thread()
        if self._can_interrupt and _SIGNAL is not None:
            self._undo.callback(signal.signal, _SIGNAL, signal.signal(_SIGNAL, self._interrupt) or signal.SIG_DFL)
        (thread := threading.Thread(target=self._watch, daemon=True)).start()
        self._undo.callback(thread.join)
        self._undo.callback(self._done.set)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._undo.close()

    def note_batch(self) -> None:
        if self._since is not None:
            self._longest_s = max(self._longest_s, perf_counter() - self._since)
        self._since, self._least_s = None, SHORTEST_PATIENCE_S

    @contextmanager
    def watching(self, first_batch_s: float = 0.0) -> Iterator[None]:
        """Turns a loader's hang or error into a `FastloadError`. The step's own errors pass."""
        self._older_children = set(multiprocessing.active_children())
        self._since, self._hang, self._least_s = None, None, max(first_batch_s, SHORTEST_PATIENCE_S)
        try:
            yield
        except (Exception, _Stuck) as error:
            self._least_s = None
            frames = loading_part([frame for frame, _ in traceback.walk_tb(error.__traceback__)])
            if self._hang is None and (isinstance(error, FastloadError) or not frames):
                raise
            message = self._hang or _described(error, frames)
            self._end_workers()
            raise WorkerError(message) from error
        finally:
            self._least_s = None

    def _watch(self) -> None:
        while not self._done.wait(_TICK_S):
            with loading_part_of(self._target) as frames:
                self._look(perf_counter(), frames)
            del frames

    def _look(self, now: float, frames: list[FrameType]) -> None:
        since, least_s = self._since, self._least_s
        if least_s is None or not frames or since is None:
            self._since = now if frames else None
            return
        patience_s = max(least_s, 3 * self._longest_s)
        if now < self.deadline:
            patience_s = max(patience_s, _SHARE_OF_BUDGET * self._budget_s, 10 * self._longest_s)
        if now - since >= patience_s:
            if self._hang is None:
                cause = "The loader hangs" if now < self.deadline else "The budget ran out"
                self._hang = f"{cause}: no batch came for {now - since:.0f} s{_place(frames)}."
                self.lost_s += now - since
            if self._can_interrupt and _SIGNAL is not None:
                signal.pthread_kill(self._target.ident or 0, _SIGNAL)
            self._end_workers()  # A DataLoader would wait five seconds for each.

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._hang is not None and self._least_s is not None and loading_part(stack_of(frame)):
            self._since = None  # The loader's own cleaning up gets time.
            raise _Stuck

    def _end_workers(self) -> None:
        for child in set(multiprocessing.active_children()) - self._older_children:
            if child.daemon:
                child.terminate()


def _place(frames: list[FrameType]) -> str:
    lines = [Line.of(frame) for frame in of_user(frames)]
    return f", at {lines[-1]}: {lines[-1].source}" if lines else ""


def _described(error: BaseException, frames: list[FrameType]) -> str:
    """A DataLoader puts its worker's whole traceback into the message, which ends with the line and the error."""
    text = " ".join(str(error).split())
    if len(text) > _LONGEST_MESSAGE or "Original Traceback" in text:
        text = text[max(text.rfind('File "'), 0) :][:_LONGEST_MESSAGE]
    numbers = dict(traceback.walk_tb(error.__traceback__))
    lines = [Line(frame.f_code.co_filename, numbers[frame]) for frame in of_user(frames)]
    place = f" at {lines[-1]}" if lines else ""
    return f"The loader raised {type(error).__name__}{place}: {text.rstrip('.')}."
