"""The end of every backend's work on pictures: the finisher, and the batch object."""

import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.core.planning.orders import Ids
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.runtime.device.upload import Upload
from lightning_fastload.runtime.executors.processes import in_processes
from lightning_fastload.runtime.executors.stage import Results
from lightning_fastload.runtime.executors.threads import in_threads
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.finisher import Call, Finisher, kernels_of
from lightning_fastload.vision.rows import BatchInfo
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask

TaskT = TypeVar("TaskT", bound=VisionTask)

TUNED = "workers, tuned kernels"

_DECODED_AHEAD = 2


class Payload(NamedTuple):
    views: list[Any]
    targets: Any
    ids: Tensor
    columns: dict[str, Tensor]
    info: BatchInfo


class VisionBackend(Backend[TaskT]):
    """Subclasses start stages, the last of which produces a list with each view's pixels, and their `BatchInfo`.

    The pixels have had at least the head's steps, and `BatchInfo.done` says how many.
    """

    batch_type: ClassVar[Callable[..., Any]]
    """Takes the pixels, the targets, the ids, and `BatchInfo.columns` by name."""
    runs_own_code: ClassVar[bool] = False
    """Whether it takes steps that we do not know."""

    def __init__(self, task: TaskT, settings: Settings) -> None:
        super().__init__(task, settings)
        self._warned: set[str] = set()
        self._all_steps = list(map(len, task.views))
        self.finishers = [Finisher(steps, task.num_classes, settings.device, task.frames) for steps in task.views]

    @classmethod
    def own_places(cls, task: VisionTask, steps: Steps, device: torch.device) -> list[str]:
        """Where it runs each of the steps of a view that it does not leave to the finisher."""
        return ["the backend"] * steps.head

    @classmethod
    def places(cls, task: VisionTask, steps: Steps, device: torch.device) -> list[str]:
        own = cls.own_places(task, steps, device)
        return own + [f"finisher on {device.type}, {kernels}" for kernels in kernels_of(steps, device)[len(own) :]]

    def read_then_decode(self, name: str, packer: Producer, decoder: Producer) -> None:
        """Start the stages of a library that decodes whole batches: our workers read, and a thread calls it.

        It gets one batch at a time, so each error and each span belongs to a known batch.
        """
        self.stage(packer, in_processes(self.settings))
        self.stage(decoder, in_threads(self.settings, name, min(1, self.settings.workers), capacity=_DECODED_AHEAD))

    def run_stages(self, batches: Iterator[PlannedBatch]) -> Results:
        if (stream := self.task.split.stream) is None:
            return super().run_stages(batches)
        return stream.around(super().run_stages, batches, self.files_to_read, self.settings.local_ranks)

    def files_to_read(self, ids: Ids) -> Ids:
        """Those that are fetched ahead for some samples of the plan."""
        return ids

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        return (self.produced(views, info, *spans) for _, (views, info), spans in self.run_stages(batches))

    def produced(self, views: list[Any], info: BatchInfo, *spans: Span) -> Produced:
        ids = np.array(info.ids, np.int64)
        targets = np.asarray(self.task.split.targets[ids]) if info.targets is None else info.targets
        views, targets = _as_tensors(views), _as_tensors(targets)
        info.targets = None  # They travel in the payload, where the transfer finds them.
        columns = {name: torch.tensor(rows, dtype=torch.int64) for name, rows in info.columns.items()}
        payload = Payload(views, targets, torch.from_numpy(ids), columns, info)
        finishing = "augment" if info.done != self._all_steps else None
        return Produced(payload, len(ids), list(spans), info.skipped, finishing)

    def finishing(self, upload: Upload, info: BatchInfo) -> list[Call]:
        """What does each view's remaining steps, once `upload` is sent."""
        return [
            finisher.finishing_each(upload, info.own_draws[view], info.done[view], len(info))
            if self.task.views[view].ragged
            else finisher.finishing(upload, info.draws[view], info.done[view], len(info))
            for view, finisher in enumerate(self.finishers)
        ]

    def finish(self, payload: Payload, planned: PlannedBatch) -> Any:
        views, targets, ids, columns, info = payload
        if info.warning is not None and (topic := info.warning.partition(":")[0]) not in self._warned:
            self._warned.add(topic)
            warnings.warn(info.warning, FastloadWarning, stacklevel=2)
        if info.done != self._all_steps:
            upload = Upload(self.settings.device)
            finishes = self.finishing(upload, info)
            upload.send()
            views = [finish(pixels) for finish, pixels in zip(finishes, views, strict=True)]
        targets = self.finishers[0].targets(targets, info.draws[0])  # Only a single view may change them.
        batch = self.make_batch(Payload(views, targets, ids, columns, info))
        batch.paths, batch.fields = info.paths, info.fields
        return batch

    def make_batch(self, finished: Payload) -> Any:
        views = finished.views if self.task.lists_views else finished.views[0]
        return type(self).batch_type(views, finished.targets, finished.ids, **finished.columns)


def _as_tensors(value: Any) -> Any:
    if type(value) is list:
        return list(map(_as_tensors, value))
    if type(value) is dict:
        return {name: _as_tensors(each) for name, each in value.items()}
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value
