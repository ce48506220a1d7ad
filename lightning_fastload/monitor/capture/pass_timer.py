"""Measuring one pass of a loop. The callbacks and `LoaderMonitor` both drive this."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import torch

from lightning_fastload.core.spans import MAIN_LANE, BatchTrace, Span, Telemetry
from lightning_fastload.monitor.capture.batches import LazyFeatures
from lightning_fastload.monitor.capture.cpu_usage import UsageSampler
from lightning_fastload.monitor.capture.cuda_clock import Backlog
from lightning_fastload.monitor.capture.loaders import Subject
from lightning_fastload.monitor.capture.stopwatch import Reading, Stopwatch
from lightning_fastload.monitor.measure.accumulator import Tally
from lightning_fastload.monitor.measure.stats import Stats
from lightning_fastload.monitor.measure.timeline import Moments, Step

# Between two steps this code is out of the CPU's caches, so counting many turns at once is several times cheaper.
_TURNS_PER_COUNT = 32


@dataclass
class Run:
    """What the passes of one run share."""

    rank: int = 0
    local_ranks: int = 1
    timeline_steps: int = 0
    stages: set[str] = field(default_factory=set)
    """Those that have had a pass."""
    built: set[str] = field(default_factory=set)
    """The stages whose loaders were seen being built."""
    charged: "WeakValueDictionary[int, Telemetry]" = field(default_factory=WeakValueDictionary)
    """The loaders whose set-up time has been reported."""


class _Leg:
    """The part of a pass that goes over one of its loaders."""

    def __init__(self, subject: Subject, stats: Stats, tally: Tally) -> None:
        self.subject, self.stats, self.tally = subject, stats, tally
        self.sampler = UsageSampler(subject.worker_pids)
        self.turns: list[tuple[Reading, list[BatchTrace], int | None, float]] = []
        """Each with its traces, samples and time away, as yet uncounted."""
        self._backlog = Backlog()

    def count(self, wait: bool = False) -> None:
        """Tally the turns, as far as the device has finished them."""
        for reading, traces, samples, away_s in self.turns:
            host, spans = reading.host(), [span for trace in traces for span in trace.spans]
            if self.subject.ours:
                samples = sum(trace.samples for trace in traces)
            elif self.subject.loads_while_waiting:
                spans = [Span(MAIN_LANE, *pause, {}) for pause in host.pauses or [(host.asked, host.received)]]
            step = Step(host, host, samples, spans, (), reading.wait_cpu_s, away_s)
            if self.stats.setting.device == "cuda":
                self._backlog.add(step, reading.marks(trace.copy for trace in traces if trace.copy))
            else:
                self.tally.add(step)
        self.turns.clear()
        for step in self._backlog.finished(wait):
            self.tally.add(step)


class Meter:
    """Turns the readings of its stopwatch into statistics, for each loader that the pass goes over in turn.

    Args:
        build_s: Time spent building the loaders since the stage's previous pass, if that was seen.
    """

    def __init__(
        self, stage: str, loaders: Sequence[Any], device: torch.device, run: Run, build_s: float | None = None
    ) -> None:
        self.stopwatch = Stopwatch(device)
        self.opening_s = 0.0
        """Time spent making the first loader's iterator."""
        self._stage, self._loaders, self._device, self._run, self._build_s = stage, loaders, device, run, build_s
        self._all = Subject(loaders)
        self._subjects: dict[int | None, Subject] = {None: self._all}
        self._legs: dict[int | None, _Leg] = {}
        self._leg: _Leg | None = None
        self._traces: list[BatchTrace] = []
        self._samples: int | None = None
        self._seen = False
        self._lazy: LazyFeatures | None = None
        self._away_since: float | None = None
        self._away_s = self._came_back = 0.0
        self._listener = self._traces.append
        for telemetry in self._all.telemetries:
            telemetry.listeners.append(self._listener)

    @property
    def ours(self) -> bool:
        return self._all.ours

    def see(self, batch: Any, index: int | None = None) -> None:
        """Look at a batch before the step can change it. `index` is its loader's, if they take turns."""
        subject, self._seen = self._subjects.get(index) or self._subject(index), True
        if not subject.ours:
            self._samples = subject.count_samples(batch)
            if index not in self._legs:
                self._lazy = LazyFeatures(batch)

    def commit(self, batch: Any = None, index: int | None = None) -> None:
        """Count the turn that has just ended. `batch` is looked at if `see` was not called."""
        reading = self.stopwatch.reading
        if reading.end is None:  # Lightning runs no step for a batch that is None.
            self.stopwatch.end()
        leg = self._legs.get(index) or self._begin_leg(index, reading.host())
        samples = self._samples if self._seen else leg.subject.count_samples(batch)
        away_s = 0.0
        # A nested pass that ran within this turn belongs before the next.
        if self._away_s and self._came_back <= reading.host().asked:
            away_s, self._away_s = self._away_s, 0.0
        leg.turns.append((reading, self._traces.copy(), samples, away_s))
        self.discard()
        if len(leg.turns) >= _TURNS_PER_COUNT:
            leg.count()
        if self._away_since is not None or time.perf_counter() >= leg.sampler.due:
            self._away_since = None  # A pass that is still open runs beside this one, and is not nested.
            leg.sampler.sample()

    def discard(self) -> None:
        """Forget the current turn."""
        self.stopwatch.reading = Reading()
        self._traces.clear()
        self._seen, self._samples, self._lazy = False, None, None

    def leave(self, since: float) -> None:
        """A nested pass begins."""
        self._away_since = since
        if self._leg is not None:
            self._leg.sampler.pause()

    def come_back(self) -> None:
        if self._away_since is not None:
            self._came_back = time.perf_counter()
            self._away_s += self._came_back - self._away_since
            self._away_since = None
            if self._leg is not None:
                self._leg.sampler.sample()

    def detach(self) -> None:
        """Stop listening to the loaders."""
        for telemetry in self._all.telemetries:
            telemetry.listeners[:] = [each for each in telemetry.listeners if each is not self._listener]

    def finish(self, wait: bool = True) -> list[Stats]:
        """End the pass. With `wait`, the steps that the device has not finished yet are waited for, once."""
        self.detach()
        for leg in self._legs.values():
            leg.sampler.pause()
            leg.stats.usage = leg.sampler.usage()
            leg.count(wait)
        return [leg.tally.finish() for leg in self._legs.values()]

    def _subject(self, index: int | None) -> Subject:
        if index not in self._subjects:
            self._subjects[index] = Subject([self._loaders[index or 0]])
        return self._subjects[index]

    def _begin_leg(self, index: int | None, first: Moments) -> _Leg:
        run, subject, is_first = self._run, self._subject(index), not self._legs
        stage = self._stage if index is None else f"{self._stage}_{index}"
        stats = Stats(stage, run.rank, subject.setting(self._device, run.local_ranks), repeated=stage in run.stages)
        stats.began = time.time() - (time.perf_counter() - first.asked)
        stats.lazy_features = self._lazy.fetched() if self._lazy else []
        if subject.telemetries:
            stats.setup_s = sum(each.setup_s for each in subject.telemetries if id(each) not in run.charged) or 0.0
            run.charged.update({id(each): each for each in subject.telemetries})
        elif is_first and (self._build_s is not None or stage in run.built):
            stats.setup_s = self._build_s or 0.0
            run.built.add(stage)
        run.stages.add(stage)
        if self._leg is not None:
            self._leg.sampler.pause()
        tally = Tally(stats, self.opening_s if is_first else 0.0, run.timeline_steps)
        leg = self._leg = self._legs[index] = _Leg(subject, stats, tally)
        leg.sampler.sample()
        return leg
