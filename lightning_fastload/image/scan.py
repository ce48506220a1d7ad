"""Decoding every file of a split, to find its sizes and its bad files."""

from typing import NamedTuple

import numpy as np

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.encoded import EncodedImage
from lightning_fastload.runtime.job import Job
from lightning_fastload.sources.files import Files


class Findings(NamedTuple):
    sizes: np.ndarray
    """The width and height of each good file."""
    bad: list[BadFileError]


class ImageScanner:
    def __init__(self, files: Files) -> None:
        self._files = files

    def describe(self, sample_id: int) -> str:
        return self._files.path(sample_id)

    def produce(self, planned: PlannedBatch, job: Job) -> Findings:
        sizes, bad = [], []
        contents = self._files.read_many(planned.ids.tolist())
        for sample_id in planned.ids.tolist():
            job.working_on(sample_id)
            data = next(contents)
            try:
                if isinstance(data, BadFileError):
                    raise data
                sizes.append(self._size_of(self._files.path(sample_id), data))
            except BadFileError as error:
                bad.append(BadFileError(error.path, error.reason))
        return Findings(np.array(sizes, np.int64).reshape(-1, 2), bad)

    def _size_of(self, path: str, data: bytes) -> tuple[int, int]:
        image = EncodedImage.inspect(path, data)
        image.stored_pixels()
        return image.size
