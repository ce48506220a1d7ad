"""The read stage of every video backend: choose frames and crops, open the files, and deal with bad ones."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.core.keys import Keys
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.image.read import Reading
from lightning_fastload.runtime.job import NO_SAMPLE, Job
from lightning_fastload.video.decoding.timeline import Timeline
from lightning_fastload.video.decoding.track import Track, open_track
from lightning_fastload.video.task import VideoTask
from lightning_fastload.vision.geometry import Crop, draw_crops

_MOST_SUBSTITUTES = 32


class ClipReading(Reading):
    def __init__(self, task: VideoTask, planned: PlannedBatch) -> None:
        super().__init__(task, planned)
        self.frame_indices: list[list[int]] = []


class Excerpt(NamedTuple):
    """The clips of one video that fill consecutive rows of a batch."""

    track: Track
    timeline: Timeline
    frames: NDArray[np.int64]
    """One row of frame numbers per clip."""
    crop: Crop
    """Of the stored frames."""


Render = Callable[[int, Excerpt], None]
"""Fills the batch from a row on. Raises `BadFileError` or FFmpeg's errors if the video cannot be decoded."""


class ClipReader:
    """Calls `render` for each video of a batch in turn, and fills `reading`.

    In training, row `i` is always the plan's position `i`. In evaluation a skipped file leaves no row.

    Args:
        rejected: The reason for each video that is known to be bad, beyond those that failed their probe.
    """

    def __init__(
        self, task: VideoTask, planned: PlannedBatch, job: Job, rejected: Mapping[int, str] | None = None
    ) -> None:
        self.reading = ClipReading(task, planned)
        self._task, self._planned, self._job = task, planned, job
        self._rejected = rejected or {}

    def read(self, render: Render) -> None:
        task, planned = self._task, self._planned
        videos = task.videos_of(planned.ids).tolist()
        if task.training:
            for row, video in enumerate(videos):
                if not self._add(video, [row], render):
                    self._substitute(row, render)
        else:
            for video, rows in groupby(range(len(videos)), videos.__getitem__):
                self._note_unreadable_beside(video)
                self._add(video, list(rows), render)
        self._job.working_on(NO_SAMPLE)
        if not self.reading.ids:
            raise DataError(
                f"No video of evaluation batch {planned.step} is readable, and a batch cannot be empty. Remove the bad "
                f"files or raise eval_batch_size. {self.reading.skipped[-1]}"
            )

    def _add(self, video: int, rows: list[int], render: Render) -> bool:
        task, reading = self._task, self.reading
        self._job.working_on(video if task.training else int(self._planned.ids[rows[0]]))
        path = task.split.files.path(video)
        try:
            if reason := task.probed.unreadable.get(video) or self._rejected.get(video):
                raise BadFileError(path, reason)
            timeline = Timeline.unpack(task.probed.timelines.record(video))
            frames, crop = self._draw(timeline, self._planned.ids[rows], self._planned.keys[rows])
            with open_track(task.split.files, video, timeline.traits) as track:
                self._job.lap("read")
                render(len(reading), Excerpt(track, timeline, frames, crop))
        except BadFileError as error:
            if not task.skip_bad_files:
                raise
            reading.skipped.append(BadFileError(path, error.reason))
            return False
        reading.ids += [video] * len(rows)
        reading.paths += [path] * len(rows)
        reading.frame_indices += frames.tolist()
        return True

    def _draw(self, timeline: Timeline, samples: NDArray[np.int64], keys: Keys) -> tuple[NDArray[np.int64], Crop]:
        task, traits = self._task, timeline.traits
        if not task.recipe.exif:
            traits = traits._replace(orientation=1)
        if task.training:
            frames = task.clips.random(traits.frames, keys)
        else:
            frames = task.clips.spaced(traits.frames, samples % task.clips.eval_clips)
        (crop,) = draw_crops(task.recipe, task.training, keys[:1], [traits.size])
        return frames, crop.as_stored(traits.orientation, traits.stored_size)

    def _substitute(self, row: int, render: Render) -> None:
        for attempt in range(_MOST_SUBSTITUTES):
            if self._add(self._task.substitute_for(int(self._planned.keys[row]), attempt), [row], render):
                return
        last = self.reading.skipped[-1]
        raise DataError(f"{_MOST_SUBSTITUTES} videos in a row were unreadable while looking for a substitute. {last}")

    def _note_unreadable_beside(self, video: int) -> None:
        """Evaluation plans no clips for videos that failed their probe. Each counts as skipped beside a good one."""
        probed, files = self._task.probed, self._task.split.files
        row = int(probed.readable.searchsorted(video))
        first = int(probed.readable[row - 1]) + 1 if row else 0
        for other in range(first, video if row + 1 < len(probed.readable) else len(files)):
            if other != video:
                self.reading.skipped.append(BadFileError(files.path(other), probed.unreadable[other]))
