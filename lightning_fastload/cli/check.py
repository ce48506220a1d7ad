"""`fastload check`: decode a whole dataset of images or videos, and report its classes, sizes and bad files."""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
from tqdm import tqdm

from lightning_fastload.image.decoding.encoded import SUFFIXES
from lightning_fastload.image.scan import ImageScanner
from lightning_fastload.runtime.executors.once import produce_all
from lightning_fastload.runtime.host import limits
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.sources.catalog import UNLABELLED, Catalog
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.open import open_catalog
from lightning_fastload.video.source import SUFFIXES as VIDEO_SUFFIXES
from lightning_fastload.video.source import holds_videos

_IMAGES_PER_JOB = 32
_VIDEOS_PER_JOB = 2


def main(command: str, arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog=f"fastload {command}", description=__doc__, epilog="Exits with 1 if a file is bad."
    )
    parser.add_argument("path", metavar="PATH", help="a folder, a manifest or tar shards, local or by URL")
    parser.add_argument("-j", "--workers", type=int, default=limits.usable_cores(), help="default: one per core")
    parser.add_argument("--kind", choices=["image", "video"], help="default: whichever the source has more of")
    flags = parser.parse_args(arguments)
    videos = flags.kind == "video" if flags.kind else holds_videos(flags.path)
    catalog = open_catalog(flags.path, suffixes=VIDEO_SUFFIXES if videos else SUFFIXES)
    if videos:
        from lightning_fastload.video.scan import VideoScanner  # It needs PyAV.

        findings = list(_scan(catalog, VideoScanner, _VIDEOS_PER_JOB, flags.workers))
    else:
        findings = list(_scan(catalog, ImageScanner, _IMAGES_PER_JOB, flags.workers))
    sizes, bad = np.concatenate([each.sizes for each in findings]), [error for each in findings for error in each.bad]
    print(_counts(catalog))
    if len(sizes):
        print(f"\n{_table([['size', 'least', 'median', 'most'], *_size_rows(sizes)])}")
    if videos and len(sizes):
        codecs = Counter(codec for each in findings for codec in each.codecs).most_common()
        print("\n" + _table([["codec", "files"], *([codec, f"{count:,}"] for codec, count in codecs)]))
    print(f"\n{len(bad):,} of {len(sizes) + len(bad):,} files are bad{':' if bad else '.'}")
    for error in bad:
        print(_printable(f"  {error.path}: {error.reason}"))
    return 1 if bad else 0


def _scan(catalog: Catalog, scanner: Callable[[Files], Producer], per_job: int, workers: int) -> Iterator[Any]:
    total = sum(map(len, catalog.splits.values()))
    with closing(Settings.for_host(workers)) as settings, tqdm(total=total, unit="file", leave=False) as progress:
        for split in catalog.splits.values():
            for planned, findings, _ in produce_all(scanner(split.files), len(split), per_job, settings):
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
    columns = sizes[:, 0], sizes[:, 1], sizes[:, :2].min(axis=1), *sizes[:, 2:].T
    for name, values in zip(("width", "height", "short side", "frames"), columns, strict=False):
        yield [name, *(f"{value:,.0f}" for value in np.percentile(values, [0, 50, 100]))]


def _table(rows: list[list[str]]) -> str:
    width = max(len(row[0]) for row in rows)
    return "\n".join(
        _printable(f"{title:{width}}" + "".join(f"{cell:>11}" for cell in cells)) for title, *cells in rows
    )


def _printable(line: str) -> str:
    """File names may hold control characters, or bytes that are no text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)
