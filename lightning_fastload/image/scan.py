"""Decoding every file of a split, to find its sizes and its bad files."""

from typing import NamedTuple

import numpy as np

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.image.originals import Originals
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
        for image in Originals(self._files).fetch(planned.ids.tolist(), job):
            try:
                if isinstance(image, BadFileError):
                    raise image
                image.stored_pixels()
                sizes.append(image.size)
            except BadFileError as error:
                bad.append(BadFileError(error.path, error.reason))
        return Findings(np.array(sizes, np.int64).reshape(-1, 2), bad)
