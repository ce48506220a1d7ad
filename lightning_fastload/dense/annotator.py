"""What the image backends need to give masks or boxes. Workers unpickle these classes, so this module stays light."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.dense.annotations.base import AnnotatedSplit
from lightning_fastload.dense.targets.collectors import MaskCollector, ObjectCollector
from lightning_fastload.image.cache.options import ImageCache
from lightning_fastload.image.decoding.encoded import EncodedImage
from lightning_fastload.image.task import Images, ImageTask
from lightning_fastload.vision.geometry import Size
from lightning_fastload.vision.rows import Rows


@dataclass(frozen=True, eq=False)
class _Annotator:
    split: AnnotatedSplit
    cache: ImageCache | None
    """The one that the images come from."""

    def declared_size(self, sample_id: int) -> Size | None:
        return self.split.annotations.declared_size(int(self.split.rows[sample_id]))

    def annotated(self, ids: list[int], images: Images) -> Iterator[EncodedImage | BadFileError]:
        rows = self.split.rows[ids].tolist()
        for sample_id, row, image, data in zip(ids, rows, images, self.split.annotations.read_many(rows), strict=True):
            known = self.split.faults.get(sample_id, ())
            errors = [each for each in (*known, image, data) if isinstance(each, BadFileError)]
            yield BadFileError(*errors[0].args) if errors else self._with_annotation(row, image, data)

    def _with_annotation(self, row: int, image: Any, data: Any) -> EncodedImage | BadFileError:
        try:
            annotation = self.split.annotations.annotation(row, data, image.size)
        except BadFileError as error:
            return error
        if (size := annotation.size) != image.size:
            if self.cache is None or self.cache.capped(size) != image.size:
                sizes = "{} x {} pixels, and {} has {} x {}".format(*size, image.path, *image.size)
                return BadFileError(annotation.where, f"it is for a picture of {sizes}")
            annotation.boxes = annotation.boxes * np.tile(np.divide(image.size, size), 2)
        annotation.decoded_size = image.size
        return image._replace(annotation=annotation)


@dataclass(frozen=True, eq=False)
class MaskAnnotator(_Annotator):
    ignore_index: int
    num_classes: int

    def collector(self, task: ImageTask, rows: Rows, stays_on_host: bool) -> MaskCollector:
        """For a device, masks get their eight bytes a pixel once they are there."""
        fills = [part.mask_fill or 0 for steps in task.views for part in steps.parts]
        fits_a_byte = all(0 <= each < 256 for each in (self.ignore_index, self.num_classes - 1, *fills))
        # The user's own steps get the same type on every device.
        is_final = stays_on_host and not task.user_objects
        dtype = np.int64 if is_final else np.uint8 if fits_a_byte else np.int32
        return MaskCollector(task.views, rows, self.ignore_index, dtype)

    def make_batch(self, finished: Any, lists_views: bool) -> Any:
        from lightning_fastload.dense.batch import segmentation_batch

        return segmentation_batch(finished, lists_views, self.ignore_index)


@dataclass(frozen=True, eq=False)
class ObjectAnnotator(_Annotator):
    with_masks: bool

    def collector(self, task: ImageTask, rows: Rows, stays_on_host: bool) -> ObjectCollector:
        return ObjectCollector(task.views, rows, self.with_masks)

    def make_batch(self, finished: Any, lists_views: bool) -> Any:
        from lightning_fastload.dense.batch import detection_batch

        return detection_batch(finished, lists_views)
