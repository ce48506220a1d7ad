"""The read stage of every image backend: fetch, inspect, draw, and deal with bad files."""

from collections.abc import Callable, Iterator

import numpy as np

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.draws import Draws
from lightning_fastload.image.originals import Originals
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import NO_SAMPLE, Job
from lightning_fastload.vision.geometry import Crop, draw_crops

_MOST_SUBSTITUTES = 32
_GROUP_BYTES = 32 << 20

Render = Callable[[int, EncodedImage, Crop], None]
"""Turns an image and its upright crop into a row of the batch. Raises `BadFileError` if it cannot be decoded."""


class Reading:
    """Everything about a batch except its pixels."""

    def __init__(self, task: ImageTask, planned: PlannedBatch) -> None:
        self.draws = Draws(task.recipe, task.training, planned.keys, planned.key)
        self.ids: list[int] = []
        self.paths: list[str] = []
        self.skipped: list[BadFileError] = []
        self.warning: str | None = None

    def __len__(self) -> int:
        return len(self.ids)


class ImageProducer:
    """The base of the producers that image backends run in their workers."""

    caches_crops = False
    """Whether evaluation goes through the cache, whose crops are exactly those of `decode_crop` and of no other."""

    def __init__(self, task: ImageTask) -> None:
        self.task = task
        self.images = Originals(task.split.files, task.recipe.exif)
        if task.cache is not None and (task.training or self.caches_crops):
            from lightning_fastload.image.cache.reader import CachedImages  # It needs POSIX file locks.

            self.images = CachedImages(task, task.cache)

    def describe(self, sample_id: int) -> str:
        return self.task.split.files.path(sample_id)

    def read(self, planned: PlannedBatch, job: Job, reading: Reading, render: Render) -> None:
        """Call `render` for each row of the batch in turn, and fill `reading`.

        In training, row `i` is always the plan's position `i`. In evaluation a skipped file leaves no row.
        """
        position = 0
        for group in self._fetch(planned.ids.tolist(), job):
            keys = planned.keys[position : position + len(group)]
            for index, (image, crop) in enumerate(zip(group, self._crops(group, keys), strict=True), position):
                job.lap("read")
                if not self._add(int(planned.ids[index]), image, crop, job, reading, render) and self.task.training:
                    self._substitute(planned.keys[index : index + 1], job, reading, render)
            position += len(group)
        job.working_on(NO_SAMPLE)
        reading.warning = self.images.warning
        if not reading.ids:
            raise DataError(
                f"No file of evaluation batch {planned.step} is readable, and a batch cannot be empty. Remove the bad "
                f"files or raise eval_batch_size. {reading.skipped[0]}"
            )

    def _fetch(self, ids: list[int], job: Job) -> Iterator[list[EncodedImage | BadFileError]]:
        """The files in groups: large enough to draw crops for at once, small enough to hold in memory."""
        group: list[EncodedImage | BadFileError] = []
        held = 0
        for image in self.images.fetch(ids, job):
            group.append(image)
            if isinstance(image, EncodedImage):
                held += len(image.data) if image.pixels is None else image.pixels.nbytes
            if held >= _GROUP_BYTES:
                yield group
                group, held = [], 0
        if group:
            yield group

    def _crops(self, images: list[EncodedImage | BadFileError], keys: np.ndarray) -> list[Crop]:
        if self.images.are_cropped:
            size = self.task.recipe.shape[::-1]
            return [Crop((0, 0, *size), (0, 0, *size), size, bicubic=False)] * len(images)
        sizes = [(1, 1) if isinstance(image, BadFileError) else image.size for image in images]
        return draw_crops(self.task.recipe, self.task.training, keys, sizes)

    def _add(
        self, sample_id: int, image: EncodedImage | BadFileError, crop: Crop, job: Job, reading: Reading, render: Render
    ) -> bool:
        job.working_on(sample_id)
        try:
            if isinstance(image, BadFileError):
                raise image
            render(len(reading), image, crop)
        except BadFileError as error:
            if not self.task.skip_bad_files:
                raise
            reading.skipped.append(BadFileError(error.path, error.reason))  # Without the frames that hold its bytes.
            return False
        reading.ids.append(sample_id)
        reading.paths.append(image.path)
        return True

    def _substitute(self, key: np.ndarray, job: Job, reading: Reading, render: Render) -> None:
        for attempt in range(_MOST_SUBSTITUTES):
            sample_id = self.task.substitute_for(int(key[0]), attempt)
            (group,) = self._fetch([sample_id], job)
            if self._add(sample_id, group[0], self._crops(group, key)[0], job, reading, render):
                return
        raise DataError(
            f"{_MOST_SUBSTITUTES} files in a row were unreadable while looking for a substitute. {reading.skipped[-1]}"
        )
