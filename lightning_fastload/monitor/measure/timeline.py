"""The moments of a step, and arithmetic on intervals. Nothing here reads a clock or touches a device."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lightning_fastload.core.spans import Span

Interval = tuple[float, float]


class Moments(NamedTuple):
    """When the host, or the device's queue, passed each point of one turn of the loop. In seconds."""

    asked: float
    received: float
    transferred: float
    start: float
    computed: float
    """The end of the forward pass, after which ranks wait for each other. Equal to `end` where that is not known."""
    end: float
    pauses: Sequence[Interval] = ()
    """Waits for a batch that the step itself asked for."""

    def paused_s(self) -> float:
        return sum(end - start for start, end in self.pauses) if self.pauses else 0.0

    def running(self) -> list[Interval]:
        """The step without its pauses."""
        edges = [self.start, *(edge for pause in self.pauses for edge in pause), self.end]
        return list(zip(edges[::2], edges[1::2], strict=True))


class Copy(NamedTuple):
    """A host-to-device copy, on the device's clock."""

    start: float
    end: float
    nbytes: int
    pinned_bytes: int
    after_wait: bool = False
    """Whether it was queued between the wait and the step, where the device can do nothing else."""


class Step(NamedTuple):
    """One turn of the loop: wait for a batch, transfer it, compute."""

    host: Moments
    device: Moments
    """On the device's own clock. The same as `host` where the host computes."""
    samples: int | None = None
    spans: Sequence[Span] = ()
    copies: Sequence[Copy] = ()
    wait_cpu_s: float = 0.0
    """CPU time that the loop's own thread used while it waited."""
    away_s: float = 0.0
    """Time since the previous step that belongs to a nested pass."""
    offset: float = 0.0
    """What to add to a device time to get a host time."""


def union(intervals: Iterable[Interval]) -> list[Interval]:
    """The same stretches of time, sorted and disjoint."""
    merged: list[Interval] = []
    low = high = -math.inf
    for start, end in sorted(intervals):
        if start > high:
            if high > low:
                merged.append((low, high))
            low, high = start, end
        elif end > high:
            high = end
    if high > low:
        merged.append((low, high))
    return merged


def shared_length(first: Sequence[Interval], second: Sequence[Interval]) -> float:
    """The time that lies in both of two sorted, disjoint sequences."""
    total, index = 0.0, 0
    for start, end in first:
        while index < len(second):
            other_start, other_end = second[index]
            if other_start >= end:
                break
            if other_end > start:
                total += min(end, other_end) - max(start, other_start)
            if other_end > end:
                break
            index += 1
    return total


class Overlap:
    """How much of some work was hidden behind steps, in bounded memory.

    Steps arrive in order. Work arrives in any order, and counts if it is at most `memory` steps old.
    """

    def __init__(self, since: float, memory: int = 1024) -> None:
        self.work: list[Interval] = []
        self.work_s = 0.0
        self.hidden_s = 0.0
        self._steps: list[Interval] = []
        self._settled = since
        self._memory = memory

    def add_step(self, step: Interval) -> None:
        self._steps.append(step)
        if len(self._steps) >= 2 * self._memory:
            self.settle(self._steps[self._memory][0])

    def settle(self, until: float = math.inf) -> None:
        """Add everything before `until` to the totals, and forget it."""
        since, work = self._settled, union(self.work)
        due = [(max(start, since), min(end, until)) for start, end in work if end > since and start < until]
        if due:
            self.work_s += sum(end - start for start, end in due)
            self.hidden_s += shared_length(due, union(self._steps))
        self.work = [interval for interval in work if interval[1] > until]
        self._steps = [step for step in self._steps if step[1] > until]
        self._settled = until


def align_clocks(offset: float, host: Moments, device: Moments, seen_done: float) -> float:
    """Correct an estimate of host time minus device time, without making the host wait for the device.

    The device reaches no point before the host has queued it, and it had reached the step's end by the host time
    `seen_done`. The first bound is exact whenever the device is idle, and the two together follow any drift.
    """
    earliest = max(host.asked - device.asked, host.start - device.start, host.end - device.end)
    return max(earliest, min(offset, seen_done - device.end))
