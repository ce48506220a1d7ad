"""What a stage needs from the place where its producer runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.runtime.workers.protocol import MOST_JOBS_PER_WORKER

Outcome = tuple[Any, Span, int]
"""What a job produced, its span, and the bytes of its buffers."""


class Executor(ABC):
    """Runs the jobs of one producer. A ticket is whatever it needs to find a job again."""

    spare_buffers = 0
    """How many idle buffers make it faster, if there is room for them."""
    shares_state = False
    """Whether the producer runs elsewhere, and sees there what the training process writes."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    def capacity(self) -> int:
        """How many jobs it can hold ahead of the one that is waited for."""
        return self.settings.workers * MOST_JOBS_PER_WORKER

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

    def keep_at_most(self, buffers: int) -> None:  # noqa: B027
        """Give back idle buffers, while there are more than this many in all."""

    def worker_pids(self) -> Sequence[int]:
        return ()

    def close(self) -> None:  # noqa: B027
        """Stop the threads and processes that are this executor's alone."""
