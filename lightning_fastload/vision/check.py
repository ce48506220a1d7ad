"""Decoding all images or videos of a source, to report its classes, sizes and bad files."""

from collections.abc import Callable, Collection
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
    catalog, findings = open_catalog(source, suffixes=suffixes), []
    total = sum(map(len, catalog.splits.values()))
    with closing(Settings.for_host(workers)) as settings, tqdm(total=total, unit="file", leave=False) as progress:
        for split in catalog.splits.values():
            for planned, found, _ in produce_all(scanner(split.files), len(split), files_per_job, settings):
                progress.update(len(planned))
                findings.append(found)
    sizes = np.concatenate([each.sizes for each in findings])
    tables = [_class_table(catalog), size_table(sizes)] if len(sizes) else [_class_table(catalog)]
    return CheckResult(tables, total, [error for each in findings for error in each.bad]), findings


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
