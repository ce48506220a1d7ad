"""A batch's masks or objects, gathered in the worker while its pixels are made."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from lightning_fastload.dense.annotations.base import Annotation
from lightning_fastload.dense.targets.masks import MaskMover
from lightning_fastload.vision.rows import Rows
from lightning_fastload.vision.steps.base import Step
from lightning_fastload.vision.steps.legs import Leg, Matrix, followed, have_area, legs_of
from lightning_fastload.vision.steps.sequence import Cue, Steps

COLUMNS = ("boxes", "labels", "area", "iscrowd")
"""What has a row per object, besides its mask."""

_NO_STEP = Step()


class _Collector(ABC):
    def __init__(self, views: Sequence[Steps], rows: Rows) -> None:
        # Not `rows`, which holds this: in a cycle, the batch's buffers would wait for the garbage collector.
        self._views, self._info, self._job, self._capacity = views, rows.info, rows.job, len(rows.planned)
        self._targets: list[dict[int, Any]] = [{} for _ in views]
        self._sizes: dict[int, tuple[int, int]] = {}
        self._matrices: list[dict[int, Matrix]] = [{} for _ in views]

    @abstractmethod
    def _moved(self, view: int, row: int, annotation: Annotation, legs: list[Leg]) -> Any: ...

    @abstractmethod
    def _joined(self, view: int, targets: list[Any]) -> Any: ...

    def add(self, row: int, annotation: Annotation, cues: list[Cue]) -> None:
        self._sizes[row] = annotation.size[::-1]
        for view, (steps, cue) in enumerate(zip(self._views, cues, strict=True)):
            legs = [Leg.scaling(annotation.size, annotation.decoded_size, _NO_STEP)]
            legs += legs_of(steps.steps, cue.draws, cue.row, legs[-1].size)
            legs += legs_of(steps.steps, self._info.draws[view], row, legs[-1].size)
            self._targets[view][row] = self._moved(view, row, annotation, legs)
            self._matrices[view][row] = reduce(np.matmul, (leg.matrix for leg in reversed(legs)))

    def finish(self) -> None:
        info, rows = self._info, range(len(self._info))
        info.targets = [self._joined(view, [each[row] for row in rows]) for view, each in enumerate(self._targets)]
        info.notes["original_sizes"] = [self._sizes[row] for row in rows]
        info.notes["to_original"] = [
            np.linalg.pinv([matrices[row] for row in rows]) * (1 if steps.foreign is None else np.nan)
            for steps, matrices in zip(self._views, self._matrices, strict=True)
        ]


class MaskCollector(_Collector):
    """Per view an (N, H, W) array, or a list of (H, W) for a ragged one."""

    def __init__(self, views: Sequence[Steps], rows: Rows, ignore_index: int, dtype: type) -> None:
        super().__init__(views, rows)
        self._ignore_index, self._dtype = ignore_index, dtype
        self._batches = [steps.shape and rows.job.empty((self._capacity, *steps.shape), dtype) for steps in views]

    def add(self, row: int, annotation: Annotation, cues: list[Cue]) -> None:
        self._mask = annotation.class_mask(self._ignore_index)
        self._job.lap("decode")
        super().add(row, annotation, cues)
        self._job.lap("augment")

    def through(self, view: int, row: int, transforms: Sequence[Callable[..., Any]], image: Any) -> Any:
        from lightning_fastload.dense.targets.foreign import mask_through  # It imports torchvision.

        image, self._targets[view][row] = mask_through(transforms, image, self._targets[view][row])
        return image

    def _moved(self, view: int, row: int, annotation: Annotation, legs: list[Leg]) -> np.ndarray:
        mover, batch = MaskMover(annotation.size, legs, self._ignore_index), self._batches[view]
        return mover.into(self._mask, self._job.empty(mover.size[::-1], self._dtype) if batch is None else batch[row])

    def _joined(self, view: int, targets: list[Any]) -> Any:
        return targets if (batch := self._batches[view]) is None else batch[: len(targets)]


class ObjectCollector(_Collector):
    """Per view the `COLUMNS` of all samples, which a device then gets in a few copies, and their `masks` as a list."""

    def __init__(self, views: Sequence[Steps], rows: Rows, with_masks: bool) -> None:
        super().__init__(views, rows)
        self._with_masks = with_masks

    def add(self, row: int, annotation: Annotation, cues: list[Cue]) -> None:
        super().add(row, annotation, cues)
        self._job.lap("augment")

    def through(self, view: int, row: int, transforms: Sequence[Callable[..., Any]], image: Any) -> Any:
        from lightning_fastload.dense.targets.foreign import objects_through  # It imports torchvision.

        image, self._targets[view][row] = objects_through(transforms, image, self._targets[view][row])
        return image

    def _moved(self, view: int, row: int, annotation: Annotation, legs: list[Leg]) -> dict[str, Any]:
        boxes, kept = followed(annotation.boxes, legs[1:])  # They lie in the decoded picture already.
        # A sliver may have no width left in single precision, and detectors refuse such a box.
        boxes = boxes.astype(np.float32)
        stays = have_area(boxes)
        boxes, kept = boxes[stays], kept[stays]
        columns = boxes, annotation.labels[kept], annotation.areas[kept], annotation.crowds[kept].astype(np.int64)
        target: dict[str, Any] = dict(zip(COLUMNS, columns, strict=True), image_id=annotation.image_id)
        if self._with_masks:
            mover = MaskMover(annotation.size, legs, 0, own_fills=False)
            target["masks"] = self._job.empty((len(kept), *mover.size[::-1]), np.uint8)
            for number, mask in zip(kept.tolist(), target["masks"], strict=True):
                mover.into(annotation.object_mask(number), mask)
        return target

    def _joined(self, view: int, targets: list[Any]) -> dict[str, Any]:
        joined: dict[str, Any] = {name: np.concatenate([each[name] for each in targets]) for name in COLUMNS}
        joined["counts"] = tuple(len(each["boxes"]) for each in targets)
        joined["image_id"] = np.array([each["image_id"] for each in targets], np.int64)
        return joined | ({"masks": [each["masks"] for each in targets]} if self._with_masks else {})
