"""A batch's files, as workers hand them to a library that decodes them all at once."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import WorkerError
from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.geometry import Geometry, as_table
from lightning_fastload.vision.rows import BatchInfo

MOST_DECODED_BYTES = 1 << 30
"""Of whole images or frames at a time. A larger batch is decoded in parts."""


class Packed(NamedTuple):
    data: NDArray[np.uint8]
    """The files, one after another."""
    ends: list[int]
    geometry: np.ndarray
    """Of the stored images, by row and view, with the fields of `Geometry` as columns."""
    decoded_bytes: list[int]
    """What each file comes to."""
    info: BatchInfo

    @classmethod
    def of(
        cls,
        files: Sequence[bytes],
        geometries: Sequence[Sequence[Geometry]],
        decoded_bytes: list[int],
        info: BatchInfo,
        job: Job,
    ) -> "Packed":
        ends = np.cumsum([len(data) for data in files]).tolist()
        table = as_table([geometry for views in geometries for geometry in views]).reshape(len(files), -1)
        packed = cls(job.empty((ends[-1],), np.uint8), ends, table, decoded_bytes, info)
        for target, data in zip(packed.files(), files, strict=True):
            target[:] = np.frombuffer(data, np.uint8)
        job.lap("read")
        return packed

    def parts(self) -> list[slice]:
        """Runs of rows that keep to the budget, unless a single file exceeds it."""
        starts, total = [0], 0
        for row, size in enumerate(self.decoded_bytes):
            if total and total + size > MOST_DECODED_BYTES:
                starts.append(row)
                total = 0
            total += size
        return [slice(*edges) for edges in pairwise([*starts, len(self.ends)])]

    def files(self) -> list[NDArray[np.uint8]]:
        return [self.data[start:end] for start, end in zip([0, *self.ends], self.ends, strict=False)]


class BatchRefusedError(Exception):
    """The library failed on a batch. It does not say on which file, if on any."""

    def without_culprit(self, backend: str) -> WorkerError:
        return WorkerError(f"Backend {backend!r} failed, and not because of a file: {self}")
