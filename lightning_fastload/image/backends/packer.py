"""What the workers do for a backend that decodes elsewhere: pack a batch's files and geometries."""

import math

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.image.decoding.crop import decode_windows
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.read import ImageProducer, stored_geometries
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.backends.packed import Packed
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.kernels.numba.steps import edited, framed, head_edits
from lightning_fastload.vision.rows import Rows
from lightning_fastload.vision.steps.sequence import Cue

# Our decoder can shrink a larger image while it decodes, and nvJPEG's buffers would grow for good.
_MOST_PIXELS_ON_DEVICE = 1 << 24


def is_jpeg(file: NDArray[np.uint8]) -> bool:
    return bool(file[0] == 0xFF)


def ppm_pixels(file: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Of a file that `Packer` has made."""
    width, height = map(int, file[:32].tobytes().split()[1:3])
    return file[-3 * width * height :].reshape(height, width, 3)


class Packer(ImageProducer):
    """Packs ordinary JPEGs as they are. Other files get each view's head here, and are packed as one PPM.

    So are all files if a head is more than one geometry, or with `decodes_all`, which finds the file that another
    decoder choked on. Of a ragged view's head, only the first geometry is ever done before the finisher.
    """

    def __init__(self, task: ImageTask, decodes_all: bool = False) -> None:
        super().__init__(task)
        self._decodes_all = decodes_all or task.has_long_heads

    def produce(self, planned: PlannedBatch, job: Job) -> Packed:
        rows, files, geometries, sizes = Rows(self.task, planned, job), [], [], []
        ragged = [view for view, steps in enumerate(self.task.views) if steps.ragged]

        def render(row: int, image: EncodedImage, cues: list[Cue]) -> None:
            data, views = image.data, stored_geometries(image, cues)
            if image.jpeg is None or self._decodes_all or math.prod(image.size) > _MOST_PIXELS_ON_DEVICE:
                data, views = self._as_ppm(image, cues, views)
                job.lap("decode")
            files.append(data)
            sizes.append(3 * math.prod(image.size) if data is image.data else len(data))
            geometries.append(views)
            for view in ragged:
                rows.info.own_draws[view].append(cues[view].alone())

        self.read(rows, render)
        for view in ragged:
            rows.info.done[view] = 1
        return Packed.of(files, geometries, sizes, rows.info, job)

    def _as_ppm(self, image: EncodedImage, cues: list[Cue], geometries: list[Geometry]) -> tuple[bytes, list[Geometry]]:
        """The views one below the other, and where each lies."""
        windows = decode_windows(image, geometries)
        views = [
            edited(framed(*window, geometry, steps.first.padding), [] if steps.ragged else head_edits(steps, cue))
            for steps, cue, geometry, window in zip(self.task.views, cues, geometries, windows, strict=True)
        ]
        sheet = np.zeros((sum(map(len, views)), max(view.shape[1] for view in views), 3), np.uint8)
        top, places = 0, []
        for view in views:
            height, width, _ = view.shape
            sheet[top : top + height, :width] = view
            places.append(Geometry.whole((width, height))._replace(window=(0, top, width, top + height)))
            top += height
        return b"P6\n%d %d\n255\n" % sheet.shape[1::-1] + sheet.tobytes(), places
