"""Reading every image and annotation of a source, to count its objects or pixels and to find its faults."""

from typing import Any, NamedTuple

import numpy as np

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.kind import CheckResult, TextTable
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.dense.annotations.base import Annotation
from lightning_fastload.dense.annotator import MaskAnnotator
from lightning_fastload.image.originals import Originals
from lightning_fastload.image.task import ImageTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.vision.check import scan_splits, size_table

_FILES_PER_JOB = 32


class _Findings(NamedTuple):
    counts: np.ndarray
    """Of each class, and then of what has none: ignored pixels, or images without objects."""
    sizes: list[tuple[int, int]]
    bad: list[BadFileError]


class _Scanner:
    def __init__(self, task: ImageTask) -> None:
        self._task, self.describe = task, task.describe
        self._annotator: Any = task.annotator

    def produce(self, planned: PlannedBatch, job: Job) -> _Findings:
        task, ids = self._task, planned.ids.tolist()
        findings = _Findings(np.zeros(task.num_classes + 1, np.int64), [], [])
        images = Originals(task.split.files, task.exif, task.tones, task.declared_size).fetch(ids, job)
        for sample_id, image in zip(ids, self._annotator.annotated(ids, images), strict=True):
            try:
                if isinstance(image, BadFileError):
                    raise image
                image.stored_pixels()
                findings.counts[:] += self._counts(image.annotation, findings.bad)
                findings.sizes.append(image.size)
            except BadFileError as error:
                findings.bad.extend(self._annotator.split.faults.get(sample_id) or [BadFileError(*error.args)])
        return findings

    def _counts(self, annotation: Annotation, bad: list[BadFileError]) -> np.ndarray:
        classes, annotator = self._task.num_classes, self._annotator
        if isinstance(annotator, MaskAnnotator):
            mask = annotation.class_mask(annotator.ignore_index).ravel("K").astype(np.int64)
            return np.bincount(np.where(mask == annotator.ignore_index, classes, mask), minlength=classes + 1)
        for number in range(len(annotation.labels)) if annotator.with_masks else ():
            try:
                annotation.object_mask(number)
            except BadFileError as error:
                bad.append(BadFileError(*error.args))
        return np.bincount(annotation.labels if len(annotation.labels) else [classes], minlength=classes + 1)


def check(data: Any, workers: int) -> CheckResult:
    tasks = {split: data.make_task(split) for split in data.splits}
    found = scan_splits({split: (_Scanner(task), len(task)) for split, task in tasks.items()}, workers, _FILES_PER_JOB)
    columns = {
        split: [*np.sum([each.counts for each in some], axis=0), len(tasks[split])] for split, some in found.items()
    }
    tables = [_count_table(data.classes, columns, of_masks=data.target_kind == "masks")]
    everything = [each for some in found.values() for each in some]
    if sizes := [size for each in everything for size in each.sizes]:
        tables.append(size_table(np.array(sizes)))
    return CheckResult(tables, sum(map(len, tasks.values())), [error for each in everything for error in each.bad])


def _count_table(classes: list[str], columns: dict[str, list[int]], of_masks: bool) -> TextTable:
    heading, rest = ("pixels", "(ignored)") if of_masks else ("objects", "(images without)")
    named = zip([*classes, rest, "(images)"], *columns.values(), strict=True)
    rows = [[name, *(f"{count:,}" for count in counts)] for name, *counts in named]
    return [[heading, *columns], *(rows if of_masks else rows[1:])]  # No object is of the background's class.
