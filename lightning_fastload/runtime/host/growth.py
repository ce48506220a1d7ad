"""`num_workers="auto"` during a run: more workers while the loop waits for them and they mostly sleep."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from lightning_fastload.core.log import log
from lightning_fastload.core.spans import Span
from lightning_fastload.runtime.host.load import Host, HostTimes

_STARVED = 0.1
_ASLEEP = 0.5
# Below this, something else holds the workers back, such as the memory budget for batches.
_OCCUPIED = 0.6
_FEWEST_BATCHES, _SHORTEST_WINDOW_S = 2, 0.25
# The gain of a smaller step would drown in the noise.
_SMALLEST_FACTOR, _LARGEST_FACTOR = 1.2, 4
# What is left for batches that take longer than the average.
_HEADROOM = 1.15
# The gain for which new workers stay, and the share of their full gain for which yet more are tried.
_WORTHWHILE_GAIN, _PROMISING_SHARE = 1.15, 0.5
# Samples no longer wait if they are blocked for this share of their CPU time, as when the page cache has them by now.
_HARDLY_BLOCKED = 0.25


class _Change(NamedTuple):
    workers_before: int
    rate_before: float
    is_doubted: bool = False
    """Whether a first window showed too little gain. New workers may have been opening their files in it."""


@dataclass
class _Window:
    """Some whole rounds of one batch per worker."""

    opened: float
    host: HostTimes
    samples: int = 0
    waited_s: float = 0.0
    pauses_s: list[float] = field(default_factory=list)
    """From each batch until the next was asked for."""
    working_s: float = 0.0
    running_s: float = 0.0
    queued_s: float = 0.0

    @property
    def seconds(self) -> float:
        """Without the long pauses in which the loop validates or saves."""
        return self.waited_s + len(self.pauses_s) * median(self.pauses_s)

    @property
    def blocked_s(self) -> float:
        return self.working_s - self.running_s - self.queued_s


@dataclass
class Allowance:
    """Shared by the splits that use one pool."""

    most: int
    host: Host


class Growth:
    """Is told of one split's batches, and says when the number of workers should change."""

    def __init__(self, allowance: Allowance, worker_pids: Callable[[], Sequence[int]]) -> None:
        self._allowance, self._worker_pids = allowance, worker_pids
        self._window: _Window | None = None
        self._change: _Change | None = None
        self._workers = 0
        self._grown_from = allowance.most
        """A split takes back only the workers that it added, or two that differ would undo each other's changes."""
        self._changed_at = self._received = -math.inf

    def after_batch(self, workers: int, samples: int, span: Span, asked: float, received: float) -> int:
        """How many workers there should be from now on."""
        pause_s, self._received = asked - self._received, received
        if workers != self._workers:  # At the start, or because of another split.
            self._workers, self._window, self._change = workers, None, None
        if self._allowance.most <= workers <= self._grown_from or span.cpu_s is None:
            return workers
        if (window := self._window) is None:
            if span.start >= self._changed_at:
                self._window = _Window(received, self._allowance.host.times())
            return workers
        window.samples += samples
        window.waited_s += received - asked
        window.pauses_s.append(pause_s)
        window.working_s += span.end - span.start
        window.running_s += span.cpu_s + span.helpers_s
        window.queued_s += span.queued_s or 0.0
        batches = len(window.pauses_s)
        if batches < _FEWEST_BATCHES or batches % workers or received - window.opened < _SHORTEST_WINDOW_S:
            return workers
        self._window = _Window(received, self._allowance.host.times())
        self._workers = self._judge(workers, window, self._window.host - window.host)
        if self._workers != workers:
            self._window, self._changed_at = None, received
        return self._workers

    def _judge(self, workers: int, window: _Window, host: HostTimes) -> int:
        starved = window.waited_s / window.seconds
        is_occupied = window.working_s >= _OCCUPIED * workers * window.seconds
        # The workers' own clocks are steadier than the loop's, which gets batches in bursts.
        rate = window.samples / (window.working_s / workers if is_occupied else window.seconds)
        change, self._change = self._change, None
        if workers > self._grown_from and window.blocked_s < _HARDLY_BLOCKED * window.running_s:
            fewer, self._grown_from = self._grown_from, self._allowance.most
            log.info('num_workers="auto" goes back from %d to %d: the workers are no longer blocked', workers, fewer)
            return fewer
        if change is not None:
            gain, full_gain = rate / change.rate_before, workers / change.workers_before
            if starved >= _STARVED and gain - 1 < _PROMISING_SHARE * (full_gain - 1):
                if not change.is_doubted:
                    self._change = change._replace(is_doubted=True)
                    return workers
                return self._settle(workers, change.workers_before, gain)
        asleep = window.blocked_s / window.working_s
        if starved < _STARVED or asleep < _ASLEEP or not is_occupied:
            return workers

        allowance = self._allowance
        cores_per_worker = max(window.running_s / window.working_s, 1e-3)
        wanted = min(
            math.ceil(workers * min(_HEADROOM / max(1 - starved, 1e-3), _LARGEST_FACTOR)),
            workers + int(allowance.host.spare_cores(host, workers * cores_per_worker) / cores_per_worker),
            allowance.most,
        )
        if wanted >= _SMALLEST_FACTOR * workers:
            wanted = min(wanted, workers + allowance.host.room_for_more(self._worker_pids()))
        if wanted < _SMALLEST_FACTOR * workers:
            return workers
        self._change, self._grown_from = _Change(workers, rate), min(self._grown_from, workers)
        log.info(
            'num_workers="auto" goes from %d to %d: the loop waited for batches for %.0f%% of the time, and the '
            "workers were blocked for %.0f%% of theirs",
            *(workers, wanted, 100 * starved, 100 * asleep),
        )
        return wanted

    def _settle(self, workers: int, before: int, gain: float) -> int:
        self._allowance.most = workers if gain >= _WORTHWHILE_GAIN else before
        if self._allowance.most < workers:
            message = 'num_workers="auto" goes back from %d to %d, and stays: the further workers gave %.2fx the speed'
            log.info(message, workers, before, gain)
        return self._allowance.most
