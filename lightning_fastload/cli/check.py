"""`fastload check`: decode a whole dataset, and report its classes, sizes and bad files."""

import argparse
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from tqdm import tqdm

from lightning_fastload.core.plan import Plan
from lightning_fastload.image.encoded import SUFFIXES
from lightning_fastload.image.scan import Findings, ImageScanner
from lightning_fastload.runtime import limits
from lightning_fastload.runtime.prefetch import Prefetcher
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.sources.catalog import UNLABELLED, Catalog
from lightning_fastload.sources.open import open_catalog

_FILES_PER_JOB = 32


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog=f"fastload {command}", description=__doc__, epilog="Exits with 1 if a file is bad.")
    parser.add_argument("path", metavar="PATH", help="a folder, a manifest or tar shards, local or by URL")
    parser.add_argument("-j", "--workers", type=int, default=limits.usable_cores(), help="default: one per core")
    flags = parser.parse_args(arguments)
    catalog = open_catalog(flags.path, suffixes=SUFFIXES)
    findings = list(_scan(catalog, flags.workers))
    sizes, bad = np.concatenate([each.sizes for each in findings]), [error for each in findings for error in each.bad]
    print(_counts(catalog))
    if len(sizes):
        print(f"\n{_table([['pixels', 'least', 'median', 'most'], *_size_rows(sizes)])}")
    print(f"\n{len(bad):,} of {len(sizes) + len(bad):,} files are bad{':' if bad else '.'}")
    for error in bad:
        print(_printable(f"  {error.path}: {error.reason}"))
    return 1 if bad else 0


def _scan(catalog: Catalog, workers: int) -> Iterator[Findings]:
    total = sum(map(len, catalog.splits.values()))
    with closing(Settings.for_host(workers)) as settings, tqdm(total=total, unit="file", leave=False) as progress:
        for split in catalog.splits.values():
            batches = Plan(len(split), _FILES_PER_JOB).batches(0)
            for planned, findings, _ in Prefetcher(ImageScanner(split.files), settings).run(batches):
                progress.update(len(planned))
                yield findings


def _counts(catalog: Catalog) -> str:
    columns = []
    for split in catalog.splits.values():
        targets = split.targets
        if targets.ndim == 1:
            counts = np.bincount(targets - UNLABELLED, minlength=len(catalog.classes) + 1)
            columns.append([*counts[1:], counts[0], len(split)])
        else:
            present = targets > 0 if catalog.target_kind == "multilabel" else np.isfinite(targets)
            columns.append([*present.sum(axis=0), (~present.any(axis=1)).sum(), len(split)])
    rows = zip([*catalog.classes, "(unlabelled)", "(all)"], zip(*columns, strict=True), strict=True)
    shown = ([name, *(f"{n:,}" for n in counts)] for name, counts in rows if any(counts) or name != "(unlabelled)")
    return _table([["class", *catalog.splits], *shown])


def _size_rows(sizes: np.ndarray) -> Iterator[list[str]]:
    for name, values in (("width", sizes[:, 0]), ("height", sizes[:, 1]), ("short side", sizes.min(axis=1))):
        yield [name, *(f"{value:,.0f}" for value in np.percentile(values, [0, 50, 100]))]


def _table(rows: list[list[str]]) -> str:
    width = max(len(row[0]) for row in rows)
    return "\n".join(_printable(f"{title:{width}}" + "".join(f"{cell:>11}" for cell in cells)) for title, *cells in rows)


def _printable(line: str) -> str:
    """File names may hold control characters, or bytes that are no text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
