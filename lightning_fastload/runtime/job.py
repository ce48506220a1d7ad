"""What a worker runs: a stateless producer, applied to one planned batch at a time."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from lightning_fastload.core.errors import FastloadError, WorkerError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.core.spans import PhaseTimer, Span

NO_SAMPLE = -1

Allocate = Callable[[tuple[int, ...], Any], np.ndarray]
"""Gives an uninitialised array of a shape and a dtype."""


class Job(PhaseTimer):
    """A producer's surroundings while it makes one batch. This one serves the training process itself."""

    def __init__(self, allocate: Allocate = np.empty) -> None:
        super().__init__()
        self.sample_id = NO_SAMPLE
        self.heartbeat = 0
        self.used = 0
        """The bytes that `empty` has given out."""
        self.delegates = False
        """To be set if other threads or a device do the work, so that this thread's CPU time says nothing."""
        self.worker: tuple[int, int] | None = None
        """In a worker process, its number and how many there are."""
        self._allocate = allocate

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """An uninitialised array that reaches the training process without a copy."""
        array = self._allocate(shape, dtype)
        self.used += array.nbytes
        return array

    def working_on(self, sample_id: int) -> None:
        """Show progress, and say which sample a failure from here on concerns."""
        self.sample_id = sample_id
        self.heartbeat += 1

    def span(self, lane: str) -> Span:
        return super().span(lane)._replace(cpu_s=None) if self.delegates else super().span(lane)


class Producer(Protocol):
    """Turns a planned batch into any picklable result. The same batch must always give the same result."""

    def produce(self, planned: PlannedBatch, job: Job) -> Any: ...

    def describe(self, sample_id: int) -> str:
        """Name a sample in an error message."""


def user_objects_of(producer: Producer) -> Mapping[str, Any]:
    """A producer that runs the user's code has `user_objects`: the Dataset or transform, by the name of its option."""
    return getattr(producer, "user_objects", {})


def produce(producer: Producer, planned: PlannedBatch, job: Job) -> Any:
    """Run a producer, and give any foreign exception the sample's name and a traceback that survives pickling."""
    try:
        return producer.produce(planned, job)
    except FastloadError:
        raise
    except Exception as error:
        subject = describe_batch(producer, planned) if job.sample_id == NO_SAMPLE else producer.describe(job.sample_id)
        raise WorkerError(f"{type(error).__name__} while loading {subject}:\n\n{traceback.format_exc()}") from error


def describe_work(producer: Producer, planned: PlannedBatch, sample_id: int) -> str:
    batch = describe_batch(producer, planned)
    return batch if sample_id == NO_SAMPLE else f"{producer.describe(sample_id)} in {batch}"


def describe_batch(producer: Producer, planned: PlannedBatch, most: int = 8) -> str:
    names = ", ".join(producer.describe(int(sample_id)) for sample_id in planned.ids[:most])
    rest = f" and {len(planned) - most} more" if len(planned) > most else ""
    return f"batch {planned.step} ({names}{rest})"
