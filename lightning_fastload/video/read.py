"""The read stage of every video backend: choose frames and geometries, and open the files."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import BadFileError
from lightning_fastload.core.keys import Keys
from lightning_fastload.sources.storage.base import ChangedError
from lightning_fastload.video.decoding.stills import Stills, as_fault_of
from lightning_fastload.video.decoding.timeline import FOLDER, Timeline, Traits
from lightning_fastload.video.decoding.track import Track, open_track
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.rows import Rows
from lightning_fastload.vision.steps.sequence import Cue


class Film(NamedTuple):
    track: Track
    timeline: Timeline

    @property
    def traits(self) -> Traits:
        return self.timeline.traits


class Excerpt(NamedTuple):
    """The clips of one video that fill consecutive rows of a batch."""

    footage: Film | Stills
    frames: NDArray[np.int64]
    """One row of frame numbers per clip."""
    rows: list[tuple[int, int]]
    """The clip and the crop that each shows."""
    cues: list[Cue]
    geometries: list[Geometry]
    """Like the cues, one for each of the task's `framings`. They are those of the stored frames."""


Render = Callable[[int, Excerpt], None]
"""Fills the batch from a row on. Raises `BadFileError` or FFmpeg's errors if the video cannot be decoded."""


def read_clips(task: VideoTask, rows: Rows, render: Render, rejected: Mapping[int, str] | None = None) -> None:
    """Call `render` for each video of a batch in turn.

    `rejected` has the reason for each video that is known to be bad, beyond those that failed their probe.
    """
    planned, job, info = rows.planned, rows.job, rows.info
    frame_indices = info.columns["frame_indices"] = []
    clips, crops = np.divmod(planned.ids, task.crops)

    def load(positions: list[int], video: int) -> str:
        job.working_on(video if task.training else int(planned.ids[positions[0]]))
        path, key = task.split.files.path(video), planned.keys[positions[:1]]
        try:
            if reason := task.probed.unreadable.get(video) or (rejected or {}).get(video):
                raise BadFileError(path, reason)
            distinct, clip_of = np.unique(clips[positions], return_inverse=True)
            frames = _frames(task, video, distinct, key)
            shown = list(zip(clip_of.tolist(), crops[positions].tolist(), strict=True))
            with _opened(task, video, frames) as footage:
                job.lap("read")
                render(len(info), Excerpt(footage, frames, shown, *_draw(task, path, footage.traits, key)))
        except BadFileError as error:
            raise task.probed.error(video, path, as_fault_of(path, error).reason) from error.__cause__
        frame_indices.extend(frames[clip_of].tolist())
        return path

    videos = task.videos_of(planned.ids).tolist()
    # Clips with draws of their own cannot share a decode.
    varies = any(part.varies for steps in task.views for part in steps.parts)
    together = None if task.training else clips.item if varies else videos.__getitem__
    for _, group in groupby(range(len(videos)), together):
        positions = list(group)
        video = videos[positions[0]]
        if not task.training:
            info.skipped += _unreadable_beside(task, video)
        rows.fill(positions[0], video, partial(load, positions), len(positions))
    rows.close()


def _frames(task: VideoTask, video: int, clips: NDArray[np.int64], key: Keys) -> NDArray[np.int64]:
    first, length, clock = task.probed.stretch(video)
    if task.training:
        return first + task.clips.random(length, key, clock)
    return first + task.clips.spaced(length, clips % task.clips.eval_clips, clock)


@contextmanager
def _opened(task: VideoTask, video: int, frames: NDArray[np.int64]) -> Iterator[Film | Stills]:
    files, probed, record = task.split.files, task.probed, task.probed.record(video)
    if Traits.unpack(record).container == FOLDER:
        yield Stills(files, video, record, np.unique(frames).tolist(), probed.at, task.exif)
        return
    timeline = Timeline.unpack(record)
    try:
        # A stream has fetched the whole video already.
        with open_track(files, video, timeline.traits, whole=task.split.stream is not None) as track:
            yield Film(track, timeline)
    finally:
        # With the timeline of another file, a video would give wrong frames or pass for corrupt.
        if files.has_changed(video, int(probed.pins[probed.file_of[video]])):
            raise ChangedError(files.path(video))


def _draw(task: VideoTask, path: str, traits: Traits, key: Keys) -> tuple[list[Cue], list[Geometry]]:
    traits, cues = traits if task.exif else traits._replace(orientation=1), []
    for steps in task.framings:
        (cue,) = steps.cues(key, [traits.size])
        if isinstance(cue, str):
            raise BadFileError(path, cue)
        cues.append(cue)
    return cues, [cue.geometry.as_stored(traits.orientation, traits.stored_size) for cue in cues]


def _unreadable_beside(task: VideoTask, video: int) -> list[BadFileError]:
    """Evaluation plans no clips for videos that failed their probe. Each counts as skipped beside a good one."""
    probed, files = task.probed, task.split.files
    row = int(probed.readable.searchsorted(video))
    first = int(probed.readable[row - 1]) + 1 if row else 0
    others = range(first, video if row + 1 < len(probed.readable) else len(files))
    return [probed.error(other, files.path(other), probed.unreadable[other]) for other in others if other != video]
