"""The steps and lines on which loading spends its time."""

from dataclasses import dataclass

from lightning_fastload.monitor.measure.stats import PassStats

SMALLEST_SHARE = 0.01

_MOSTLY = 0.8


@dataclass(frozen=True)
class HotSpot:
    name: str
    """A step, or the function that a line belongs to."""
    location: str | None
    """As "file:line". None for this package's own work."""
    share: float
    """Of the time that it takes to make a batch."""
    ms_per_batch: float
    waiting: float | None = None
    """The part of its time in which nothing computed for it. None if that is not known."""
    source: str = ""
    """The text of the line."""

    @property
    def activity(self) -> str:
        if self.waiting is None:
            return "not known"
        if self.waiting >= _MOSTLY or self.waiting <= 1 - _MOSTLY:
            return "waiting" if self.waiting >= _MOSTLY else "computing"
        return f"{self.waiting:.0%} waiting"


def hot_spots_of(stats: PassStats) -> list[HotSpot]:
    """From what our own loaders tell of their time, the costliest first."""
    seconds = dict(stats.phases)
    if stats.step_times and stats.samples:
        # The steps stand for the phases that compute. Reading is as the pass saw it, with its waits.
        steps = {name: each * stats.samples for name, each in stats.step_times.items() if name != "read"}
        seconds = {name: each for name, each in seconds.items() if name not in ("decode", "augment")} | steps
    total_s = sum(seconds.values())
    spots = [HotSpot(name, None, each / total_s, stats.ms_per_step(each)) for name, each in seconds.items() if each]
    return sorted((spot for spot in spots if spot.share >= SMALLEST_SHARE), key=lambda spot: -spot.share)
