"""The reference backend: Pillow in a plain DataLoader, step by step as timm does it."""

import numpy as np
import torch

from lightning_fastload.core.keys import Keys
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.transformer import Transformer
from lightning_fastload.image.decoding.encoded import EncodedImage, our_pixel_limit
from lightning_fastload.image.read import ImageProducer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.executors.torch_workers import in_torch_workers
from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.geometry import Move, Size
from lightning_fastload.vision.kernels.pillow import KERNELS, apply_move
from lightning_fastload.vision.rows import BatchInfo, Rows


class PillowRenderer(ImageProducer):
    def geometries(self, keys: Keys, sizes: list[Size]) -> list[tuple[list[Move], int]]:
        """The moves are not folded, so this backend is a check on the folding."""
        moves = self.task.steps.moves(keys, np.array(sizes, np.int64))
        return [(moves, index) for index in range(len(sizes))]

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[torch.Tensor, BatchInfo]:
        rows, steps, images = Rows(self.task, planned, job), self.task.steps, []
        ours = steps.run_from(len(steps.geometric), KERNELS)

        def render(row: int, encoded: EncodedImage, geometry: tuple[list[Move], int]) -> None:
            image, (moves, index) = encoded.upright_pixels(), geometry
            for move in moves:
                image = apply_move(image, move, index, steps.padding)
            job.lap("decode")
            for at in ours:
                image = KERNELS[type(steps.steps[at])](image, steps.steps[at], rows.info.draws[at], row)
            images.append(np.asarray(image))
            job.lap("augment")

        with our_pixel_limit():
            self.read(rows, render)
        pixels, rows.info.done = torch.from_numpy(np.stack(images)), ours.stop
        job.lap("collate")
        return pixels, rows.info


class PytorchBackend(ImageBackend):
    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_tiled_cache("pytorch")

    def start(self) -> None:
        producer = PillowRenderer(self.task) if self.task.transform is None else Transformer(self.task)
        self.stage(producer, in_torch_workers(self.settings))
