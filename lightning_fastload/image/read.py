"""The read stage of every image backend: fetch the files, inspect them, and draw what depends on their sizes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.keys import Keys
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.originals import Originals
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.rows import Rows
from lightning_fastload.vision.steps.framing import Boxes
from lightning_fastload.vision.steps.sequence import Cue

_GROUP_BYTES = 32 << 20

Render = Callable[[int, EncodedImage, list[Cue]], None]
"""Fills a row of the batch from an image and each view's cue. Raises `BadFileError` if the image is corrupt."""

_Fetched = tuple[EncodedImage, list[Cue]] | BadFileError


def stored_geometries(image: EncodedImage, cues: list[Cue]) -> list[Geometry]:
    return [cue.geometry.as_stored(image.orientation, image.stored_size) for cue in cues]


def _boxes_of(image: EncodedImage | BadFileError) -> Boxes:
    return np.zeros((0, 4)) if isinstance(image, BadFileError) else image.annotation.boxes


class ImageProducer:
    """The base of the producers that image backends run in their workers."""

    caches_crops = False
    """Whether evaluation goes through the cache, whose crops are exactly those of the tuned kernels."""
    stays_on_host = False
    """Whether the batch is known not to go to a device."""

    def __init__(self, task: ImageTask) -> None:
        self.task, self.user_objects = task, task.user_objects
        self.images = Originals(task.split.files, task.exif, task.tones, task.declared_size)
        if task.cache is not None and (task.training or (self.caches_crops and task.has_fixed_crops)):
            from lightning_fastload.image.cached import CachedImages  # It needs POSIX file locks.

            self.images = CachedImages(task, task.cache)

    def describe(self, sample_id: int) -> str:
        return self.task.describe(sample_id)

    def read(self, rows: Rows, render: Render) -> None:
        """Call `render` for each row of the batch in turn."""
        job, ids, keys = rows.job, rows.planned.ids.tolist(), rows.planned.keys
        planned = self._fetch(ids, keys, job)
        at_hand: list[_Fetched] = []
        if self.task.annotator is not None:
            rows.collector = self.task.annotator.collector(self.task, rows, self.stays_on_host)

        def load(file: int) -> str:
            fetched = at_hand.pop() if at_hand else next(self._fetch([file], keys[position:], job))
            job.lap("read")
            job.working_on(file)
            if isinstance(fetched, BadFileError):
                raise fetched
            if rows.collector is not None:
                rows.collector.add(len(rows.info), fetched[0].annotation, fetched[1])
            render(len(rows.info), *fetched)
            return fetched[0].path

        for position, file in enumerate(ids):
            at_hand.append(next(planned))
            rows.fill(position, file, load)
        rows.info.warning = self.images.warning
        rows.close()

    def _fetch(self, ids: list[int], keys: Keys, job: Job) -> Iterator[_Fetched]:
        """Works in groups: large enough to draw for at once, small enough to hold in memory."""
        group: list[EncodedImage | BadFileError] = []
        held, images, annotator = 0, self.images.fetch(ids, job), self.task.annotator
        for fetched, image in enumerate(images if annotator is None else annotator.annotated(ids, images), 1):
            group.append(image)
            if isinstance(image, EncodedImage):
                held += len(image.data) if image.pixels is None else image.pixels.nbytes
            if held >= _GROUP_BYTES or fetched == len(ids):
                yield from self._with_cues(group, keys[fetched - len(group) : fetched])
                group, held = [], 0

    def _with_cues(self, images: list[EncodedImage | BadFileError], keys: Keys) -> Iterator[_Fetched]:
        sizes = [(1, 1) if isinstance(each, BadFileError) else each.size for each in images]
        views: list[list[Any]]
        if self.images.are_cropped:
            views = [[Cue.whole(self.task.views[0].head_size or sizes[0])] * len(images)]
        else:
            boxes = None if self.task.annotator is None else list(map(_boxes_of, images))
            views = [steps.cues(keys, sizes, boxes) for steps in self.task.views]
        for image, *cues in zip(images, *views, strict=True):
            if isinstance(image, BadFileError):
                yield image
            else:
                misfit = next((cue for cue in cues if isinstance(cue, str)), None)
                yield (image, cues) if misfit is None else BadFileError(image.path, misfit)
