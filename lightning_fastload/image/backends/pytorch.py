"""The reference backend: Pillow in a plain DataLoader, step by step as timm and torchvision do it."""

from typing import Any

import numpy as np
import torch

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.transformer import Transformer
from lightning_fastload.image.decoding.encoded import EncodedImage, our_pixel_limit
from lightning_fastload.image.read import ImageProducer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.executors.torch_workers import in_torch_workers
from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.backends.foreign_canvas import ForeignLayout
from lightning_fastload.vision.kernels.pillow import KERNELS
from lightning_fastload.vision.rows import BatchInfo, Rows
from lightning_fastload.vision.steps.sequence import Cue, Steps
from lightning_fastload.vision.task import VisionTask


class _Stack:
    def __init__(self, rows: Rows, view: int, done: int, ragged: bool) -> None:
        self._info, self._view, self._done, self._ragged = rows.info, view, done, ragged
        self._images: list[np.ndarray] = []

    def store(self, row: int, pixels: np.ndarray) -> None:
        self._images.append(pixels)

    def finish(self) -> Any:
        self._info.advance(self._view, self._done)
        if self._ragged:
            return [torch.tensor(image[None]) for image in self._images]
        return torch.from_numpy(np.stack(self._images))


class PillowRenderer(ImageProducer):
    def __init__(self, task: ImageTask) -> None:
        super().__init__(task)
        self._foreign = [steps.foreign and ForeignLayout(steps) for steps in task.views]

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[list[Any], BatchInfo]:
        rows, views = Rows(self.task, planned, job), self.task.views
        ours = [steps.run_from(0, KERNELS) for steps in views]
        stacks = [
            foreign.canvas(rows, view) if foreign else _Stack(rows, view, ours[view].stop, views[view].ragged)
            for view, foreign in enumerate(self._foreign)
        ]

        def render(row: int, encoded: EncodedImage, cues: list[Cue]) -> None:
            whole = encoded.upright_pixels()
            for view, (steps, cue) in enumerate(zip(views, cues, strict=True)):
                image = whole
                for at in ours[view]:
                    drawn = (cue.draws[at], cue.row) if at < steps.head else (rows.info.draws[view][at], row)
                    image = KERNELS[type(steps.steps[at])](image, steps.steps[at], *drawn)
                    job.lap("augment" if at else "decode")
                stacks[view].store(row, np.asarray(image))
                job.lap("augment")

        with our_pixel_limit():
            self.read(rows, render)
        pixels = [stack.finish() for stack in stacks]
        job.lap("collate")
        return pixels, rows.info


class PytorchBackend(ImageBackend):
    runs_own_code = True

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_tiled_cache("pytorch")

    @classmethod
    def own_places(cls, task: VisionTask, steps: Steps, device: torch.device) -> list[str]:
        return ["workers, Pillow"] * steps.run_from(0, KERNELS).stop

    def start(self) -> None:
        producer = PillowRenderer(self.task) if self.task.transform is None else Transformer(self.task)
        self.stage(producer, in_torch_workers(self.settings))
