"""Adding up the steps of one pass, in memory that does not grow with their number."""

from string import digits

from lightning_fastload.core.spans import MAIN_LANE
from lightning_fastload.monitor.measure.histogram import Histogram
from lightning_fastload.monitor.measure.stats import Event, Producers, Stats, Times
from lightning_fastload.monitor.measure.timeline import Moments, Overlap, Step

TIMELINE_STEPS = 200
LOOP_LANE, DEVICE_LANE, COPY_LANE = "loop", "device", "copies"


class Tally:
    """Fills in `stats` from steps that come in order. It reads no clock, so any timeline can be scripted.

    Args:
        opening_s: Time spent making the loader's iterator, before the first batch was asked for.
        timeline_steps: How many steps are kept as events.
    """

    def __init__(self, stats: Stats, opening_s: float = 0.0, timeline_steps: int = 0) -> None:
        self._stats = stats
        self._opening_s = opening_s
        self._timeline_steps = timeline_steps
        self._previous: Step | None = None
        self._zero = 0.0
        self._waits = Histogram()
        self._lanes: dict[str, Producers] = {}
        self._kinds: dict[str, Producers] = {}
        self._loads = self._copies = Overlap(0.0)

    def add(self, step: Step) -> None:
        previous, self._previous = self._previous, step
        if previous is None:
            self._add_first(step)
        else:
            self._add_steady(step, previous)
        device = step.device
        if step.away_s:  # The nested pass's steps hide loading as well as this one's do.
            self._loads.add_step((device.asked - step.away_s, device.asked))
        for interval in device.running() if device.pauses else ((device.start, device.end),):
            self._loads.add_step(interval)
            if device is not step.host:
                self._copies.add_step(interval)
        if self._stats.steps < self._timeline_steps:
            self._add_events(step)

    def finish(self) -> Stats:
        stats, waits = self._stats, self._waits
        self._loads.settle()
        self._copies.settle()
        stats.load_s, stats.hidden_load_s = self._loads.work_s, self._loads.hidden_s
        stats.copy_s, stats.hidden_copy_s = self._copies.work_s, self._copies.hidden_s
        stats.producers = [kind for name, kind in self._kinds.items() if name != MAIN_LANE]
        for kind in self._kinds.values():
            for phase, seconds in kind.phases.items():
                stats.phases[phase] = stats.phases.get(phase, 0.0) + seconds
        stats.wait_percentiles = {f"p{percent}": waits.percentile(percent) for percent in (50, 90, 99)}
        stats.wait_percentiles["max"] = waits.longest
        stats.wait_histogram = waits.coarse()
        return stats

    def _add_first(self, step: Step) -> None:
        host, device = step.host, step.device
        self._zero = host.asked
        self._stats.first_batch_s = self._opening_s + host.received - host.asked + host.paused_s()
        self._stats.first_step_s = device.end - device.received - device.paused_s()
        self._loads = Overlap(since=device.pauses[0][1] if device.pauses else device.received)
        # The second batch's copy may run even before the first step, and its bytes need their time.
        self._copies = Overlap(since=float("-inf"))

    def _add_steady(self, step: Step, previous: Step) -> None:
        stats, device = self._stats, step.device
        stats.steps += 1
        stats.samples = None if stats.samples is None or step.samples is None else stats.samples + step.samples
        stats.wait_cpu_s += step.wait_cpu_s
        stats.forward_s += device.computed - device.start
        self._waits.add(_add_times(stats.host, step.host, previous.host, step.away_s))
        _add_times(stats.device, device, previous.device, step.away_s)
        for copy in step.copies:
            self._copies.work.append((copy.start, copy.end))
            stats.copy_bytes += copy.nbytes
            stats.pinned_bytes += copy.pinned_bytes
            if copy.after_wait:
                stats.device.wait += copy.end - copy.start
                stats.device.transfer -= copy.end - copy.start
        for span in step.spans:
            self._loads.work.append((span.start - step.offset, span.end - step.offset))
            kind = self._lanes.get(span.lane) or self._add_lane(span.lane)
            kind.seconds += span.end - span.start
            kind.cpu_s += span.cpu_s or 0.0
            for phase, seconds in span.phases.items():
                kind.phases[phase] = kind.phases.get(phase, 0.0) + seconds

    def _add_lane(self, lane: str) -> Producers:
        kind = self._lanes[lane] = self._kinds.setdefault(lane.rstrip(digits), Producers())
        kind.lanes += 1
        return kind

    def _add_events(self, step: Step) -> None:
        host, device = step.host, step.device

        def add(lane: str, name: str, start: float, end: float, offset: float = 0.0) -> None:
            if end > start:
                shift = offset - self._zero
                self._stats.events.append(Event(lane, name, start + shift, end + shift, self._stats.steps))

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
            add(span.lane, max(span.phases, key=span.phases.__getitem__, default="load"), span.start, span.end)


def _add_times(times: Times, moments: Moments, previous: Moments, away_s: float) -> float:
    """Add a step to the times of one clock, and return its wait."""
    paused_s = moments.paused_s()
    wait_s = moments.received - moments.asked + paused_s
    times.wait += wait_s
    times.transfer += moments.transferred - moments.received
    times.step += moments.end - moments.start - paused_s
    times.other += max(moments.asked - previous.end - away_s, 0.0) + moments.start - moments.transferred
    return wait_s
