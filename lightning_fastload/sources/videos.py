"""What a source of videos has beyond other files. Workers unpickle these classes, so this module stays light."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.sources.files import Files, Joined, Selection

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp"),
    *(".mkv", ".webm"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".avi", ".flv", ".wmv", ".ogv"),
)
FRAME_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")


def wants_videos(suffixes: Collection[str]) -> bool:
    return ".mp4" in suffixes


@dataclass(frozen=True, eq=False)
class ListedVideos(Selection):
    """Videos as the rows of a table give them."""

    table: str
    lines: NDArray[np.int64] | None
    """As in `Part`."""
    times: NDArray[np.float64] | None = None
    """Each row's start and end in seconds, if the rows are segments. An open end is infinite."""

    @classmethod
    def within(cls, files: Files) -> "ListedVideos | None":
        """With the rows of `files`, which may be a selection from them."""
        if isinstance(files, cls):
            return files
        if not isinstance(files, Selection) or (listed := cls.within(files.whole)) is None:
            return None
        lines = None if listed.lines is None else listed.lines[files.indices]
        times = None if listed.times is None else listed.times[files.indices]
        return replace(listed, indices=listed.indices[files.indices], lines=lines, times=times)

    def name(self, row: int) -> str:
        """A segment is written as a media fragment, which browsers play: `a.mp4#t=10,12.5`."""
        if self.times is None:
            return self.path(row)
        start, end = self.times[row]
        return f"{self.path(row)}#t={start:.10g}" + (f",{end:.10g}" if np.isfinite(end) else "")

    def place(self, row: int) -> str:
        """To follow a message about the row."""
        return "" if self.lines is None else f" ({self.table} {self.lines[row]})"


def innermost(files: Files, index: int) -> tuple[Files, int]:
    """The collection that holds a file itself, and its index there."""
    if isinstance(files, Selection):
        return innermost(files.whole, int(files.indices[index]))
    if isinstance(files, Joined):
        return innermost(files.collections[files.places[index, 0]], int(files.places[index, 1]))
    return files, index
