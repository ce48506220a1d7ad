"""The objects of a split in flat arrays, which workers and ranks share."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.dense.annotations.base import Annotation, Annotations
from lightning_fastload.dense.annotations.shapes import rasterised
from lightning_fastload.sources.storage.paths import join
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.vision.geometry import Size


def lie_outside(boxes: np.ndarray, sizes: np.ndarray | Size) -> NDArray[np.bool_]:
    """A box without an area may lie on the edge."""
    low, high = boxes[:, :2], boxes[:, 2:]
    return np.any(np.where(high > low, (high <= 0) | (low >= sizes), (high < 0) | (low > sizes)), axis=1)


def outside_reason(box: np.ndarray, size: Size) -> str:
    corners = ", ".join(f"{each:g}" for each in box)
    return f"its box with the corners ({corners}) lies wholly outside the picture of {size[0]} x {size[1]}"


@dataclass(frozen=True, eq=False)
class Objects(Annotations):
    """Picture `i` has the objects from `starts[i]` to `starts[i + 1]`."""

    sizes: NDArray[np.int32]
    """As declared. Zeros where they are not."""
    starts: NDArray[np.int64]
    boxes: NDArray[np.float32]
    labels: NDArray[np.int64]
    areas: NDArray[np.float32]
    """NaN where the box has to stand in."""
    crowds: NDArray[np.bool_]
    entries: NDArray[np.int64]
    """What its file calls each object."""
    shapes: NDArray[np.uint8]
    shape_spans: NDArray[np.int64]
    are_shares: bool
    """Whether coordinates go from 0 to 1."""
    folder: str
    files: StringTable
    """In `folder`: the one file of all objects, or that of each picture."""
    entry_name: str

    def file_of(self, row: int) -> str:
        return join(self.folder, self.files[row if len(self.files) > 1 else 0])

    def where(self, row: int, index: int | None = None) -> str:
        path = self.file_of(row)
        if index is not None:
            return f"{path}, {self.entry_name} {self.entries[index]}"
        return path if len(self.files) == len(self.sizes) else f"{path}, image {self.image_ids[row]}"

    def declared_size(self, row: int) -> Size | None:
        width, height = self.sizes[row].tolist()
        return (width, height) if width and height else None

    def annotation(self, row: int, data: bytes, size: Size) -> Annotation:
        own, declared = slice(*self.starts[row : row + 2]), self.declared_size(row)
        size = declared or size
        boxes = self.boxes[own].astype(float) * (size * 2 if self.are_shares else 1)
        # Where the size is declared, indexing has checked this.
        if declared is None and (outside := lie_outside(boxes, size)).any():
            number = int(outside.argmax())
            raise BadFileError(self.where(row, own.start + number), outside_reason(boxes[number], size))
        boxes = np.minimum(np.maximum(boxes, 0), size * 2)
        areas = np.where(np.isnan(self.areas[own]), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), self.areas[own])
        columns = boxes, self.labels[own], areas.astype(np.float32), self.crowds[own]
        return _OfObjects(self.where(row), size, int(self.image_ids[row]), *columns, objects=self, row=row)


@dataclass(eq=False, kw_only=True)
class _OfObjects(Annotation):
    objects: Objects
    row: int

    def class_mask(self, ignore_index: int) -> NDArray[np.int32]:
        """Where objects overlap, the class is not known. torchvision's references have it so too."""
        classes, covered = np.zeros(self.size, np.int32), np.zeros(self.size, bool)
        for number, label in enumerate(self.labels.tolist()):
            inside = self.object_mask(number).T.view(bool)  # As it lies in memory.
            np.copyto(classes, label, where=inside)
            np.copyto(classes, ignore_index, where=inside & covered)
            covered |= inside
        return classes.T

    def object_mask(self, number: int) -> NDArray[np.uint8]:
        objects, index = self.objects, self.objects.starts[self.row] + number
        shape = objects.shapes[slice(*objects.shape_spans[index])].tobytes()
        try:
            return rasterised(shape, self.size, objects.are_shares)
        except ValueError as error:
            raise BadFileError(objects.where(self.row, index), str(error)) from error
