"""What one rank measured in one pass over a loader."""

from dataclasses import dataclass, field

from lightning_fastload.monitor.measure.events import Event


@dataclass
class LoopTimes:
    """Seconds spent on each part of the loop, on one clock. Nested passes are left out."""

    wait: float = 0.0
    transfer: float = 0.0
    step: float = 0.0
    other: float = 0.0
    """Callbacks, logging, checkpoints and the loop itself."""

    @property
    def without_other(self) -> float:
        return self.wait + self.transfer + self.step

    @property
    def elapsed(self) -> float:
        return self.without_other + self.other


@dataclass
class Setting:
    """The loader and the machine. Records store these fields by name."""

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
class CpuUsage:
    """Average numbers of cores."""

    main: float | None = None
    workers: float | None = None
    workers_queued: float | None = None
    """Workers that were ready to run and had no core."""
    workers_untraced: float = 0.0
    """The part of `workers` in threads and processes that ended, whose queueing is missing from `workers_queued`."""
    worker_count: float | None = None
    """How many worker processes there were. Their number may change within a pass."""
    workers_watched_s: float = 0.0
    """The time over which the workers' figures were taken."""
    idle: float | None = None
    """Of the CPUs that this process may use."""
    throttled: float = 0.0
    """The share of the time for which a CPU quota was used up."""
    stealing: float = 0.0
    """The seconds that a hypervisor took, per second of work."""
    loop_queueing: float = 0.0
    """The seconds for which the loop's thread queued for a core, per second that it ran."""


@dataclass
class ProducerGroup:
    """Lanes that do the same work, such as all worker processes. A batch may pass through several groups in turn."""

    lanes: int = 0
    seconds: float = 0.0
    cpu_s: float = 0.0
    phases: dict[str, float] = field(default_factory=dict)
    timed_s: float = 0.0
    """The part of `seconds` whose CPU time is known. It and the following are sums over `Span`s."""
    queued_s: float | None = None
    helpers_s: float = 0.0


@dataclass
class PassStats:
    """The first step is warm-up. It has two fields of its own, and every count and sum leaves it out."""

    stage: str = "train"
    rank: int = 0
    setting: Setting = field(default_factory=Setting)
    usage: CpuUsage = field(default_factory=CpuUsage)
    repeated: bool = False
    """Whether the stage has had a pass before, so that its start-up is not a one-off."""
    setup_s: float | None = None
    first_batch_s: float = 0.0
    first_step_s: float = 0.0
    steps: int = 0
    samples: int | None = 0
    """None if a batch did not show its size."""
    host: LoopTimes = field(default_factory=LoopTimes)
    device: LoopTimes = field(default_factory=LoopTimes)
    """Its `wait` is the time for which the device was starved."""
    forward_s: float = 0.0
    wait_cpu_s: float = 0.0
    """CPU time that the loop's own thread used while it waited."""
    wait_percentiles: dict[str, float] = field(default_factory=dict)
    wait_histogram: list[tuple[float, float, int]] = field(default_factory=list)
    phases: dict[str, float] = field(default_factory=dict)
    """Seconds per phase, over all lanes."""
    step_times: dict[str, float] = field(default_factory=dict)
    """CPU seconds per sample of each step that makes a batch, measured apart from the pass."""
    in_loop: ProducerGroup = field(default_factory=ProducerGroup)
    """What the loop's own thread did within its waits."""
    producers: list[ProducerGroup] = field(default_factory=list)
    """Those that work beside the loop's own thread."""
    load_s: float = 0.0
    hidden_load_s: float = 0.0
    """The part of `load_s` in which a step also ran."""
    copy_s: float = 0.0
    hidden_copy_s: float = 0.0
    copy_bytes: int = 0
    pinned_bytes: int = 0
    lazy_features: list[str] = field(default_factory=list)
    """What DGL's loader left for the step to fetch."""
    advice: dict[str, str] = field(default_factory=dict)
    """The loaders' own, as in `Telemetry`."""
    events: list[Event] = field(default_factory=list)
    began: float = 0.0
    """The Unix time at the timeline's zero."""

    @property
    def starved_fraction(self) -> float:
        return self.device.wait / self.device.elapsed if self.device.elapsed > 0 else 0.0

    @property
    def wait_queued_s(self) -> float:
        """An estimate of how much of its wait the loop's thread was ready to run and had no core."""
        return self.wait_cpu_s * self.usage.loop_queueing

    @property
    def worker_cores(self) -> float:
        """The cores that the producers beside the loop kept busy on average, be they processes or threads."""
        if self.usage.workers:
            return self.usage.workers
        return sum(group.cpu_s for group in self.producers) / self.device.elapsed if self.device.elapsed > 0 else 0.0

    def ms_per_step(self, seconds: float) -> float:
        return 1000 * seconds / self.steps
