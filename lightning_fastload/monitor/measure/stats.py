"""What one rank measured in one pass over a loader, and the figures that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

Figures = dict[str, float]


class Event(NamedTuple):
    """A bar in a timeline. Times are seconds since the pass asked for its first batch."""

    lane: str
    name: str
    start: float
    end: float
    step: int


@dataclass
class Times:
    """Seconds spent on the steps after the first, on one clock. Nested passes are left out."""

    wait: float = 0.0
    transfer: float = 0.0
    step: float = 0.0
    other: float = 0.0
    """Callbacks, logging, checkpoints and the loop itself."""

    @property
    def counted(self) -> float:
        return self.wait + self.transfer + self.step

    @property
    def elapsed(self) -> float:
        return self.counted + self.other


@dataclass
class Setting:
    """The loader and the machine."""

    loader: str = "loader"
    ours: bool = False
    workers: int | None = None
    """None if the loader does not tell."""
    device: str = "cpu"
    cores: int = 1
    """This rank's share."""
    compute_threads: int = 1
    bus_gb_per_s: float | None = None
    """What the link to the GPU can carry, if the system tells."""


@dataclass
class Usage:
    """Average numbers of cores."""

    main: float | None = None
    workers: float | None = None
    workers_queued: float | None = None
    """Workers that were ready to run and had no core."""
    loop_queueing: float = 0.0
    """The seconds for which the loop's thread queued for a core, per second that it ran."""


@dataclass
class Producers:
    """The lanes of one kind, such as all worker processes. A batch may pass through several kinds in turn."""

    lanes: int = 0
    seconds: float = 0.0
    cpu_s: float = 0.0
    phases: dict[str, float] = field(default_factory=dict)


@dataclass
class Stats:
    stage: str = "train"
    rank: int = 0
    setting: Setting = field(default_factory=Setting)
    usage: Usage = field(default_factory=Usage)
    repeated: bool = False
    """Whether the stage has had a pass before, so that its start-up is not a one-off."""
    setup_s: float | None = None
    first_batch_s: float = 0.0
    first_step_s: float = 0.0
    steps: int = 0
    """Without the first, as is everything below."""
    samples: int | None = 0
    host: Times = field(default_factory=Times)
    device: Times = field(default_factory=Times)
    """Its `wait` is the time for which the device was starved."""
    forward_s: float = 0.0
    wait_cpu_s: float = 0.0
    wait_percentiles: dict[str, float] = field(default_factory=dict)
    wait_histogram: list[tuple[float, float, int]] = field(default_factory=list)
    phases: dict[str, float] = field(default_factory=dict)
    producers: list[Producers] = field(default_factory=list)
    """Those that work beside the loop's own thread."""
    load_s: float = 0.0
    hidden_load_s: float = 0.0
    copy_s: float = 0.0
    hidden_copy_s: float = 0.0
    copy_bytes: int = 0
    pinned_bytes: int = 0
    lazy_features: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    began: float = 0.0
    """Seconds since 1970 at the timeline's zero."""

    @property
    def wait_queued_s(self) -> float:
        """An estimate of how much of its wait the loop's thread was ready to run and had no core."""
        return self.wait_cpu_s * self.usage.loop_queueing

    @property
    def worker_cores(self) -> float:
        """The cores that the producers beside the loop kept busy on average, be they processes or threads."""
        spans_s = sum(kind.cpu_s for kind in self.producers)
        return self.usage.workers or _ratio(spans_s, self.device.elapsed) or 0.0

    def figures(self) -> Figures:
        """The logged keys. What was not measured is absent."""
        loader: dict[str, float | None] = {"setup_s": self.setup_s, "first_batch_s": self.first_batch_s}
        overlap: dict[str, float | None] = {}
        if self.steps:
            loader["wait_ms_mean"] = 1000 * self.host.wait / self.steps
            loader |= {f"wait_ms_{name}": 1000 * seconds for name, seconds in self.wait_percentiles.items()}
            loader["wait_fraction"] = _ratio(self.host.wait, self.host.counted)
            # A host that runs ahead catches up outside its steps, so only the device's clock gives the true rate.
            loader["samples_per_s"] = _ratio(self.samples, self.device.counted)
            loader |= {f"{phase}_ms": 1000 * seconds / self.steps for phase, seconds in self.phases.items()}
            loader["main_cpu_percent"] = _ratio(self.usage.main, 0.01)
            loader["worker_cpu_percent"] = _ratio(self.usage.workers, 0.01)
            overlap["device_busy_fraction"] = _ratio(self.device.step, self.device.elapsed)
            overlap["device_starved_fraction"] = _ratio(self.device.wait, self.device.elapsed)
            overlap["load_overlap"] = _share(self.hidden_load_s, self.load_s)
            overlap["copy_overlap"] = _share(self.hidden_copy_s, self.copy_s)
            overlap["copy_gb_per_s"] = _ratio(self.copy_bytes / 1e9 or None, self.copy_s)
            overlap["pinned_fraction"] = _ratio(self.pinned_bytes, self.copy_bytes)
        return {
            f"{group}/{self.stage}/{name}": value
            for group, values in (("loader", loader), ("overlap", overlap))
            for name, value in values.items()
            if value is not None
        }

    def breakdown(self) -> dict[str, float]:
        """The whole pass in seconds, as the device saw it."""
        return {
            "setup": self.setup_s or 0.0,
            "first_batch": self.first_batch_s,
            "wait": self.device.wait,
            "transfer": self.device.transfer,
            "step": self.first_step_s + self.device.step,
            "other": self.device.other,
        }


_LOWER_IS_WORSE = ("device_busy_fraction", "load_overlap", "copy_overlap", "copy_gb_per_s", "pinned_fraction")


def across_ranks(ranks: Sequence[Mapping[str, float]]) -> Figures:
    """The sum of the throughputs, and the worst rank's value of everything else."""
    merged: Figures = {}
    for key in dict.fromkeys(key for figures in ranks for key in figures):
        values = [figures[key] for figures in ranks if key in figures]
        if key.endswith("samples_per_s"):
            merged[key] = sum(values)
        else:
            merged[key] = min(values) if key.endswith(_LOWER_IS_WORSE) else max(values)
    return merged


def _ratio(part: float | None, whole: float) -> float | None:
    return part / whole if part is not None and whole > 0 else None


def _share(part: float, whole: float) -> float | None:
    return min(part / whole, 1.0) if whole > 0 else None
