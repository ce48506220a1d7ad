"""How much CPU the training process and its workers use, and how long they wait for it."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter, process_time
from typing import NamedTuple

import psutil

from lightning_fastload.core.clocks import ThreadTimes, thread_times
from lightning_fastload.monitor.measure.stats import CpuUsage
from lightning_fastload.runtime.host.load import HostCounters, HostTimes

_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.05, 2.0
# Many workers with many threads take long to read.
_RUN_TIME_PER_READ_TIME = 50
_NEW_THREAD = ThreadTimes(0.0, 0.0)


class _Family(NamedTuple):
    """A worker with its threads, and with the processes that it started."""

    ran_s: float
    threads: dict[str, ThreadTimes]
    """Those that live now."""


class _Counters(NamedTuple):
    time: float
    main_s: float
    loop: ThreadTimes | None
    workers: dict[int, _Family]
    host: HostTimes


class CpuSampler:
    """Reads the counters now and then, because a DataLoader's workers are gone when its pass has ended."""

    def __init__(self, worker_pids: Callable[[], Sequence[int]]) -> None:
        self.due = math.inf
        """The time from which `sample` should be called again."""
        self._worker_pids = worker_pids
        self._host_counters = HostCounters()
        self._last: _Counters | None = None
        self._host: HostTimes | None = None
        self._wall_s = self._main_s = 0.0
        self._loop_ran_s = self._loop_queued_s = 0.0
        self._workers_wall_s = self._workers_ran_s = self._threads_ran_s = self._worker_s = 0.0
        self._workers_queued_s: float | None = None

    def sample(self) -> None:
        """Count the time since the previous sample, unless `pause` came in between."""
        began = process_time()
        workers = {pid: family for pid in self._worker_pids() if (family := _family_of(pid))}
        loop, host = thread_times("/proc/thread-self"), self._host_counters.read()
        now = _Counters(perf_counter(), process_time(), loop, workers, host)
        if self._last is not None:
            self._add_interval(self._last, now)
        self._last = now
        interval = min(max(self._wall_s / 2, _SHORTEST_INTERVAL_S), _LONGEST_INTERVAL_S)
        self.due = now.time + max(interval, _RUN_TIME_PER_READ_TIME * (now.main_s - began))

    def pause(self) -> None:
        if self._last is not None:
            self.sample()
        self._last = None

    def usage(self) -> CpuUsage:
        usage = CpuUsage(main=self._main_s / self._wall_s if self._wall_s else None)
        if self._loop_ran_s > 0:
            usage.loop_queueing = self._loop_queued_s / self._loop_ran_s
        if host := self._host:
            usage.idle, usage.throttled = host.idle_s / host.wall_s, host.throttled
            usage.stealing = host.stolen_s / host.busy_s if host.busy_s > 0 else 0.0
        if self._workers_wall_s:
            usage.workers, usage.workers_watched_s = self._workers_ran_s / self._workers_wall_s, self._workers_wall_s
            usage.worker_count = self._worker_s / self._workers_wall_s
            usage.workers_untraced = max(self._workers_ran_s - self._threads_ran_s, 0.0) / self._workers_wall_s
            if self._workers_queued_s is not None:
                usage.workers_queued = self._workers_queued_s / self._workers_wall_s
        return usage

    def _add_interval(self, last: _Counters, now: _Counters) -> None:
        self._wall_s += now.time - last.time
        self._main_s += now.main_s - last.main_s
        self._host = now.host - last.host if self._host is None else self._host.plus(now.host - last.host)
        if last.loop and now.loop:
            self._loop_ran_s += now.loop.ran_s - last.loop.ran_s
            self._loop_queued_s += now.loop.queued_s - last.loop.queued_s
        # A worker that ended took its counters along, so such an interval does not count for any of them.
        if last.workers and last.workers.keys() <= now.workers.keys():
            self._workers_wall_s += now.time - last.time
            self._worker_s += len(last.workers) * (now.time - last.time)
            for pid, before in last.workers.items():
                self._workers_ran_s += max(now.workers[pid].ran_s - before.ran_s, 0.0)
                for thread, after in now.workers[pid].threads.items():
                    earlier = before.threads.get(thread, _NEW_THREAD)
                    self._threads_ran_s += after.ran_s - earlier.ran_s
                    self._workers_queued_s = (self._workers_queued_s or 0.0) + after.queued_s - earlier.queued_s


def _family_of(pid: int) -> _Family | None:
    try:
        times = psutil.Process(pid).cpu_times()
    except psutil.Error:
        return None
    ran_s, threads = times.user + times.system + times.children_user + times.children_system, {}
    for folder in _thread_folders(pid):
        if own := thread_times(str(folder)):
            threads[folder.name] = own
        for child in filter(None, map(_family_of, _children(folder))):
            ran_s += child.ran_s
            threads |= child.threads
    return _Family(ran_s, threads)


def _thread_folders(pid: int) -> Iterable[Path]:
    with suppress(OSError):
        return list(Path(f"/proc/{pid}/task").iterdir())
    return ()


def _children(thread: Path) -> Iterable[int]:
    """psutil would read every process of the machine to find them."""
    with suppress(OSError):
        return map(int, (thread / "children").read_bytes().split())
    return ()
