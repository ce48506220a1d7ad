"""Filling caches ahead of training."""

from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

from tqdm import tqdm

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.image.cache.options import ImageCache
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.executors.once import produce_all
from lightning_fastload.runtime.host.limits import usable_cores
from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.settings import Settings

_FILES_PER_JOB = 32


class Filling(NamedTuple):
    """How far one split's cache got."""

    samples: int
    cached: int
    bad: list[BadFileError]
    warning: str | None
    """Why the cache took no more, or a doubt about the pixels."""


class _Filler:
    def __init__(self, task: ImageTask, cache: ImageCache) -> None:
        from lightning_fastload.image.cached import CachedImages  # It needs POSIX file locks.

        self.images = CachedImages(task, cache)

    def describe(self, sample_id: int) -> str:
        return self.images.files.path(sample_id)

    def produce(self, planned: PlannedBatch, job: Job) -> tuple[list[BadFileError], str | None, bool]:
        images = self.images.fetch(planned.ids.tolist(), job)
        bad = [BadFileError(*each.args) for each in images if isinstance(each, BadFileError)]
        return bad, self.images.warning, self.images.store.trouble is not None


def fill_caches(
    tasks: Mapping[str, ImageTask], cache: ImageCache, workers: int | None, progress: bool
) -> dict[str, Filling]:
    settings = Settings.for_host(usable_cores() if workers is None else workers)
    total = sum(map(len, tasks.values()))
    with closing(settings), tqdm(total=total, unit="file", leave=False, disable=not progress) as bar:
        return {split: _fill(_Filler(task, cache), len(task), settings, bar) for split, task in tasks.items()}


def _fill(filler: _Filler, samples: int, settings: Settings, bar: tqdm) -> Filling:
    bad, warning = [], None
    with closing(produce_all(filler, samples, _FILES_PER_JOB, settings)) as results:
        for planned, (errors, said, is_full), _ in results:
            warning = said or warning
            bar.update(len(planned))
            bad += errors
            if is_full:
                break
    return Filling(samples, filler.images.store.count(), bad, warning)
