"""How full this rank's cores and memory are, and how often its CPU quota stops it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import psutil

from lightning_fastload.runtime.host import limits

# Fewer idle cores than this are none, and a quota that stops the rank this often is used up.
_FEWEST_SPARE_CORES, _THROTTLED = 0.25, 0.05
# Of what is spare, new workers may take this share. A worker's memory grows as it touches the pages that it shares.
_SHARE_OF_CORES, _SHARE_OF_MEMORY = 0.8, 0.5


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
        self._cpus = limits.allowed_cpus()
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


class Host:
    """What is left for more workers of one of `local_ranks` ranks."""

    def __init__(self, local_ranks: int, root: Path = Path("/")) -> None:
        self._local_ranks, self._root = local_ranks, root
        self._cores = limits.usable_cores(local_ranks)
        self.times = HostCounters(root).read

    def spare_cores(self, times: HostTimes, used_by_workers: float) -> float:
        """`times` are those of a recent stretch."""
        idle = times.idle_s / times.wall_s
        if idle < _FEWEST_SPARE_CORES or times.throttled >= _THROTTLED:
            return 0.0
        return _SHARE_OF_CORES * max(min(idle / self._local_ranks, self._cores - used_by_workers), 0.0)

    def room_for_more(self, pids: Sequence[int]) -> int:
        """How many more processes like these fit into memory. Their batches have a budget of their own."""
        try:
            each = max(psutil.Process(pid).memory_full_info().uss for pid in pids[:2])
        except (psutil.Error, ValueError):
            return 0
        return int(_SHARE_OF_MEMORY * limits.free_memory(self._root) / self._local_ranks / max(each, 1))
