"""The reference backend: Pillow in a plain DataLoader, step by step as timm does it."""

from collections.abc import Generator, Iterator

import numpy as np
import torch
from PIL import Image

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.backends.base import ImageBackend
from lightning_fastload.image.backends.transformer import Transformer
from lightning_fastload.image.decoding.encoded import EncodedImage, our_pixel_limit
from lightning_fastload.image.read import ImageProducer, Reading
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.backend import Produced
from lightning_fastload.runtime.executors.torch_workers import in_torch_workers
from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.geometry import Crop, resized_size
from lightning_fastload.vision.kernels.numba.resize import pillow_filter
from lightning_fastload.vision.kernels.pillow import apply_op


class PillowRenderer(ImageProducer):
    def produce(self, planned: PlannedBatch, job: Job) -> tuple[torch.Tensor, Reading]:
        recipe, reading, rows = self.task.recipe, Reading(self.task, planned), []

        def render(row: int, encoded: EncodedImage, crop: Crop) -> None:
            image, resample = encoded.upright_pixels(), pillow_filter(crop.bicubic)
            if self.task.training:
                image = image.crop(crop.window).resize(crop.size, resample)
            else:
                image = image.resize(resized_size(recipe, image.size), resample)
                left, top = (round((side - kept) / 2) for side, kept in zip(image.size, crop.size, strict=True))
                image = image.crop((left, top, left + crop.size[0], top + crop.size[1]))
            job.lap("decode")
            if crop.flip_x:
                image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            if crop.flip_y:
                image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
            if image.size != recipe.shape[::-1]:
                image, smaller = Image.new("RGB", recipe.shape[::-1], recipe.padding_colour), image
                image.paste(smaller, crop.offset)
            for step in [] if reading.draws.ops is None else reading.draws.ops.of_sample(row):
                image = apply_op(image, *step, recipe.mean_colour)
            rows.append(np.asarray(image))
            job.lap("augment")

        with our_pixel_limit():
            self.read(planned, job, reading, render)
        images = torch.from_numpy(np.stack(rows))
        job.lap("collate")
        return images, reading


class PytorchBackend(ImageBackend):
    applies_ops = True

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        super().__init__(task, settings)
        task.refuse_tiled_cache("pytorch")
        self._stage = self.stage(
            PillowRenderer(task) if task.transform is None else Transformer(task), in_torch_workers(settings)
        )

    def run(self, batches: Iterator[PlannedBatch]) -> Generator[Produced, None, None]:
        for _, (images, reading), spans in self._stage.run(batches):
            yield self.produced(images, reading, *spans)
