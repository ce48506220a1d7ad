"""What Linux counts of a thread's time. Time in which it neither ran nor queued for a core, it was asleep."""

import io
import os
import threading
from contextlib import suppress
from time import process_time
from typing import NamedTuple

_own = threading.local()


class ThreadTimes(NamedTuple):
    """Since the thread began."""

    ran_s: float
    queued_s: float
    """How long it was ready to run and had no core."""


class _KeptFile(io.FileIO):
    def __del__(self) -> None:
        self.close()  # With its thread, and without a warning.


def thread_times(folder: str) -> ThreadTimes | None:
    """Of the thread with this folder in /proc. None if it has ended, or if the system does not count."""
    try:
        with open(f"{folder}/schedstat", "rb", buffering=0) as file:
            return _parsed(file.read())
    except OSError:
        return None


def own_queued_s() -> float | None:
    """`queued_s` of the calling thread. It is read for every batch, so the file stays open."""
    if getattr(_own, "thread", None) != (thread := threading.get_native_id()):  # Also after a fork.
        _own.thread, _own.file = thread, None
        with suppress(OSError):
            _own.file = _KeptFile("/proc/thread-self/schedstat")
    times = None if _own.file is None else _parsed(os.pread(_own.file.fileno(), 80, 0))
    return None if times is None else times.queued_s


def family_cpu_s() -> float:
    """The CPU time of all of this process's threads, and of its children that have ended."""
    times = os.times()
    return process_time() + times.children_user + times.children_system


def _parsed(text: bytes) -> ThreadTimes | None:
    fields = text.split()
    # A kernel that does not count gives zeros.
    return ThreadTimes(int(fields[0]) / 1e9, int(fields[1]) / 1e9) if len(fields) == 3 and int(fields[2]) else None
