"""Which files count as videos."""

import warnings
from collections.abc import Collection
from typing import Any

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.image.decoding.encoded import SUFFIXES as IMAGE_SUFFIXES
from lightning_fastload.sources.open import open_catalog
from lightning_fastload.sources.videos import VIDEO_SUFFIXES


def holds_videos(source: Any) -> bool:
    """Whether a folder, manifest or tar shards hold videos rather than images. False if they cannot be indexed.

    Where there are both, the more numerous count; a tie goes to the videos, which may each have a thumbnail.
    """
    videos = _count(source, VIDEO_SUFFIXES)
    return videos > 0 and videos >= _count(source, IMAGE_SUFFIXES)


def _count(source: Any, suffixes: Collection[str]) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Whoever goes on to use the source gets them.
        try:
            splits = open_catalog(source, suffixes=suffixes).splits.values()
        except FastloadError:
            return 0
    # A manifest gives its rows whatever their suffixes.
    endings = tuple(suffixes)
    return sum(len(split) for split in splits if len(split) and split.files.path(0).lower().endswith(endings))
