"""The base of image backends."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from lightning_fastload.core.planning.orders import Ids
from lightning_fastload.image.batch import ImageBatch
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.vision.backends.base import Payload, VisionBackend


class ImageBackend(VisionBackend[ImageTask]):
    """Its pixels are indexed as (N, H, W, 3)."""

    batch_type = ImageBatch
    runs_dali_steps = False

    def __init__(self, task: ImageTask, settings: Settings) -> None:
        if not self.runs_dali_steps:
            task.refuse_dali_steps()
        super().__init__(task, settings)

    def make_batch(self, finished: Payload) -> Any:
        if (annotator := self.task.annotator) is None:
            return super().make_batch(finished)
        return annotator.make_batch(finished, self.task.lists_views)

    def files_to_read(self, ids: Ids) -> Ids:
        if self.task.cache is not None and not self.task.split.fields:
            with suppress(OSError):
                return ids[~np.array(self._cached.has(ids.tolist()))]
        return ids

    @cached_property
    def _cached(self) -> Any:
        from lightning_fastload.image.cached import CachedImages  # It needs POSIX file locks.

        return self.task.cache and CachedImages(self.task, self.task.cache).store
