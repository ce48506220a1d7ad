"""How much CPU the training process and its workers use."""

from collections.abc import Callable, Sequence
from time import perf_counter, process_time
from typing import NamedTuple

import psutil

from lightning_fastload.monitor.measure.stats import Usage

_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.05, 2.0


class _Reading(NamedTuple):
    time: float
    main_s: float
    loop: tuple[float, float]
    workers: dict[int, tuple[float, float | None]]
    """Per process, the seconds that it has run and that it has queued for a core."""


class UsageSampler:
    """Reads the counters now and then, because a DataLoader's workers are gone when its pass has ended."""

    def __init__(self, worker_pids: Callable[[], Sequence[int]]) -> None:
        self.due = float("inf")
        """The time from which `sample` should be called again."""
        self._worker_pids = worker_pids
        self._last: _Reading | None = None
        self._wall_s = self._main_s = 0.0
        self._worker_wall_s = self._worker_s = 0.0
        self._loop_ran_s = self._loop_queued_s = 0.0
        self._queued_s: float | None = None

    def sample(self) -> None:
        """Count the time since the previous sample, unless `pause` came in between."""
        workers = {pid: times for pid in self._worker_pids() if (times := _process_times(pid))}
        last, now = self._last, _Reading(perf_counter(), process_time(), _scheduled("thread-self"), workers)
        self._last = now
        if last is not None:
            self._wall_s += now.time - last.time
            self._main_s += now.main_s - last.main_s
            self._loop_ran_s += now.loop[0] - last.loop[0]
            self._loop_queued_s += now.loop[1] - last.loop[1]
            if last.workers and last.workers.keys() <= workers.keys():
                self._worker_wall_s += now.time - last.time
                for pid, (ran_s, queued_s) in last.workers.items():
                    self._worker_s += workers[pid][0] - ran_s
                    if queued_s is not None and (queued_now_s := workers[pid][1]) is not None:
                        self._queued_s = (self._queued_s or 0.0) + queued_now_s - queued_s
        self.due = now.time + min(max(self._wall_s / 2, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)

    def pause(self) -> None:
        if self._last is not None:
            self.sample()
        self._last = None

    def usage(self) -> Usage:
        usage = Usage(main=self._main_s / self._wall_s if self._wall_s else None)
        if self._loop_ran_s > 0:
            usage.loop_queueing = self._loop_queued_s / self._loop_ran_s
        if self._worker_wall_s:
            usage.workers = self._worker_s / self._worker_wall_s
            usage.workers_queued = None if self._queued_s is None else self._queued_s / self._worker_wall_s
        return usage


def _process_times(pid: int) -> tuple[float, float | None] | None:
    try:
        times = psutil.Process(pid).cpu_times()
    except psutil.Error:
        return None
    ran_s, queued_s = _scheduled(pid)
    return times.user + times.system, queued_s if ran_s else None


def _scheduled(task: int | str) -> tuple[float, float]:
    """The seconds that a thread has run, and has queued for a core. Zeros where the system does not count them."""
    try:
        with open(f"/proc/{task}/schedstat", "rb", buffering=0) as file:
            ran_ns, queued_ns, _ = map(int, file.read().split())
    except (OSError, ValueError):
        return 0.0, 0.0
    return ran_ns / 1e9, queued_ns / 1e9
