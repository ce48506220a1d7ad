"""Lets torchmetrics' mAP gather ranks that have evaluated different numbers of images."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed
from torchmetrics import Metric
from torchmetrics.detection.mean_ap import MeanAveragePrecision


@contextmanager
def evened_out() -> Iterator[None]:
    """It gathers image by image, and would wait for ever for a rank that has one fewer."""
    is_outermost = "sync" not in vars(MeanAveragePrecision)
    if is_outermost:
        MeanAveragePrecision.sync = _sync  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        if is_outermost:
            del MeanAveragePrecision.sync


def _sync(
    metric: MeanAveragePrecision,
    dist_sync_fn: Any = None,
    process_group: Any = None,
    should_sync: bool = True,
    **rest: Any,
) -> None:
    if should_sync and distributed.is_initialized():
        group = process_group or metric.process_group
        images = len(metric.detection_labels)
        dtypes = [each[-1].dtype for each in (metric.detection_box, metric.detection_scores) if each]
        ranks: list[Any] = [None] * distributed.get_world_size(group)
        distributed.all_gather_object(ranks, (images, dtypes), group)
        most, dtypes = max(ranks, key=lambda rank: rank[0])
        for _ in range(most - images):
            _add_blank_image(metric, dtypes[0], dtypes[-1])
    Metric.sync(metric, dist_sync_fn, process_group, should_sync, **rest)


def _add_blank_image(metric: MeanAveragePrecision, of_boxes: torch.dtype, of_scores: torch.dtype) -> None:
    """With neither objects nor detections, it changes no figure."""

    def nothing(dtype: torch.dtype, *shape: int) -> torch.Tensor:
        return torch.zeros(0, *shape, dtype=dtype, device=metric.device)

    both = {"labels": nothing(torch.int64), "masks": nothing(torch.bool, 1, 1)}
    metric.update(
        [both | {"boxes": nothing(of_boxes, 4), "scores": nothing(of_scores)}],
        [both | {"boxes": nothing(torch.float32, 4), "area": nothing(torch.float32)}],
    )
