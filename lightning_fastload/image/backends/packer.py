"""What the workers do for a backend that decodes elsewhere: pack a batch's files and crops."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.decoding.crop import decode_crop
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.read import ImageProducer, Reading
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.geometry import Crop

# A batch of larger images would take gigabytes of a device's memory.
_MOST_PIXELS_ON_DEVICE = 1 << 24


class Packed(NamedTuple):
    data: NDArray[np.uint8]
    """The files, one after another: ordinary JPEGs, and PPMs for what had to be decoded here."""
    ends: list[int]
    crops: NDArray[np.float32]
    """Per file, the fields of its `Crop` as stored, flattened."""
    reading: Reading

    def files(self) -> list[NDArray[np.uint8]]:
        return [self.data[start:end] for start, end in zip([0, *self.ends], self.ends, strict=False)]

    def sizes(self) -> list[list[int]]:
        """The width and height that each file is resized to, which for a PPM are its own."""
        return self.crops[:, 8:10].astype(int).tolist()


def is_jpeg(file: NDArray[np.uint8]) -> bool:
    return bool(file[0] == 0xFF)


class Packer(ImageProducer):
    """With `decodes_all`, even ordinary JPEGs are decoded here, which finds the one that another decoder choked on."""

    def __init__(self, task: ImageTask, decodes_all: bool = False) -> None:
        super().__init__(task)
        self._decodes_all = decodes_all

    def produce(self, planned: PlannedBatch, job: Job) -> Packed:
        reading = Reading(self.task, planned)
        files: list[bytes] = []
        crops: list[tuple[float, ...]] = []

        def render(row: int, image: EncodedImage, crop: Crop) -> None:
            data, crop = image.data, crop.as_stored(image.orientation, image.stored_size)
            if image.jpeg is None or self._decodes_all or math.prod(image.size) > _MOST_PIXELS_ON_DEVICE:
                data = b"P6\n%d %d\n255\n" % crop.size + decode_crop(image, crop).tobytes()
                crop = crop._replace(window=(0, 0, *crop.size), region=(0, 0, *crop.size), bicubic=False)
                job.lap("decode")
            files.append(data)
            crops.append((*crop.window, *crop.region, *crop.size, *crop[3:7], *crop.offset))

        self.read(planned, job, reading, render)
        ends = np.cumsum([len(data) for data in files]).tolist()
        packed = Packed(job.empty((ends[-1],), np.uint8), ends, np.array(crops, np.float32), reading)
        for target, data in zip(packed.files(), files, strict=True):
            target[:] = np.frombuffer(data, np.uint8)
        job.lap("read")
        return packed
