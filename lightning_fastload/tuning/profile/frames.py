"""Reading a stack: whose code a frame runs, and whether it is loading."""

import gc
import linecache
import os
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import NamedTuple

import torch.utils.data

_OWN_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_LIBRARY_FOLDERS = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"), _OWN_PACKAGE)
_LIBRARIES = ("<frozen ", *(os.path.join(folder, "") for folder in _LIBRARY_FOLDERS))
_TORCH_LOADING = os.path.dirname(torch.utils.data.__file__)
# Lightning's fetcher, and the loop of `tune`.
_FETCHING = (os.path.join("loops", "fetchers.py"), os.path.join(_OWN_PACKAGE, "tuning", "batches.py"))
_LONGEST_SOURCE = 200
_reading = threading.Lock()


class Line(NamedTuple):
    file: str
    number: int

    @classmethod
    def of(cls, frame: FrameType) -> "Line":
        return cls(frame.f_code.co_filename, frame.f_lineno or frame.f_code.co_firstlineno)

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.number).strip()[:_LONGEST_SOURCE]

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


def stack_of(frame: FrameType | None) -> list[FrameType]:
    """The outermost first."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def loading_part(frames: list[FrameType]) -> list[FrameType]:
    """From where a batch was asked for. Empty if none was."""
    return next((frames[depth:] for depth, frame in enumerate(frames) if _fetches(frame.f_code.co_filename)), [])


@contextmanager
def loading_part_of(thread: threading.Thread) -> Iterator[list[FrameType]]:
    """Of another thread, which runs on. The frames may be read within the block.

    Reading a frame allocates. A collection at that point runs finalisers, which let go of the GIL, and Python 3.11
    crashes if the frame returns meanwhile.
    """
    with _reading:
        collects = gc.isenabled()
        gc.disable()
        try:
            yield loading_part(stack_of(sys._current_frames().get(thread.ident or 0)))
        finally:
            if collects:
                gc.enable()


def of_user(frames: Iterable[FrameType]) -> list[FrameType]:
    return [frame for frame in frames if not frame.f_code.co_filename.startswith(_LIBRARIES)]


@cache
def _fetches(file: str) -> bool:
    return file.startswith(_TORCH_LOADING) or file.endswith(_FETCHING)
