"""Decoding every frame of every video of a split, to find their sizes and the bad files."""

from time import time
from typing import NamedTuple

import numpy as np

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.runtime.job import Job
from lightning_fastload.sources.files import Files
from lightning_fastload.video.decoding.frames import decode_frames
from lightning_fastload.video.decoding.probe import probe
from lightning_fastload.video.decoding.stills import Stills, as_fault_of, is_folder, listing_stamp, probe_folder
from lightning_fastload.video.decoding.timeline import Traits
from lightning_fastload.video.decoding.track import open_track

_FRAMES_AT_ONCE = 64


class VideoFindings(NamedTuple):
    sizes: np.ndarray
    """The width, height and number of frames of each good file."""
    bad: list[BadFileError]
    codecs: list[str]


class VideoScanner:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._known: dict[tuple[str, int], Traits] = {}
        """A table may list a long video many times."""

    def describe(self, sample_id: int) -> str:
        return self._files.path(sample_id)

    def produce(self, planned: PlannedBatch, job: Job) -> VideoFindings:
        good, bad = [], []
        for video in planned.ids.tolist():
            try:
                stamp = listing_stamp(self._files, video) or self._files.stamp(video)
                if (identity := (self._files.path(video), stamp)) not in self._known:
                    self._known[identity] = self._decode(video, job)
                good.append(self._known[identity])
            except BadFileError as error:
                bad.append(as_fault_of(self._files.path(video), error))
        sizes = np.array([(*traits.size, traits.frames) for traits in good], np.int64).reshape(-1, 3)
        return VideoFindings(sizes, bad, [traits.codec for traits in good])

    def _decode(self, video: int, job: Job) -> Traits:
        job.working_on(video)
        if is_folder(self._files, video):
            return self._decode_folder(video, job)
        with open_track(self._files, video) as track:
            timeline, _ = probe(track, job)
            track.reopen(timeline.traits)
            for _ in decode_frames(track, timeline, range(timeline.traits.frames)):
                job.working_on(video)
        return timeline.traits

    def _decode_folder(self, video: int, job: Job) -> Traits:
        record = probe_folder(self._files, video)
        traits = Traits.unpack(record)
        for start in range(0, traits.frames, _FRAMES_AT_ONCE):
            # With the first frame, whose size all must have.
            frames = sorted({0, *range(start, min(start + _FRAMES_AT_ONCE, traits.frames))})
            for image in Stills(self._files, video, record, frames, time(), exif=True).images.values():
                job.working_on(video)
                image.stored_pixels()
        return traits
