"""Adding up the steps of one pass, in memory that does not grow with their number."""

import math
from string import digits

from lightning_fastload.core.spans import MAIN_LANE
from lightning_fastload.monitor.measure.events import events_of
from lightning_fastload.monitor.measure.histogram import Histogram
from lightning_fastload.monitor.measure.stats import LoopTimes, PassStats, ProducerGroup
from lightning_fastload.monitor.measure.timeline import Moments, Overlap, Step


class StatsAccumulator:
    """Fills in `stats` from steps that come in order.

    Args:
        opening_s: Time spent making the loader's iterator, before the first batch was asked for.
        timeline_steps: How many steps are kept as events.
    """

    def __init__(self, stats: PassStats, opening_s: float = 0.0, timeline_steps: int = 0) -> None:
        self.stats = stats
        self._opening_s = opening_s
        self._timeline_steps = timeline_steps
        self._timeline_zero = 0.0
        self._previous: Step | None = None
        self._waits = Histogram()
        self._groups: dict[str, ProducerGroup] = {}
        self._group_of_lane: dict[str, ProducerGroup] = {}
        self._loads = Overlap(since=0.0)
        # The second batch's copy may run even before the first step, and its bytes need their time.
        self._copies = Overlap(since=-math.inf)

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
        if self.stats.steps < self._timeline_steps:
            self.stats.events += events_of(step, self.stats.steps, self._timeline_zero)

    def finish(self) -> PassStats:
        stats, waits = self.stats, self._waits
        self._loads.settle()
        self._copies.settle()
        stats.load_s, stats.hidden_load_s = self._loads.work_s, self._loads.hidden_s
        stats.copy_s, stats.hidden_copy_s = self._copies.work_s, self._copies.hidden_s
        stats.producers = [group for name, group in self._groups.items() if name != MAIN_LANE]
        stats.in_loop = self._groups.get(MAIN_LANE, ProducerGroup())
        for group in self._groups.values():
            for phase, seconds in group.phases.items():
                stats.phases[phase] = stats.phases.get(phase, 0.0) + seconds
        stats.wait_percentiles = {f"p{percent}": waits.percentile(percent) for percent in (50, 90, 99)}
        stats.wait_percentiles["max"] = waits.longest
        stats.wait_histogram = waits.coarse()
        return stats

    def _add_first(self, step: Step) -> None:
        host, device = step.host, step.device
        self._timeline_zero = host.asked
        self.stats.first_batch_s = self._opening_s + host.received - host.asked + host.paused_s()
        self.stats.first_step_s = device.end - device.received - device.paused_s()
        # A step that fetches its own batch has received it when its first pause ends.
        _, first_batch_arrived = device.pauses[0] if device.pauses else (device.asked, device.received)
        self._loads = Overlap(since=first_batch_arrived)

    def _add_steady(self, step: Step, previous: Step) -> None:
        stats, device = self.stats, step.device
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
            group = self._group_of_lane.get(span.lane) or self._add_lane(span.lane)
            group.seconds += span.end - span.start
            if span.cpu_s is not None:
                group.timed_s += span.end - span.start
                group.cpu_s += span.cpu_s
                group.helpers_s += span.helpers_s
                if span.queued_s is not None:
                    group.queued_s = (group.queued_s or 0.0) + span.queued_s
            for phase, seconds in span.phases.items():
                group.phases[phase] = group.phases.get(phase, 0.0) + seconds

    def _add_lane(self, lane: str) -> ProducerGroup:
        """Lanes whose names differ only in a final number form one group."""
        group = self._group_of_lane[lane] = self._groups.setdefault(lane.rstrip(digits), ProducerGroup())
        group.lanes += 1
        return group


def _add_times(times: LoopTimes, moments: Moments, previous: Moments, away_s: float) -> float:
    """Add a step to the times of one clock, and return its wait."""
    paused_s = moments.paused_s()
    wait_s = moments.received - moments.asked + paused_s
    times.wait += wait_s
    times.transfer += moments.transferred - moments.received
    times.step += moments.end - moments.start - paused_s
    times.other += max(moments.asked - previous.end - away_s, 0.0) + moments.start - moments.transferred
    return wait_s
