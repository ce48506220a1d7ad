"""Segmentation and detection, as the registry and the commands know them."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.core.kind import CheckResult, Kind
from lightning_fastload.image.kind import KIND as IMAGES


def _recognise(of_masks: bool, path: str) -> dict[str, Any] | None:
    from lightning_fastload.dense.sources.layouts import holds

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Whoever goes on to use the source gets them.
        try:
            return {} if holds(path, of_masks) else None
        except FastloadError:
            return None


def _check(name: str, source: str, workers: int, options: Mapping[str, Any] | None = None) -> CheckResult:
    from lightning_fastload.dense import datamodule
    from lightning_fastload.dense.check import check

    return check(getattr(datamodule, name)(source, **{"on_error": "skip", **(options or {})}), workers)


def _kind(name: str, of_masks: bool) -> Kind:
    return Kind(f"lightning_fastload.{name}", IMAGES.backends, partial(_recognise, of_masks), partial(_check, name))


SEGMENTATION = _kind("SegmentationDataModule", of_masks=True)
DETECTION = _kind("DetectionDataModule", of_masks=False)
