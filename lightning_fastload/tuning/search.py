"""Which settings are tried, in which order and for how long. It sees loaders only through `measure`."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_low

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.runtime.host import limits
from lightning_fastload.tuning.curves import choose, knee_workers, worker_curve
from lightning_fastload.tuning.trial import FREE_BACKEND, Options, Trial, TrialRun

Measure = Callable[[Options, float, float], TrialRun]
"""Takes the seconds to measure for and a deadline, past which it raises `OutOfTime`."""

SHORTEST_TRIAL_S, LONGEST_TRIAL_S = 0.5, 60.0
_MOST_RUNS = 3
_REPEATS = 4
_FURTHER_COUNTS = 2
# Workers that are blocked on storage need no core, but each needs memory.
_MOST_WORKERS_PER_CORE, _MOST_WORKERS = 4, 128


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Space:
    given: Options
    backends: Sequence[str]
    workers: Sequence[int] | None
    """None lets the search pick."""
    cores: int
    can_pin: bool = True
    has_free_loader: bool = False


class Search:
    """Sweeps one option at a time, the one that usually matters most first: backend, workers, prefetching, pinning."""

    def __init__(self, space: Space, measure: Measure, budget_s: float, clock: Callable[[], float]) -> None:
        self.trials: dict[Options, Trial] = {}
        self.failed: dict[Options, str] = {}
        self.untried: list[Options] = []
        """Those that the budget did not reach."""
        self._space, self._measure, self._clock = space, measure, clock
        self._deadline = clock() + budget_s
        self._overheads: list[float] = []
        self._to_come = 0

        usual = limits.auto_workers(space.cores)
        counts = _ladder(space.cores) if space.workers is None else set(space.workers)
        # The likeliest first, in case the budget runs out.
        self._counts = sorted(counts, key=lambda count: (abs(math.log((count + 0.5) / (usual + 0.5))), count))

    def run(self) -> None:
        space, given = self._space, self._space.given
        first = [Options(backend, self._counts[0]) for backend in space.backends]
        first.sort(key=lambda options: options.backend != given.backend)
        if given.backend in space.backends and (space.workers is None or given.num_workers in space.workers):
            first = list(dict.fromkeys([given, *first]))
        further = _FURTHER_COUNTS if space.workers is None else 0
        last = 2 + space.can_pin + space.has_free_loader + _REPEATS
        self._to_come = len(first) + len(self._counts) - 1 + further + last
        for options in first:
            self._try(options)

        compared = [trial for trial in self.trials.values() if trial.options.num_workers == self._counts[0]]
        backend = choose(compared or list(self.trials.values()), given.backend).options.backend
        for count in self._counts[1:]:
            self._try(Options(backend, count))
        if space.workers is None:
            self._close_in_on_knee(backend)

        self._to_come = last
        if curve := {n: each for n, each in worker_curve(list(self.trials.values()), backend).items() if n > 0}:
            workers = knee_workers(curve)
            for depth in (4 * workers, workers):
                self._try(Options(backend, workers, prefetch_batches=depth))
            if space.can_pin:
                self._try(self._best(backend).options._replace(pin_workers=True))
        if space.has_free_loader:
            self._try(Options(FREE_BACKEND, 0))
        self._confirm()

    def _best(self, backend: str) -> Trial:
        trials = [trial for options, trial in self.trials.items() if options.backend == backend and options.num_workers]
        return choose(trials, backend)

    def _close_in_on_knee(self, backend: str) -> None:
        """Double the workers while that helps, and then halve the gap below the knee."""
        cores = self._space.cores
        most = min(_MOST_WORKERS_PER_CORE * cores, max(cores, _MOST_WORKERS))
        while curve := worker_curve(list(self.trials.values()), backend):
            knee = knee_workers(curve)
            if knee < max(curve):
                below = max((count for count in curve if count < knee), default=knee)
                if knee - below > 1:
                    self._try(Options(backend, (below + knee) // 2))
                return
            self._to_come += 1
            if not self._try(Options(backend, min(2 * knee, most))):
                return

    def _confirm(self) -> None:
        """One lucky run must not decide, so the fastest setting, the chosen one and the given one run again."""
        for left in range(_REPEATS, 0, -1):
            real = [trial for options, trial in self.trials.items() if options.backend != FREE_BACKEND]
            fastest, given = max(real, key=lambda trial: trial.samples_per_s), self.trials.get(self._space.given)
            finalists = [fastest, choose(real, self._space.given.backend), *([given] if given in real else [])]
            trial = min(filter(None, finalists), key=lambda trial: len(trial.runs))
            self._to_come = left
            if len(trial.runs) >= _MOST_RUNS:
                return
            with suppress(OutOfTime, FastloadError):
                trial.runs.append(self._run(trial.options))

    def _try(self, options: Options) -> bool:
        """Whether this gave a new trial."""
        try:
            if options not in (*self.trials, *self.failed, *self.untried):
                self.trials[options] = Trial(options, [self._run(options)])
                return True
        except OutOfTime:
            self.untried.append(options)
        except FastloadError as error:
            if not self.trials:
                raise
            self.failed[options] = str(error)
        finally:
            self._to_come = max(self._to_come - 1, 1)
        return False

    def _run(self, options: Options) -> TrialRun:
        started, overhead_s = self._clock(), median_low(self._overheads or [0.0])
        left_s = self._deadline - started
        if self.trials and left_s < overhead_s + SHORTEST_TRIAL_S:
            raise OutOfTime
        # Half a share is spare, so that the last trial does not end right at the deadline.
        seconds = min(max(left_s / (self._to_come + 0.5) - overhead_s, SHORTEST_TRIAL_S), LONGEST_TRIAL_S)
        run = self._measure(options, seconds, self._deadline if self.trials else math.inf)
        self._overheads.append(max(self._clock() - started - seconds, 0.0))
        return run


def _ladder(cores: int) -> set[int]:
    return {0, *(2**power for power in range((cores - 1).bit_length())), cores if cores <= 4 else cores - 1}
