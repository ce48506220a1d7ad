"""Which settings are tried, in which order and for how long. It sees loaders only through `measure`."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_low
from typing import Any

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.runtime.host import limits
from lightning_fastload.tuning.curves import candidates, choose, knee_workers, worker_curve
from lightning_fastload.tuning.trial import FREE_BACKEND, Measurement, Options, Setting, Trial, TrialRun

Measure = Callable[[Setting, float, float], TrialRun]
"""Takes the seconds to measure for and a deadline, past which it raises `OutOfTime`."""

SHORTEST_TRIAL_S, LONGEST_TRIAL_S = 0.5, 60.0
_MOST_RUNS = 3
_REPEATS = 4
_DEPTHS = (4, 1)
_FURTHER_COUNTS = 2
_MOST_FAILURES_IN_VAIN = 3


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Space:
    given: Setting
    backends: Sequence[str]
    workers: Sequence[int] | None
    """None lets the search pick."""
    cores: int
    can_pin: bool = True
    has_free_loader: bool = False
    alternatives: Sequence[str] = ()
    """This package's DataModules that a foreign loader is tried under, with the workers that were best for it."""
    is_fixed: bool = False
    """Whether nothing but the given setting can run."""
    given_must_run: bool = True
    """Whether a failure of the first trial is raised, and not only noted."""


class Search:
    """Sweeps one option at a time, the one that usually matters most first: backend, workers, prefetching, pinning."""

    def __init__(
        self,
        space: Space,
        measure: Measure,
        budget_s: float,
        clock: Callable[[], float],
        failed: Mapping[Setting, str] | None = None,
    ) -> None:
        self.trials: dict[Setting, Trial] = {}
        self.failed = dict(failed or {})
        self.untried: list[Setting] = []
        """Those that the budget did not reach."""
        self._space, self._measure, self._clock = space, measure, clock
        self._deadline = clock() + budget_s
        self._overheads: list[float] = []
        self._to_come = self._attempts = 0

        usual = limits.auto_workers(space.cores)
        counts = _ladder(space.cores) if space.workers is None else set(space.workers)
        # The likeliest first, in case the budget runs out.
        self._counts = sorted(counts, key=lambda count: (abs(math.log((count + 0.5) / (usual + 0.5))), count))

    def run(self) -> None:
        space, given = self._space, self._space.given
        if space.is_fixed:
            self._to_come = _MOST_RUNS
            self._try(given)
        elif backend := self._sweep_workers():
            self._refine(backend)
        if self.trials:
            self._confirm()

    @property
    def _trials_after_workers(self) -> int:
        space = self._space
        switches = space.given.switches(space.can_pin)
        return len(_DEPTHS) + len(switches) + space.has_free_loader + len(space.alternatives) + _REPEATS

    def _sweep_workers(self) -> str | None:
        """Returns the best backend, unless nothing ran."""
        space, given = self._space, self._space.given
        first = [given.plain(backend, self._counts[0]) for backend in space.backends]
        first.sort(key=lambda options: options.backend != given.backend)
        # A foreign loader's gain is told against what it has now.
        is_wanted = space.workers is None or given.num_workers in space.workers or not space.given_must_run
        if given.backend in space.backends and is_wanted:
            first = list(dict.fromkeys([given, *first]))
        further = _FURTHER_COUNTS if space.workers is None else 0
        self._to_come = len(first) + len(self._counts) - 1 + further + self._trials_after_workers
        for options in first:
            self._try(options)
        if not self.trials and 0 in self._counts:  # What fails in workers may work without.
            self._try(given.plain(given.backend, 0))

        compared = [trial for trial in self.trials.values() if trial.options.num_workers == self._counts[0]]
        backend = (
            choose(compared or list(self.trials.values()), given).options.backend if self.trials else given.backend
        )
        for count in self._counts[1:]:
            self._try(given.plain(backend, count))
        if space.workers is None:
            self._close_in_on_knee(backend)
        return backend if self.trials else None

    def _refine(self, backend: str) -> None:
        space, self._to_come = self._space, self._trials_after_workers
        # These come first, as they may gain the most.
        for name in space.alternatives:
            self._try(Options(name, choose(list(self.trials.values()), space.given).options.num_workers))
        if curve := {n: each for n, each in self._curve(backend).items() if n > 0}:
            for depth in _DEPTHS:
                self._try(space.given.plain(backend, knee_workers(curve)).with_depth(depth))
            for switch in space.given.switches(space.can_pin):
                best: Any = self._best(backend).options
                self._try(best._replace(**{switch: not getattr(best, switch)}))
        if space.has_free_loader:
            self._try(Options(FREE_BACKEND, 0))

    def _curve(self, backend: str) -> dict[int, Measurement]:
        return worker_curve(list(self.trials.values()), self._space.given.plain(backend, 1))

    def _best(self, backend: str) -> Trial:
        trials = [trial for options, trial in self.trials.items() if options.backend == backend and options.num_workers]
        return choose(trials, self._space.given)

    def _close_in_on_knee(self, backend: str) -> None:
        """Double the workers while that helps, and then halve the gap below the knee."""
        most = limits.most_workers(self._space.cores)
        while curve := self._curve(backend):
            knee = knee_workers(curve)
            if knee < max(curve):
                below = max((count for count in curve if count < knee), default=knee)
                if knee - below > 1:
                    self._try(self._space.given.plain(backend, (below + knee) // 2))
                return
            self._to_come += 1
            if not self._try(self._space.given.plain(backend, min(2 * knee, most))):
                return

    def _confirm(self) -> None:
        """One lucky run must not decide, so the fastest setting, the chosen one and the given one run again."""
        for left in range(_REPEATS, 0, -1):
            real = candidates(list(self.trials.values()), self._space.given)
            fastest, given = max(real, key=lambda trial: trial.samples_per_s), self.trials.get(self._space.given)
            finalists = [fastest, choose(real, self._space.given), *([given] if given in real else [])]
            finalists += [
                trial for options, trial in self.trials.items() if options.backend in self._space.alternatives
            ]
            trial = min(filter(None, finalists), key=lambda trial: len(trial.runs))
            self._to_come = left
            if len(trial.runs) >= _MOST_RUNS:
                return
            with suppress(OutOfTime, FastloadError):
                trial.runs.append(self._run(trial.options))

    def _try(self, options: Setting) -> bool:
        """Whether this gave a new trial."""
        try:
            is_hopeless = not self.trials and self._attempts >= _MOST_FAILURES_IN_VAIN
            if options not in (*self.trials, *self.failed, *self.untried) and not is_hopeless:
                self.trials[options] = Trial(options, [self._run(options)])
                return True
        except OutOfTime:
            self.untried.append(options)
        except FastloadError as error:
            if not self.trials and self._space.given_must_run:
                raise
            self.failed[options] = str(error)
        finally:
            self._to_come = max(self._to_come - 1, 1)
        return False

    def _run(self, options: Setting) -> TrialRun:
        started, overhead_s = self._clock(), median_low(self._overheads or [0.0])
        left_s = self._deadline - started
        is_first = not self._attempts and (self._space.given_must_run or not self.failed)
        if not is_first and left_s < overhead_s + SHORTEST_TRIAL_S:
            raise OutOfTime
        # Half a share is spare, so that the last trial does not end right at the deadline.
        seconds = min(max(left_s / (self._to_come + 0.5) - overhead_s, SHORTEST_TRIAL_S), LONGEST_TRIAL_S)
        self._attempts += 1
        run = self._measure(options, seconds, math.inf if is_first else self._deadline)
        self._overheads.append(max(self._clock() - started - seconds, 0.0))
        return run


def _ladder(cores: int) -> set[int]:
    return {0, *(2**power for power in range((cores - 1).bit_length())), cores if cores <= 4 else cores - 1}
