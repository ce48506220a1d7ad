"""CPU time that the monitor cannot attribute: that of a loader's threads, and that of other programs."""

import os
from time import perf_counter

import psutil

from lightning_fastload.runtime.host.limits import allowed_cpus


class LoaderThreads:
    """The threads that start after this is made. The step's own exist by then, since the model has taken one."""

    def __init__(self) -> None:
        self._older = {thread.id for thread in psutil.Process().threads()}

    def cpu_s(self) -> float:
        threads = psutil.Process().threads()
        return sum(thread.user_time + thread.system_time for thread in threads if thread.id not in self._older)


class OtherPrograms:
    """What runs on this process's CPUs from now on, beside it and its children."""

    def __init__(self) -> None:
        self._cpus = allowed_cpus()
        self._since, self._before_s = perf_counter(), self._cpu_s()

    def cores_taken(self, usable: int) -> float:
        """How many of the `usable` cores they took on average. Children count as our own only once they have ended."""
        used = (self._cpu_s() - self._before_s) / (perf_counter() - self._since)
        return max(used - (len(self._cpus) - usable), 0.0)

    def _cpu_s(self) -> float:
        times = [each for cpu, each in enumerate(psutil.cpu_times(percpu=True)) if cpu in self._cpus]
        return sum(each.user + getattr(each, "nice", 0.0) + each.system for each in times) - sum(os.times()[:4])
