"""Batches of images with their masks, or with their objects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.dense.targets.collectors import COLUMNS
from lightning_fastload.runtime.batch import Batch
from lightning_fastload.vision.backends.base import Payload
from lightning_fastload.vision.steps.legs import bounds_after

BatchT = TypeVar("BatchT", bound="_DenseBatch")


@dataclass(eq=False)
class _DenseBatch(Batch):
    paths: list[str] = field(default_factory=list, init=False)
    fields: dict[str, list[Any]] = field(default_factory=dict, init=False)
    original_sizes: list[tuple[int, int]] = field(default_factory=list, init=False)
    """Each picture's height and width before the recipe."""
    to_original: Any = field(default=None, init=False)
    """An (N, 3, 3) array, from a point (x, y, 1) of a sample to the original picture. NaN after a step of your own."""


@dataclass(eq=False)
class SegmentationBatch(_DenseBatch):
    """Unpacks as `images, masks`. Samples of different sizes are padded on the right and below."""

    unpacks_as: ClassVar[tuple[str, ...]] = ("images", "masks")
    per_view: ClassVar[tuple[str, ...]] = ("images", "masks", "to_original")

    images: Any
    """(N, 3, H, W)."""
    masks: Any
    """int64 (N, H, W)."""
    ids: Tensor
    """int64 (N,) positions in the split's index."""


@dataclass(eq=False)
class DetectionBatch(_DenseBatch):
    """Unpacks as `images, targets`, as torchvision's detectors take them."""

    unpacks_as: ClassVar[tuple[str, ...]] = ("images", "targets")
    per_view: ClassVar[tuple[str, ...]] = ("images", "targets", "to_original")

    images: Any
    """A list of (3, H, W)."""
    targets: Any
    """A dict per image: `boxes` (xyxy pixels), `labels` (from 1), `image_id`, `area`, `iscrowd` and `masks`."""
    ids: Tensor
    """int64 (N,) positions in the split's index."""

    def boxes_in_original(self, boxes: Sequence[Tensor], view: int = 0) -> list[Tensor]:
        """Each image's xyxy boxes, such as a model's, in the pixels of its original picture and clipped to that."""
        matrices = self.to_original[view] if isinstance(self.to_original, list) else self.to_original
        if np.isnan(matrices).any():
            raise ConfigError("The recipe has a step of your own, so it is not known where its pixels came from.")
        mapped = []
        for own, matrix, (height, width) in zip(boxes, matrices, self.original_sizes, strict=True):
            bounds = bounds_after(matrix, own.detach().cpu().double().numpy()).clip(0, (width, height) * 2)
            mapped.append(torch.from_numpy(bounds).to(own.device, torch.float32))
        return mapped


def segmentation_batch(finished: Payload, lists_views: bool, ignore_index: int) -> SegmentationBatch:
    images = [_padded([each[0] for each in view], 0) if isinstance(view, list) else view for view in finished.views]
    masks = [
        _padded([each.long() for each in view], ignore_index) if isinstance(view, list) else view.long()
        for view in finished.targets
    ]
    return _batch(SegmentationBatch, images, masks, finished, lists_views)


def detection_batch(finished: Payload, lists_views: bool) -> DetectionBatch:
    images = [[each[0] for each in view] if isinstance(view, list) else list(view) for view in finished.views]
    return _batch(DetectionBatch, images, list(map(_by_image, finished.targets)), finished, lists_views)


def _batch(kind: type[BatchT], images: list[Any], targets: list[Any], finished: Payload, lists_views: bool) -> BatchT:
    views, notes = slice(None) if lists_views else 0, finished.info.notes
    batch = kind(images[views], targets[views], finished.ids)  # type: ignore[call-arg]
    batch.original_sizes, batch.to_original = notes["original_sizes"], notes["to_original"][views]
    return batch


def _by_image(joined: dict[str, Any]) -> list[dict[str, Tensor]]:
    columns = {name: joined[name].split(joined["counts"]) for name in COLUMNS}
    columns |= {"image_id": joined["image_id"].unbind()} | ({"masks": joined["masks"]} if "masks" in joined else {})
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _padded(samples: list[Tensor], fill: int) -> Tensor:
    if len({sample.shape for sample in samples}) == 1:
        return torch.stack(samples) if len(samples) > 1 else samples[0][None]
    batch = samples[0].new_full((len(samples), *np.max([sample.shape for sample in samples], axis=0)), fill)
    for target, sample in zip(batch, samples, strict=True):
        target[..., : sample.shape[-2], : sample.shape[-1]] = sample
    return batch
