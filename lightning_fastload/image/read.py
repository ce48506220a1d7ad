"""The read stage of every image backend: fetch the files, inspect them, and draw what depends on their sizes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.keys import Keys
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.originals import Originals
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.geometry import Geometry, Size
from lightning_fastload.vision.rows import Rows

_GROUP_BYTES = 32 << 20

Render = Callable[[int, EncodedImage, Any], None]
"""Fills a row of the batch from an image and its entry of `geometries`. Raises `BadFileError` if it is corrupt."""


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
        return self.task.describe(sample_id)

    def geometries(self, keys: Keys, sizes: list[Size]) -> Sequence[Any]:
        """The geometric steps for upright images, in the form that `Render` takes."""
        if self.images.are_cropped:
            return [Geometry.whole(self.task.steps.shape[::-1])] * len(sizes)
        return self.task.steps.geometries(keys, sizes)

    def read(self, rows: Rows, render: Render) -> None:
        """Call `render` for each row of the batch in turn."""
        job, ids, keys = rows.job, rows.planned.ids.tolist(), rows.planned.keys
        planned = self._fetch(ids, keys, job)
        at_hand: list[tuple[EncodedImage | BadFileError, Any]] = []

        def load(file: int) -> str:
            image, geometry = at_hand.pop() if at_hand else next(self._fetch([file], keys[position:], job))
            job.lap("read")
            job.working_on(file)
            if isinstance(image, BadFileError):
                raise image
            render(len(rows.info), image, geometry)
            return image.path

        for position, file in enumerate(ids):
            at_hand.append(next(planned))
            rows.fill(position, file, load)
        rows.info.warning = self.images.warning
        rows.close()

    def _fetch(self, ids: list[int], keys: Keys, job: Job) -> Iterator[tuple[EncodedImage | BadFileError, Any]]:
        """Works in groups: large enough to draw for at once, small enough to hold in memory."""
        group: list[EncodedImage | BadFileError] = []
        held = 0
        for fetched, image in enumerate(self.images.fetch(ids, job), 1):
            group.append(image)
            if isinstance(image, EncodedImage):
                held += len(image.data) if image.pixels is None else image.pixels.nbytes
            if held >= _GROUP_BYTES or fetched == len(ids):
                sizes = [(1, 1) if isinstance(each, BadFileError) else each.size for each in group]
                yield from zip(group, self.geometries(keys[fetched - len(group) : fetched], sizes), strict=True)
                group, held = [], 0
