"""What a stage needs from the place where its producer runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.settings import Settings

Outcome = tuple[Any, Span, int]
"""What a job produced, its span, and the bytes of its buffers."""


class Executor(ABC):
    """Runs the jobs of one producer. A ticket is whatever it needs to find a job again."""

    capacity: int
    """How many jobs it can hold ahead of the one that is waited for."""
    first_wave: int
    """How many jobs to risk before anything is known of their size."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def start(self, producer: Producer) -> None:
        self._producer = producer

    @abstractmethod
    def submit(self, planned: PlannedBatch) -> Any:
        """Queue a job, and return its ticket."""

    @abstractmethod
    def result(self, ticket: Any) -> Outcome:
        """Wait for a job, as long as a `Watchdog` allows."""

    @abstractmethod
    def cancel(self, ticket: Any) -> None:
        """Give a job up without waiting."""

    def settle(self) -> None:  # noqa: B027
        """Wait until cancelled jobs have left their buffers, so that abandoned passes do not pile them up."""

    def worker_pids(self) -> Sequence[int]:
        return ()

    def close(self) -> None:  # noqa: B027
        """Stop the threads and processes that are this executor's alone."""
