"""What every kind of annotation offers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.sources.catalog import Split
from lightning_fastload.vision.geometry import Size
from lightning_fastload.vision.steps.framing import Boxes

Faults = dict[int, list[BadFileError]]
"""What indexing has found wrong, by sample."""


@dataclass(eq=False)
class Annotation:
    """Of one picture. This one says nothing, as in prediction."""

    where: str
    """The file or the entry that says it."""
    size: Size
    """Of the picture that it refers to, of which a cache may hold a smaller copy."""
    image_id: int
    boxes: Boxes = field(default_factory=lambda: np.zeros((0, 4)))
    labels: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    areas: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    crowds: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, bool))
    decoded_size: Size = (0, 0)
    """Of the picture as it is decoded, and so of what `boxes` lie in."""

    def class_mask(self, ignore_index: int) -> np.ndarray:
        """Raises `BadFileError`."""
        return np.full(self.size[::-1], ignore_index, np.int32)

    def object_mask(self, number: int) -> NDArray[np.uint8]:
        """Raises `BadFileError`."""
        raise IndexError(number)


@dataclass(frozen=True, eq=False)
class Annotations:
    """Of all pictures of a source's split, by row. These say nothing."""

    image_ids: NDArray[np.int64]

    def read_many(self, rows: Sequence[int]) -> Iterator[bytes | BadFileError]:
        """What the index does not hold."""
        return repeat(b"", len(rows))

    def freeze(self, at: float | None) -> None:
        """As `Files.freeze`, for what the index does not hold."""

    def declared_size(self, row: int) -> Size | None:
        return None

    def annotation(self, row: int, data: bytes, size: Size) -> Annotation:
        """`size` counts where none is declared. Raises `BadFileError`."""
        return Annotation("", size, int(self.image_ids[row]))


@dataclass(frozen=True, eq=False, kw_only=True)
class AnnotatedSplit(Split):
    """Its `targets` are each picture's rarest class of objects, and 0 where it has none."""

    annotations: Annotations
    rows: NDArray[np.int64]
    """Where each sample is among `annotations`, which `val_split` does not divide."""
    faults: Mapping[int, list[BadFileError]]

    def freeze(self, at: float | None) -> None:
        super().freeze(at)
        self.annotations.freeze(at)
