"""A batch of video clips."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from lightning_fastload.runtime.batch import Batch


@dataclass(eq=False)
class VideoBatch(Batch):
    """Unpacks and indexes as `clips, targets`."""

    unpacks_as: ClassVar[tuple[str, ...]] = ("clips", "targets")

    clips: Any
    """(N, 3, T, H, W), or a list with one such tensor per view."""
    targets: Tensor
    """int64 (N,) for classes, -1 when unlabelled; float32 (N, K) for several labels, regression and mixed batches."""
    ids: Tensor
    """int64 (N,) positions of the videos in the split's index. The clips of one video have the same id."""
    frame_indices: Tensor
    """int64 (N, T) numbers of the frames within their videos, in the order of display and counted from 0."""
    paths: list[str] = field(default_factory=list, init=False)
    fields: dict[str, list[Any]] = field(default_factory=dict, init=False)
    """For each name in the DataModule's `fields`, one value per row."""
