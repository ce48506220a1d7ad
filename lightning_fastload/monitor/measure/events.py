"""Steps as the bars of a timeline, in one lane for the loop, the device, the copies and each producer."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lightning_fastload.monitor.measure.timeline import Step

TIMELINE_STEPS = 200
"""How many steps of a pass a record shows."""
LOOP_LANE, DEVICE_LANE, COPY_LANE = "loop", "device", "copies"

_FIRST_LANES = (DEVICE_LANE, LOOP_LANE, COPY_LANE)


class Event(NamedTuple):
    """One bar. Times are seconds since the pass asked for its first batch."""

    lane: str
    name: str
    start: float
    end: float
    step: int


def events_of(step: Step, number: int, zero: float) -> list[Event]:
    """The bars of a pass's `number`-th step. `zero` is the host time at which the timeline begins."""
    host, device, events = step.host, step.device, []

    def add(lane: str, name: str, start: float, end: float, offset: float = 0.0) -> None:
        if end > start:
            shift = offset - zero
            events.append(Event(lane, name, start + shift, end + shift, number))

    for wait in ((host.asked, host.received), *host.pauses):
        add(LOOP_LANE, "wait", *wait)
    add(LOOP_LANE, "transfer", host.received, host.transferred)
    for interval in host.running():
        add(LOOP_LANE, "step", *interval)
    if device is not host:
        for interval in device.running():
            add(DEVICE_LANE, "step", *interval, step.offset)
    for copy in step.copies:
        add(COPY_LANE, "copy", copy.start, copy.end, step.offset)
    for span in step.spans:
        longest_phase = max(span.phases, key=span.phases.__getitem__, default="load")
        add(span.lane, longest_phase, span.start, span.end)
    return events


def lanes_of(events: Iterable[Event]) -> list[str]:
    """Steps first, then copies, then the producers by number."""

    def place(lane: str) -> tuple[int, str]:
        position = _FIRST_LANES.index(lane) if lane in _FIRST_LANES else len(_FIRST_LANES)
        return position, re.sub(r"\d+", lambda number: number[0].zfill(6), lane)

    return sorted({event.lane for event in events}, key=place)
