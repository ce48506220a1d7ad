"""What the `cpu` backend's workers do: from a planned batch to pixels in the batch's buffers."""

from typing import Any

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.image.decoding.crop import decode_windows
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.read import ImageProducer, stored_geometries
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.backends.canvas import layout_of
from lightning_fastload.vision.kernels.numba.steps import edited, framed
from lightning_fastload.vision.rows import BatchInfo, Rows
from lightning_fastload.vision.steps.sequence import Cue


class Renderer(ImageProducer):
    caches_crops = True

    def __init__(self, task: ImageTask, complete: bool) -> None:
        super().__init__(task)
        self.stays_on_host = complete
        self.layouts = [layout_of(steps, complete) for steps in task.views]

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[list[Any], BatchInfo]:
        rows = Rows(self.task, planned, job)
        canvases = [layout.canvas(rows, view) for view, layout in enumerate(self.layouts)]
        paddings = [steps.first.padding for steps in self.task.views]

        def render(row: int, image: EncodedImage, cues: list[Cue]) -> None:
            geometries = stored_geometries(image, cues)
            views = zip(canvases, cues, geometries, decode_windows(image, geometries), paddings, strict=True)
            for canvas, cue, geometry, window, padding in views:
                edits = canvas.edits(row, cue)
                if edits or self.images.are_cropped or not canvas.resized_into(row, *window, geometry):
                    pixels = framed(*window, geometry, padding)
                    job.lap("decode")
                    canvas.store(row, edited(pixels, edits))
                    job.lap("augment")
                else:
                    job.lap("decode")

        self.read(rows, render)
        pixels = [canvas.finish() for canvas in canvases]
        job.lap("augment")
        return pixels, rows.info
