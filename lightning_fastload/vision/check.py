"""Decoding all images or videos of a source, to report its classes, sizes and bad files."""

from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from tqdm import tqdm

from lightning_fastload.core.kind import CheckResult, TextTable
from lightning_fastload.runtime.executors.once import produce_all
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.sources.catalog import UNLABELLED, Catalog
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.open import open_catalog


def scan_source(
    source: str, suffixes: Collection[str], scanner: Callable[[Files], Producer], workers: int, *, files_per_job: int
) -> tuple[CheckResult, list[Any]]:
    """The result, and the findings of each job, which have the `sizes` of its good files and its `bad` ones."""
    catalog = open_catalog(source, suffixes=suffixes)
    scanners = {name: (scanner(split.files), len(split)) for name, split in catalog.splits.items()}
    findings = [each for found in scan_splits(scanners, workers, files_per_job).values() for each in found]
    total = sum(map(len, catalog.splits.values()))
    sizes = np.concatenate([each.sizes for each in findings])
    tables = [_class_table(catalog), size_table(sizes)] if len(sizes) else [_class_table(catalog)]
    return CheckResult(tables, total, [error for each in findings for error in each.bad]), findings


def scan_splits(scanners: Mapping[str, tuple[Producer, int]], workers: int, files_per_job: int) -> dict[str, list[Any]]:
    """From each split's scanner and number of files to what its jobs found."""
    findings: dict[str, list[Any]] = {split: [] for split in scanners}
    total = sum(count for _, count in scanners.values())
    with closing(Settings.for_host(workers)) as settings, tqdm(total=total, unit="file", leave=False) as progress:
        for split, (scanner, count) in scanners.items():
            for planned, found, _ in produce_all(scanner, count, files_per_job, settings):
                progress.update(len(planned))
                findings[split].append(found)
    return findings


def _class_table(catalog: Catalog) -> TextTable:
    columns = []
    for split in catalog.splits.values():
        targets = split.targets
        if targets.ndim == 1:
            unlabelled, *per_class = np.bincount(targets - UNLABELLED, minlength=len(catalog.classes) + 1)
        else:
            present = targets > 0 if catalog.target_kind == "multilabel" else np.isfinite(targets)
            unlabelled, per_class = (~present.any(axis=1)).sum(), present.sum(axis=0)
        columns.append([*per_class, unlabelled, len(split)])
    rows = zip([*catalog.classes, "(unlabelled)", "(all)"], zip(*columns, strict=True), strict=True)
    shown = ([name, *(f"{n:,}" for n in counts)] for name, counts in rows if any(counts) or name != "(unlabelled)")
    return [["class", *catalog.splits], *shown]


def size_table(sizes: np.ndarray) -> TextTable:
    width, height, *frames = sizes.T
    columns = {"width": width, "height": height, "short side": np.minimum(width, height)}
    if frames:
        columns["frames"] = frames[0]
    rows = ([name, *(f"{n:,.0f}" for n in np.percentile(values, [0, 50, 100]))] for name, values in columns.items())
    return [["size", "least", "median", "most"], *rows]
