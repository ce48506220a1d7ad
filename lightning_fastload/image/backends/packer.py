"""What the workers do for a backend that decodes elsewhere: pack a batch's files and geometries."""

import math

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.decoding.crop import decode_crop
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.read import ImageProducer
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.backends.packed import Packed
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.rows import Rows

# A batch of larger images would take gigabytes of a device's memory.
_MOST_PIXELS_ON_DEVICE = 1 << 24


def is_jpeg(file: NDArray[np.uint8]) -> bool:
    return bool(file[0] == 0xFF)


class Packer(ImageProducer):
    """Packs ordinary JPEGs as they are. Other files are decoded and resized here, and packed as PPMs.

    With `decodes_all` every file is, which finds the one that another decoder choked on.
    """

    def __init__(self, task: ImageTask, decodes_all: bool = False) -> None:
        super().__init__(task)
        self._decodes_all = decodes_all

    def produce(self, planned: PlannedBatch, job: Job) -> Packed:
        rows, files, geometries = Rows(self.task, planned, job), [], []

        def render(row: int, image: EncodedImage, geometry: Geometry) -> None:
            data, geometry = image.data, geometry.as_stored(image.orientation, image.stored_size)
            if image.jpeg is None or self._decodes_all or math.prod(image.size) > _MOST_PIXELS_ON_DEVICE:
                data = b"P6\n%d %d\n255\n" % geometry.size + decode_crop(image, geometry).tobytes()
                whole = (0, 0, *geometry.size)
                geometry = geometry._replace(window=whole, region=whole, bicubic=False)
                job.lap("decode")
            files.append(data)
            geometries.append(geometry)

        self.read(rows, render)
        return Packed.of(files, geometries, rows.info, job)
