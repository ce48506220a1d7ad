"""How much CPU the training process and its workers use."""

import math
from collections.abc import Callable, Sequence
from time import perf_counter, process_time
from typing import NamedTuple

import psutil

from lightning_fastload.monitor.measure.stats import CpuUsage

_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.05, 2.0


class _TaskTimes(NamedTuple):
    """Of one process or thread, since it began."""

    ran_s: float
    queued_s: float | None
    """How long it was ready to run and had no core. None where the system does not count that."""


class _Counters(NamedTuple):
    time: float
    main_s: float
    loop: _TaskTimes
    workers: dict[int, _TaskTimes]


class CpuSampler:
    """Reads the counters now and then, because a DataLoader's workers are gone when its pass has ended."""

    def __init__(self, worker_pids: Callable[[], Sequence[int]]) -> None:
        self.due = math.inf
        """The time from which `sample` should be called again."""
        self._worker_pids = worker_pids
        self._last: _Counters | None = None
        self._wall_s = self._main_s = 0.0
        self._loop_ran_s = self._loop_queued_s = 0.0
        self._workers_wall_s = self._workers_ran_s = 0.0
        self._workers_queued_s: float | None = None

    def sample(self) -> None:
        """Count the time since the previous sample, unless `pause` came in between."""
        workers = {pid: times for pid in self._worker_pids() if (times := _process_times(pid))}
        now = _Counters(perf_counter(), process_time(), _scheduler_times("thread-self"), workers)
        if self._last is not None:
            self._add_interval(self._last, now)
        self._last = now
        self.due = now.time + min(max(self._wall_s / 2, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)

    def pause(self) -> None:
        if self._last is not None:
            self.sample()
        self._last = None

    def usage(self) -> CpuUsage:
        usage = CpuUsage(main=self._main_s / self._wall_s if self._wall_s else None)
        if self._loop_ran_s > 0:
            usage.loop_queueing = self._loop_queued_s / self._loop_ran_s
        if self._workers_wall_s:
            usage.workers = self._workers_ran_s / self._workers_wall_s
            if self._workers_queued_s is not None:
                usage.workers_queued = self._workers_queued_s / self._workers_wall_s
        return usage

    def _add_interval(self, last: _Counters, now: _Counters) -> None:
        self._wall_s += now.time - last.time
        self._main_s += now.main_s - last.main_s
        self._loop_ran_s += now.loop.ran_s - last.loop.ran_s
        self._loop_queued_s += (now.loop.queued_s or 0.0) - (last.loop.queued_s or 0.0)
        # A worker that ended took its counters along, so such an interval does not count for any of them.
        if last.workers and last.workers.keys() <= now.workers.keys():
            self._workers_wall_s += now.time - last.time
            for pid, before in last.workers.items():
                after = now.workers[pid]
                self._workers_ran_s += after.ran_s - before.ran_s
                if before.queued_s is not None and after.queued_s is not None:
                    self._workers_queued_s = (self._workers_queued_s or 0.0) + after.queued_s - before.queued_s


def _process_times(pid: int) -> _TaskTimes | None:
    """The time that all of a process's threads ran, and that its first one queued."""
    try:
        times = psutil.Process(pid).cpu_times()
    except psutil.Error:
        return None
    return _TaskTimes(times.user + times.system, _scheduler_times(pid).queued_s)


def _scheduler_times(thread: int | str) -> _TaskTimes:
    try:
        with open(f"/proc/{thread}/schedstat", "rb", buffering=0) as file:
            ran_ns, queued_ns, _ = map(int, file.read().split())
    except (OSError, ValueError):
        return _TaskTimes(0.0, None)
    # A kernel that does not count gives zeros.
    return _TaskTimes(ran_ns / 1e9, queued_ns / 1e9 if ran_ns else None)
