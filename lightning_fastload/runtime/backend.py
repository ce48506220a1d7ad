"""The interface between the loader and whatever makes batches."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.runtime.executors.base import Executor
from lightning_fastload.runtime.executors.stage import Results, Stage
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.settings import Settings

TaskT = TypeVar("TaskT")


@dataclass(slots=True)
class Produced:
    """A batch as it leaves a backend, on the host or already on the device."""

    payload: Any
    """Tensors in any nesting of dicts, lists, tuples and dataclasses. The loader moves them to the device."""
    samples: int
    """The batch's weight in epoch averages."""
    spans: list[Span] = field(default_factory=list)
    skipped: Sequence[BadFileError] = ()
    finishing: str | None = None
    """The phase that the time in `Backend.finish` counts as, if it has work to do."""


class Backend(ABC, Generic[TaskT]):
    """Executes the planned batches of one split. It never shuffles, shards or counts epochs.

    This interface is provisional: it may change between minor versions.

    On CUDA, `start`, `run` and `finish` execute with the loader's own stream as the current one.

    Args:
        task: What to load and how. Each kind of data has its own task class.
        settings: The device and the resources of this rank.

    Raises:
        FastloadError: From the constructor, if the backend cannot run here or cannot honour an option of the task.
    """

    needs_gpu: ClassVar[bool] = False
    runs_on_any_device: ClassVar[bool] = False
    """Whether a backend that is meant for a GPU also takes an explicit `device="cpu"`, for tests and debugging."""

    def __init__(self, task: TaskT, settings: Settings) -> None:
        self.task = task
        self.settings = settings
        self.workers = settings.workers
        """How many producers run beside the training thread."""
        self.after_stages = ExitStack()
        """What `close` undoes once the stages have stopped."""
        self.__stages: list[Stage] = []

    def stage(self, producer: Producer, executor: Executor, sample_bytes: int = 0) -> Stage:
        """Start a stage, which follows those before it and ends with this backend."""
        self.__stages.append(stage := Stage(producer, executor, sample_bytes))
        return stage

    def run_stages(self, batches: Iterator[PlannedBatch]) -> Results:
        results = self.__stages[0].run(batches)
        for stage in self.__stages[1:]:
            results = stage.follow(results)
        return results

    def start(self) -> None:
        """Do the one-off work. It is reported as set-up time."""

    @abstractmethod
    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        """Yield one result per planned batch, in order.

        `batches` may be endless, and the backend may read ahead in it. The loader closes the generator when it needs
        other batches, and then calls `run` again; two are never open at once.
        """

    def finish(self, payload: Any, planned: PlannedBatch) -> Any:
        """Make the user's batch from a payload that has arrived on the device."""
        return payload

    def worker_pids(self) -> Sequence[int]:
        own = (pid for stage in self.__stages for pid in stage.worker_pids())
        return list(dict.fromkeys([*self.settings.worker_pids(), *own]))

    def close(self) -> None:
        """Stop every thread and process that the backend itself started."""
        while self.__stages:
            self.__stages.pop().close()
        self.after_stages.close()
