"""A free loader: one real batch, replayed. It shows how fast training would be if loading cost nothing."""

from collections.abc import Generator, Iterator

import torch

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.cpu_renderer import Renderer
from lightning_fastload.image.batch import ImageBatch
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.backend import Backend, Produced
from lightning_fastload.runtime.job import Job, produce
from lightning_fastload.runtime.nested import map_movable
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.steps.sequence import Steps


def _views(batch: ImageBatch) -> list[torch.Tensor]:
    return batch.images if isinstance(batch.images, list) else [batch.images]


class SyntheticBackend(Backend[ImageTask]):
    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_transform("synthetic")
        task.refuse_dali_steps()
        self.workers = 0
        self._original: ImageBatch | None = None
        self._batch: ImageBatch | None = None

    @classmethod
    def places(cls, task: ImageTask, steps: Steps, device: torch.device) -> list[str]:
        return ["once, for a batch that is replayed"] * len(steps)

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        for planned in batches:
            yield Produced(None, len(planned))

    def finish(self, payload: None, planned: PlannedBatch) -> ImageBatch:
        size = len(planned)
        with torch.inference_mode(False):  # Whose tensors would not count their edits.
            if self._original is None or len(self._original.ids) < size:
                self._original, self._batch = self._real_batch(planned), None
            # A step that edits its batch in place must not get it back edited.
            if self._batch is None or any(each._version for each in (*_views(self._batch), self._batch.targets)):
                self._batch = map_movable(self._original, torch.clone)
        batch = map_movable(self._batch, lambda tensor: tensor[:size])
        batch.paths = self._batch.paths[:size]
        batch.fields = {name: values[:size] for name, values in self._batch.fields.items()}
        return batch

    def _real_batch(self, planned: PlannedBatch) -> ImageBatch:
        real = ImageBackend(self.task, self.settings)
        loaded = real.produced(*produce(Renderer(self.task, complete=False), planned, Job())).payload
        rows = torch.arange(len(planned)) % len(loaded.ids)  # Evaluation may have left bad files out.
        batch = real.finish(map_movable(loaded, lambda tensor: tensor.to(self.settings.device)), planned)
        batch = map_movable(batch, lambda tensor: tensor[rows])
        batch.paths = [batch.paths[row] for row in rows.tolist()]
        batch.fields = {name: [values[row] for row in rows.tolist()] for name, values in batch.fields.items()}
        return batch
