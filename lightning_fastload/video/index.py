"""Probing a split's videos in parallel, and keeping the results for later runs.

A cache entry serves all splits below one folder. It has, per file, a `name` that stands for its path, its `stamp`, its
packed timeline in `data` and `offsets`, and its packed clock in `clock data` and `clock offsets`. Version 1 has no
clocks, and serves until times are needed.
"""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import groupby
from time import monotonic, time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import BadFileError, ConfigError, FastloadWarning
from lightning_fastload.core.log import log
from lightning_fastload.runtime.executors.once import produce_all
from lightning_fastload.runtime.settings import Settings
from lightning_fastload.sources.files import CONCURRENT_READS, Files, Selection
from lightning_fastload.sources.storage import UNKNOWN, shared_folder, stamp_of
from lightning_fastload.sources.videos import ListedVideos, innermost
from lightning_fastload.video.decoding.clock import Clock
from lightning_fastload.video.decoding.stills import listing_stamp, storage_of
from lightning_fastload.video.decoding.timeline import FOLDER, Timelines, Traits
from lightning_fastload.video.task import Probed

FORMAT_VERSION = 2
"""Goes up whenever a packed timeline or clock, or the way it is found, changes."""

_MOST_VIDEOS_PER_JOB = 16
_REPORT_EVERY_S = 20
# Annotations round their times, and count to the end of the sound.
_HARMLESS_OVERRUN_S = 1


class _Record(NamedTuple):
    stamp: int
    timeline: bytes = b""
    clock: bytes = b""


def probe_split(videos: Files, settings: Settings, timed: bool = False) -> Probed:
    """Probes each file once, and only if it is new or has changed. A failure is not cached, as its cause may pass.

    Args:
        timed: Whether clips need the frames' times. Segments always do.
    """
    started, listed = time(), ListedVideos.within(videos)
    timed = timed or (listed is not None and listed.times is not None)
    files, names, file_of = _distinct(videos)
    pins = _of_each(files, files.pin)
    stamps = pins if files.is_remote else _of_each(files, files.stamp)
    records, reasons = _records(files, names, stamps, timed, settings)
    timelines = Timelines.of([record.timeline for record in records])
    clocks = Timelines.of([record.clock for record in records]) if timed else None
    unreadable = {video: reasons[file] for video, file in enumerate(file_of.tolist()) if file in reasons}
    if folders := [file for file, record in enumerate(records) if timed and _is_folder(record)]:
        raise ConfigError(
            f"{files.path(folders[0])} is a folder of frames, which have no times for fps, start_column or end_column. "
            'Use stride or sampling="segments".'
        )
    if listed is not None and listed.times is not None:
        unreadable = dict(sorted((_bad_segments(listed, listed.times, file_of, records) | unreadable).items()))
    readable = np.delete(np.arange(len(videos)), list(unreadable))
    return Probed(timelines, clocks, np.array(pins, np.int64), started, file_of, readable, unreadable, listed)


def _distinct(videos: Files) -> tuple[Files, list[int], NDArray[np.int64]]:
    """The files, what the cache calls them, and each video's place among them."""
    firsts: dict[int, int] = {}
    members: dict[str, int] = {}
    names = []
    for video in range(len(videos)):
        path, member = videos.path(video), innermost(videos, video)[1]
        # Members of a Parquet file may share a name.
        is_namesake = storage_of(videos, video) is None and members.setdefault(path, member) != member
        names.append(stamp_of(path, member) if is_namesake else stamp_of(path))
        firsts.setdefault(names[-1], video)
    rows = np.array(list(firsts.values()), np.int64)
    return Selection(videos, rows), list(firsts), rows.searchsorted([firsts[name] for name in names])


def _records(
    files: Files, names: list[int], stamps: list[int], timed: bool, settings: Settings
) -> tuple[list[_Record], dict[int, str]]:
    """Each file's, and why some have none."""
    folder, reasons = shared_folder([files.path(file) for file in range(len(files))]), {}

    def outdated(records: dict[int, _Record]) -> list[int]:
        def is_current(record: _Record | None, stamp: int) -> bool:
            if record is None or record.stamp != stamp:
                return False
            return not timed or bool(record.clock) or _is_folder(record)

        return [file for file, name in enumerate(names) if not is_current(records.get(name), stamps[file])]

    def build(earlier: Entry | None) -> Entry:
        earlier = earlier or IndexCache("video", 1, folder).load()
        records = {} if earlier is None else _unpack(earlier)
        for file, result in _probe(files, np.array(outdated(records), np.int64), settings).items():
            if isinstance(result, BadFileError):
                reasons[file] = result.reason
                records.pop(names[file], None)
            else:
                records[names[file]] = _Record(stamps[file], *result)
        return _pack(records)

    cache = IndexCache("video", FORMAT_VERSION, folder)
    records = _unpack(cache.get(lambda entry: not outdated(_unpack(entry)), build))
    return [records.get(name, _Record(UNKNOWN)) for name in names], reasons


def _is_folder(record: _Record) -> bool:
    return bool(record.timeline) and Traits.unpack(record.timeline).container == FOLDER


def _bad_segments(
    listed: ListedVideos, times: NDArray[np.float64], file_of: NDArray[np.int64], records: list[_Record]
) -> dict[int, str]:
    reasons, overruns = {}, []
    for file, videos in groupby(file_of.argsort(kind="stable").tolist(), file_of.item):
        if not records[file].clock:
            continue
        clock = Clock.unpack(records[file].clock)
        for video in videos:
            start, end = times[video].tolist()
            if reason := clock.fault_of(start, end):
                reasons[video] = reason
            elif clock.end + _HARMLESS_OVERRUN_S < end < np.inf:
                overruns.append((video, clock.end))
    if overruns:
        video, end = min(overruns)
        message = (
            f"{len(overruns):,} segment(s) reach past the end of their video, and stop there. The first is "
            f"{listed.name(video)}{listed.place(video)}, of a video of {end:.6g} s."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)
    return reasons


def _of_each(files: Files, ask: Callable[[int], int]) -> list[int]:
    def stamp(video: int) -> int:
        try:
            return listing_stamp(files, video) or ask(video)
        except BadFileError:
            return UNKNOWN

    if not files.is_remote:
        return [stamp(video) for video in range(len(files))]
    with ThreadPoolExecutor(CONCURRENT_READS) as pool:
        return list(pool.map(stamp, range(len(files))))


def _probe(
    files: Files, videos: NDArray[np.int64], settings: Settings
) -> dict[int, tuple[bytes, bytes] | BadFileError]:
    from lightning_fastload.video.decoding.probe import Prober  # It imports PyAV.

    results: list[tuple[bytes, bytes] | BadFileError] = []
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


def _pack(records: dict[int, _Record]) -> Entry:
    timelines = Timelines.of([record.timeline for record in records.values()])
    clocks = Timelines.of([record.clock for record in records.values()])
    stamps = np.array([record.stamp for record in records.values()], np.int64)
    arrays = {"names": np.array(list(records), np.int64), "stamps": stamps} | timelines._asdict()
    return Entry({}, arrays | {"clock data": clocks.data, "clock offsets": clocks.offsets})


def _unpack(entry: Entry) -> dict[int, _Record]:
    arrays = entry.arrays
    timelines = Timelines(arrays["data"], arrays["offsets"])
    clocks = Timelines(arrays["clock data"], arrays["clock offsets"]) if "clock data" in arrays else None
    pairs = zip(arrays["names"].tolist(), arrays["stamps"].tolist(), strict=True)
    return {
        name: _Record(stamp, timelines.record(row), b"" if clocks is None else clocks.record(row))
        for row, (name, stamp) in enumerate(pairs)
    }
