"""A free loader: one real batch, replayed. It shows how fast training would be if loading cost nothing."""

import copy
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.cpu_renderer import Renderer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.runtime.job import Job, produce
from lightning_fastload.runtime.nested import map_movable
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.steps.sequence import Steps


def _is_edited(batch: Any) -> bool:
    versions: list[int] = []
    map_movable(batch, lambda tensor: versions.append(tensor._version) or tensor)  # type: ignore[func-returns-value]
    return any(versions)


class SyntheticBackend(Backend[ImageTask]):
    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_transform("synthetic")
        task.refuse_dali_steps()
        self.workers = 0
        self._original: Any = None
        self._batch: Any = None

    @classmethod
    def places(cls, task: ImageTask, steps: Steps, device: torch.device) -> list[str]:
        return ["once, for a batch that is replayed"] * len(steps)

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        for planned in batches:
            yield Produced(None, len(planned))

    def finish(self, payload: None, planned: PlannedBatch) -> Any:
        size = len(planned)
        with torch.inference_mode(False):  # Whose tensors would not count their edits.
            if self._original is None or len(self._original.ids) < size:
                self._original, self._batch = self._real_batch(planned), None
            # A step that edits its batch in place must not get it back edited.
            if self._batch is None or _is_edited(self._batch):
                self._batch = map_movable(self._original, torch.clone)
        batch = copy.copy(self._batch)
        for name, value in vars(self._batch).items():
            if name == "fields":
                batch.fields = {field: values[:size] for field, values in value.items()}
            elif self.task.lists_views and name in batch.per_view:
                setattr(batch, name, [_first_rows(view, size) for view in value])
            elif name != "filler":
                setattr(batch, name, _first_rows(value, size))
        return batch

    def _real_batch(self, planned: PlannedBatch) -> Any:
        real, renderer = ImageBackend(self.task, self.settings), Renderer(self.task, complete=False)
        views, info = produce(renderer, planned, Job())
        if len(info) < len(planned):  # Evaluation has left bad files out.
            views, info = produce(renderer, replace(planned, ids=np.resize(info.ids, len(planned))), Job())
        loaded = real.produced(views, info).payload
        return real.finish(map_movable(loaded, lambda tensor: tensor.to(self.settings.device)), planned)


def _first_rows(rows: Any, count: int) -> Any:
    """A step may change the dicts that it gets, so they are new ones."""
    if type(rows) is not list:
        return rows[:count]
    return [copy.copy(row) if isinstance(row, dict) else row for row in rows[:count]]
