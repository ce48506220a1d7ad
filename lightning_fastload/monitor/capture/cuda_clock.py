"""Reading the device's own clock from events that are resolved after the fact."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import NamedTuple

import torch

from lightning_fastload.core.spans import CopySpan
from lightning_fastload.monitor.measure.timeline import Copy, Moments, Step, align_clocks
from lightning_fastload.runtime.device.events import EventPool, Mark


class StepMarks(NamedTuple):
    """The events of one step."""

    moments: Sequence[Mark]
    """In the order of `Moments`, ending with the step's end."""
    pauses: Sequence[tuple[Mark, Mark]]
    copies: Sequence[tuple[CopySpan, bool]]
    """Each with its `Copy.after_wait`."""


class CudaClock:
    """Marks points in the stream that is current when the pass begins."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device)
        self._pool = EventPool()

    def mark(self) -> Mark:
        return self._pool.mark(self._stream)


class QueuedSteps:
    """Steps that the host has queued and the device may not have finished."""

    def __init__(self) -> None:
        self._steps: deque[tuple[Step, StepMarks]] = deque()
        self._base: Mark | None = None
        self._base_time = 0.0
        self._offset = -math.inf

    def add(self, step: Step, marks: StepMarks) -> None:
        self._steps.append((step, marks))

    def finished(self, wait: bool = False) -> Iterator[Step]:
        """The steps that are done, with their device times. The host blocks only if `wait` is set."""
        while self._steps:
            step, marks = self._steps[0]
            events = [marks.moments[-1].event, *(copy.end.event for copy, _ in marks.copies)]
            if wait:
                for event in events:
                    event.synchronize()
            elif not all(event.query() for event in events):
                return
            self._steps.popleft()
            yield self._resolve(step, marks)

    def _resolve(self, step: Step, marks: StepMarks) -> Step:
        # Elapsed times are float32, so each is taken from a nearby event and not from the start of the pass.
        base = self._base or marks.moments[0]

        def time_of(mark: Mark) -> float:
            return self._base_time + base.event.elapsed_time(mark.event) / 1000

        asked, received, transferred, start, computed, end = map(time_of, marks.moments)
        pauses = [(time_of(first), time_of(last)) for first, last in marks.pauses]
        device = Moments(asked, received, transferred, start, computed, end, pauses)
        copies = [
            Copy(time_of(copy.start), time_of(copy.end), copy.nbytes, copy.pinned_bytes, after_wait)
            for copy, after_wait in marks.copies
            if copy.end.event.device == base.event.device
        ]
        self._base, self._base_time = marks.moments[-1], end
        self._offset = align_clocks(self._offset, step.host, device, perf_counter())
        return step._replace(device=device, copies=copies, offset=self._offset)
