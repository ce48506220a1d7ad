"""A batch of images."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from lightning_fastload.runtime.batch import Batch


@dataclass(eq=False)
class ImageBatch(Batch):
    """Unpacks and indexes as `images, targets`."""

    unpacks_as: ClassVar[tuple[str, ...]] = ("images", "targets")
    per_view: ClassVar[tuple[str, ...]] = ("images",)
    """The members that are lists, with an entry for each view, if the recipe is a list."""

    images: Any
    """(N, 3, H, W), or a list with one such tensor per view; with `transform=`, its results collated."""
    targets: Tensor
    """int64 (N,) for classes, -1 when unlabelled; float32 (N, K) for several labels, regression and mixed batches."""
    ids: Tensor
    """int64 (N,) positions in the split's index."""
    paths: list[str] = field(default_factory=list, init=False)
    fields: dict[str, list[Any]] = field(default_factory=dict, init=False)
    """For each name in the DataModule's `fields`, one value per row."""
