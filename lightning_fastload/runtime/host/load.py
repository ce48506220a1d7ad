"""How full this rank's cores are, and how often its CPU quota stops it."""

import os
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import psutil

from lightning_fastload.runtime.host import limits


class HostTimes(NamedTuple):
    """Counters that only grow. They are for the CPUs that this process may use, whoever used them."""

    wall_s: float
    idle_s: float
    busy_s: float
    stolen_s: float
    """By a hypervisor, from threads that were ready to run."""
    periods: int
    """Of the CPU quota. None pass without one."""
    throttled_periods: int
    throttled_s: float

    def __sub__(self, earlier: "HostTimes") -> "HostTimes":
        return HostTimes._make(now - then for now, then in zip(self, earlier, strict=True))

    def plus(self, more: "HostTimes") -> "HostTimes":
        return HostTimes._make(map(sum, zip(self, more, strict=True)))

    @property
    def throttled(self) -> float:
        """The share of the time for which the quota was used up. The kernel's own sum counts each CPU."""
        return min(self.throttled_periods / self.periods, self.throttled_s / self.wall_s) if self.periods else 0.0


class HostCounters:
    def __init__(self, root: Path = Path("/")) -> None:
        self._cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        self._quota = limits.tightest_cpu_quota(root)[1]

    def read(self) -> HostTimes:
        cpus = [each._asdict() for cpu, each in enumerate(psutil.cpu_times(percpu=True)) if cpu in self._cpus]

        def total(*names: str) -> float:
            return sum(cpu.get(name, 0.0) for cpu in cpus for name in names)

        times = total("idle", "iowait"), total("user", "nice", "system", "irq", "softirq"), total("steal")
        return HostTimes(perf_counter(), *times, *self._throttling())

    def _throttling(self) -> tuple[int, int, float]:
        fields = []
        if self._quota is not None:
            with suppress(OSError):
                fields = (self._quota / "cpu.stat").read_text().split()
        counts = dict(zip(fields[::2], map(int, fields[1::2]), strict=True))
        seconds = counts.get("throttled_usec", 0) / 1e6 or counts.get("throttled_time", 0) / 1e9  # Version 2, and 1.
        return counts.get("nr_periods", 0), counts.get("nr_throttled", 0), seconds
