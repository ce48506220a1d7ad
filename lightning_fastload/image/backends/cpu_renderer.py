"""What the `cpu` backend's workers do: from a planned batch to pixels in the batch's buffer."""

import numpy as np

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.decoding.crop import decode_crop, decode_window
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.read import ImageProducer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.kernels.numba.canvas import Canvas, Layout
from lightning_fastload.vision.rows import BatchInfo, Rows


class Renderer(ImageProducer):
    caches_crops = True

    def __init__(self, task: ImageTask, complete: bool) -> None:
        super().__init__(task)
        self.layout = Layout(task.steps, complete)

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[np.ndarray, BatchInfo]:
        rows = Rows(self.task, planned, job)
        canvas = Canvas(self.layout, rows.info.draws, len(planned), job)

        def render(row: int, image: EncodedImage, geometry: Geometry) -> None:
            geometry, edits = geometry.as_stored(image.orientation, image.stored_size), canvas.edits(row)
            if not (edits or self.images.are_cropped) and canvas.is_filled_by(geometry):
                canvas.resize_into(row, *decode_window(image, geometry), geometry)
                job.lap("decode")
                return
            pixels = decode_crop(image, geometry)
            job.lap("decode")
            canvas.store(row, *canvas.edited(pixels, geometry, edits))
            job.lap("augment")

        self.read(rows, render)
        pixels, rows.info.done = canvas.finish(len(rows.info))
        job.lap("augment")
        return pixels, rows.info
