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
from lightning_fastload.video.decoding.timeline import Timeline
from lightning_fastload.video.decoding.track import Track, open_track
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.geometry import Geometry
from lightning_fastload.vision.rows import Rows
from lightning_fastload.vision.steps.sequence import Cue


class Excerpt(NamedTuple):
    """The clips of one video that fill consecutive rows of a batch."""

    track: Track
    timeline: Timeline
    frames: NDArray[np.int64]
    """One row of frame numbers per clip."""
    cues: list[Cue]
    geometries: list[Geometry]
    """Per view, of the stored frames."""


Render = Callable[[int, Excerpt], None]
"""Fills the batch from a row on. Raises `BadFileError` or FFmpeg's errors if the video cannot be decoded."""


def read_clips(task: VideoTask, rows: Rows, render: Render, rejected: Mapping[int, str] | None = None) -> None:
    """Call `render` for each video of a batch in turn.

    `rejected` has the reason for each video that is known to be bad, beyond those that failed their probe.
    """
    planned, job, info = rows.planned, rows.job, rows.info
    frame_indices = info.columns["frame_indices"] = []

    def load(positions: list[int], video: int) -> str:
        job.working_on(video if task.training else int(planned.ids[positions[0]]))
        path = task.split.files.path(video)
        if reason := task.probed.unreadable.get(video) or (rejected or {}).get(video):
            raise BadFileError(path, reason)
        timeline = Timeline.unpack(task.probed.timelines.record(video))
        frames, cues, geometries = _draw(task, path, timeline, planned.ids[positions], planned.keys[positions])
        with _as_probed(task, video), open_track(task.split.files, video, timeline.traits) as track:
            job.lap("read")
            render(len(info), Excerpt(track, timeline, frames, cues, geometries))
        frame_indices.extend(frames.tolist())
        return path

    videos = task.videos_of(planned.ids).tolist()
    # Clips with draws of their own cannot share a decode.
    apart = task.training or any(part.varies for steps in task.views for part in steps.parts)
    for _, group in groupby(range(len(videos)), None if apart else videos.__getitem__):
        positions = list(group)
        video = videos[positions[0]]
        if not task.training:
            info.skipped += _unreadable_beside(task, video)
        rows.fill(positions[0], video, partial(load, positions), len(positions))
    rows.close()


@contextmanager
def _as_probed(task: VideoTask, video: int) -> Iterator[None]:
    """With the timeline of another file, a video would give wrong frames or pass for corrupt."""
    try:
        yield
    finally:
        if task.split.files.has_changed(video, int(task.probed.pins[video])):
            raise ChangedError(task.split.files.path(video))


def _draw(
    task: VideoTask, path: str, timeline: Timeline, samples: NDArray[np.int64], keys: Keys
) -> tuple[NDArray[np.int64], list[Cue], list[Geometry]]:
    traits = timeline.traits if task.exif else timeline.traits._replace(orientation=1)
    if task.training:
        frames = task.clips.random(traits.frames, keys)
    else:
        frames = task.clips.spaced(traits.frames, samples % task.clips.eval_clips)
    cues = []
    for steps in task.views:
        (cue,) = steps.cues(keys[:1], [traits.size])
        if isinstance(cue, str):
            raise BadFileError(path, cue)
        cues.append(cue)
    return frames, cues, [cue.geometry.as_stored(traits.orientation, traits.stored_size) for cue in cues]


def _unreadable_beside(task: VideoTask, video: int) -> list[BadFileError]:
    """Evaluation plans no clips for videos that failed their probe. Each counts as skipped beside a good one."""
    probed, files = task.probed, task.split.files
    row = int(probed.readable.searchsorted(video))
    first = int(probed.readable[row - 1]) + 1 if row else 0
    others = range(first, video if row + 1 < len(probed.readable) else len(files))
    return [BadFileError(files.path(other), probed.unreadable[other]) for other in others if other != video]
