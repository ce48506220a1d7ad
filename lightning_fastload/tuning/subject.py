"""What a sweep needs of the thing that it tunes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from lightning_fastload.tuning.guard import Guard
from lightning_fastload.tuning.loops import Loop
from lightning_fastload.tuning.profile.places import Places
from lightning_fastload.tuning.search import Space
from lightning_fastload.tuning.trial import Setting, TrialRun
from lightning_fastload.tuning.window import Window


class Subject(ABC):
    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.failed: dict[Setting, str] = {}
        """Settings that are ruled out before the search, and why."""
        self.notes: list[str] = []

    @abstractmethod
    def prepare(self, guard: Guard, backends: Sequence[str] | None, budget_s: float) -> Space:
        """Pay the one-off costs, such as indexing and compiling, and say what to search."""

    @abstractmethod
    def run(self, options: Setting, alone: Window | None, with_step: Window | None) -> TrialRun:
        """Start the loader once."""

    @abstractmethod
    def in_process(self) -> AbstractContextManager[tuple[Any, Places] | None]:
        """A loader without workers and the places in its code, if there is any of the user's to profile."""

    def lines_to_paste(self, options: Setting) -> str | None:
        return None
