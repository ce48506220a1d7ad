"""A sampling profiler that tells computing from waiting.

py-spy needs the right to trace processes. pyinstrument looks only at calls, so it charges `a @ b` to the next line,
and neither it nor line_profiler tells waiting from computing or one step of a Compose from another.
"""

import inspect
import os
import random
import sys
import textwrap
import threading
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from lightning_fastload.monitor.diagnose.hot_spots import SMALLEST_SHARE, HotSpot
from lightning_fastload.tuning.profile.frames import Line, loading_part_of
from lightning_fastload.tuning.profile.places import Place, Places

_INTERVAL_S = 0.001
# Python code keeps the GIL for the switch interval, and would be charged to the next line that lets go of it.
_SWITCH_INTERVAL_S = 0.00005
_MOST_SPOTS = 10
_LONGEST_STEP = 96


@dataclass
class _Spent:
    place: Place
    seconds: float = 0.0
    waiting_s: float = 0.0
    lines: Counter[Line] = field(default_factory=Counter)

    def line_and_source(self) -> tuple[Line | None, str]:
        """The user's costliest line. A library's step is shown by its class and its arguments."""
        for line, _ in self.lines.most_common(1):
            return line, line.source
        if (step := self.place.step) is None:
            return None, ""
        text, defined = textwrap.shorten(repr(step), _LONGEST_STEP), step if inspect.isroutine(step) else type(step)
        with suppress(TypeError, OSError):
            return Line(inspect.getfile(defined), inspect.getsourcelines(defined)[1]), text
        return None, text


class Sampler:
    """While it is entered, it looks at the entering thread about once a millisecond."""

    def __init__(self, places: Places) -> None:
        self.batches = 0
        self._places = places
        self._spent: dict[Hashable, _Spent] = {}
        self._of_batch: list[tuple[Place, float, bool]] = []
        self._stop = threading.Event()
        self._knows_states = os.path.exists("/proc/self/task")

    def __enter__(self) -> "Sampler":
        self._switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        self._thread = threading.Thread(target=self._run, args=(threading.current_thread(),), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stop.set()
        self._thread.join()
        sys.setswitchinterval(self._switch_interval)

    def count_batch(self) -> None:
        """Only whole batches count: part of one would leave out its collation."""
        samples, self._of_batch = self._of_batch, []
        self.batches += 1
        for place, seconds, waits in samples:
            spent = self._spent.setdefault(place.key, _Spent(place))
            spent.seconds += seconds
            spent.waiting_s += seconds * waits
            if place.line is not None:
                spent.lines[place.line] += 1

    def forget(self) -> None:
        self.batches, self._spent = 0, {}

    def hot_spots(self) -> list[HotSpot]:
        """The costliest first."""
        total_s, spots = sum(each.seconds for each in self._spent.values()), []
        for spent in sorted(self._spent.values(), key=lambda each: -each.seconds)[:_MOST_SPOTS]:
            line, source = spent.line_and_source()
            spot = HotSpot(
                name=spent.place.name,
                location=line and str(line),
                share=spent.seconds / total_s,
                ms_per_batch=1000 * spent.seconds / self.batches,
                waiting=spent.waiting_s / spent.seconds if self._knows_states else None,
                source=source,
            )
            spots.append(spot)
        return [spot for spot in spots if spot.share >= SMALLEST_SHARE]

    def _run(self, target: threading.Thread) -> None:
        jitter, before = random.Random(0), perf_counter()  # A fixed rhythm could fall in with that of the samples.
        while not self._stop.wait(jitter.uniform(0.5, 1.5) * _INTERVAL_S):
            now, samples = perf_counter(), self._of_batch
            with loading_part_of(target) as frames:
                place = self._places.of(frames) if frames else None
            del frames
            if place is not None:
                samples.append((place, now - before, self._knows_states and _nothing_runs(target)))
            before = now


def _nothing_runs(target: threading.Thread) -> bool:
    """A thread that queues for a core is in the state "running", and so is one that we just gave back the GIL."""
    if _is_running(target.native_id):
        return False
    others = set(map(int, os.listdir("/proc/self/task"))) - {target.native_id, threading.get_native_id()}
    return not any(map(_is_running, others))


def _is_running(thread: int | None) -> bool:
    with suppress(OSError), open(f"/proc/self/task/{thread}/stat", "rb", buffering=0) as file:
        return file.read().rpartition(b")")[2].startswith(b" R")
    return False
