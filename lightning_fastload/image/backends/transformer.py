"""Batches made by a user's own transform on Pillow images."""

from typing import Any

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.image.decoding.encoded import EncodedImage, our_pixel_limit
from lightning_fastload.image.read import ImageProducer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.collate import collate_into
from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.user_code.seeding import GlobalSeeds
from lightning_fastload.vision.rows import BatchInfo, Rows


class Transformer(ImageProducer):
    def __init__(self, task: ImageTask) -> None:
        super().__init__(task)
        self._seeds = GlobalSeeds(self.user_objects)

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[list[Any], BatchInfo]:
        rows, samples = Rows(self.task, planned, job), []
        transform: Any = self.task.transform

        def render(row: int, image: EncodedImage, _: object) -> None:
            pixels = image.upright_pixels()
            job.lap("decode")
            position = row if self.task.training else row + len(rows.info.skipped)
            self._seeds.seed(int(planned.keys[position]))
            samples.append(transform(pixels))
            job.lap("augment")

        with self._seeds.borrowed(), our_pixel_limit():
            self.read(rows, render)
        images = collate_into(job, samples)
        job.lap("collate")
        return [images], rows.info
