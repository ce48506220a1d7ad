"""Probing a split's videos in parallel, and keeping the results for later runs.

A cache entry serves all splits below one folder. It has, per video, a `name` that stands for its path, the file's
`stamp`, and its packed timeline in `data` and `offsets`.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.log import log
from lightning_fastload.runtime.executors.once import produce_all
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.sources.files import CONCURRENT_READS, Files, Selection
from lightning_fastload.sources.storage import UNKNOWN, shared_folder, stamp_of
from lightning_fastload.video.decoding.timeline import Timelines
from lightning_fastload.video.task import Probed

FORMAT_VERSION = 1
"""Goes up whenever a packed timeline, or the way it is found, changes."""

_MOST_VIDEOS_PER_JOB = 16
_REPORT_EVERY_S = 20

_Records = dict[int, tuple[int, bytes]]
"""Stamp and packed timeline, by name."""


def probe_split(files: Files, settings: Settings) -> Probed:
    """Probes only what is new or has changed. A failure is not cached, because its cause may pass."""
    paths = [files.path(video) for video in range(len(files))]
    pins = _of_each(files, files.pin)
    stamps = pins if files.is_remote else _of_each(files, files.stamp)
    identities = list(zip(map(stamp_of, paths), stamps, strict=True))
    unreadable: dict[int, str] = {}

    def outdated(records: _Records) -> list[int]:
        return [video for video, (name, stamp) in enumerate(identities) if records.get(name, (None,))[0] != stamp]

    def build(earlier: Entry | None) -> Entry:
        records = {} if earlier is None else _unpack(earlier)
        for video, result in _probe(files, np.array(outdated(records), np.int64), settings).items():
            name, stamp = identities[video]
            if isinstance(result, BadFileError):
                unreadable[video] = result.reason
                records.pop(name, None)
            else:
                records[name] = stamp, result
        return _pack(records)

    cache = IndexCache("video", FORMAT_VERSION, shared_folder(paths))
    records = _unpack(cache.get(lambda entry: not outdated(_unpack(entry)), build))
    timelines = Timelines.of([records.get(name, (UNKNOWN, b""))[1] for name, _ in identities])
    return Probed(timelines, timelines.readable(), unreadable, np.array(pins, np.int64))


def _of_each(files: Files, ask: Callable[[int], int]) -> list[int]:
    def stamp(video: int) -> int:
        try:
            return ask(video)
        except BadFileError:
            return UNKNOWN

    if not files.is_remote:
        return [stamp(video) for video in range(len(files))]
    with ThreadPoolExecutor(CONCURRENT_READS) as pool:
        return list(pool.map(stamp, range(len(files))))


def _probe(files: Files, videos: NDArray[np.int64], settings: Settings) -> dict[int, bytes | BadFileError]:
    from lightning_fastload.video.decoding.probe import Prober  # It imports PyAV.

    results: list[bytes | BadFileError] = []
    with ExitStack() as stack:
        if settings.local_ranks > 1 and len(videos) > _MOST_VIDEOS_PER_JOB * settings.workers:
            # The node's other ranks are waiting for this one, so their cores are free.
            settings = stack.enter_context(closing(Settings.for_host(settings.workers * settings.local_ranks)))
        per_job = min(_MOST_VIDEOS_PER_JOB, 1 + len(videos) // (4 * max(1, settings.workers)))
        reported = monotonic()
        parts = produce_all(Prober(Selection(files, videos)), len(videos), per_job, settings)
        for _, part, _ in stack.enter_context(closing(parts)):
            results += part
            if monotonic() - reported > _REPORT_EVERY_S:
                log.info("Probed %s of %s videos. The result is cached.", f"{len(results):,}", f"{len(videos):,}")
                reported = monotonic()
    return dict(zip(videos.tolist(), results, strict=True))


def _pack(records: _Records) -> Entry:
    timelines = Timelines.of([record for _, record in records.values()])
    stamps = np.array([stamp for stamp, _ in records.values()], np.int64)
    return Entry({}, {"names": np.array(list(records), np.int64), "stamps": stamps} | timelines._asdict())


def _unpack(entry: Entry) -> _Records:
    timelines = Timelines(entry.arrays["data"], entry.arrays["offsets"])
    pairs = zip(entry.arrays["names"].tolist(), entry.arrays["stamps"].tolist(), strict=True)
    return {name: (stamp, timelines.record(row)) for row, (name, stamp) in enumerate(pairs)}
