"""Timing one pass of a loop. The callbacks, `LoaderMonitor` and `tune` all drive this."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import torch

from lightning_fastload.core.spans import BatchTrace, Telemetry
from lightning_fastload.monitor.capture.batches import contents
from lightning_fastload.monitor.capture.cpu_usage import CpuSampler
from lightning_fastload.monitor.capture.cuda_clock import QueuedSteps
from lightning_fastload.monitor.capture.graph_libraries import LazyFeatures
from lightning_fastload.monitor.capture.loaders import LoaderGroup
from lightning_fastload.monitor.capture.stopwatch import Stopwatch, TurnStamps
from lightning_fastload.monitor.measure.accumulator import StatsAccumulator
from lightning_fastload.monitor.measure.stats import PassStats
from lightning_fastload.monitor.measure.timeline import Step

# Between two steps this code is out of the CPU's caches, so adding up many turns at once is several times cheaper.
_TURNS_PER_FLUSH = 32


@dataclass
class AcrossPasses:
    """What the passes of one Trainer's run, or of one `LoaderMonitor`, share."""

    rank: int = 0
    local_ranks: int = 1
    timeline_steps: int = 0
    stages_seen: set[str] = field(default_factory=set)
    stages_seen_building: set[str] = field(default_factory=set)
    """Those whose foreign loaders came from a `*_dataloader` hook, so that their set-up time is known."""
    setups_reported: "WeakValueDictionary[int, Telemetry]" = field(default_factory=WeakValueDictionary)
    """Our loaders whose set-up time has been charged to a pass, by `id`."""
    step_times: dict[int, dict[str, float]] = field(default_factory=dict)
    """Those of the latest training loader, by its telemetry's `id`. They are measured only for a record."""


class _LoaderPass:
    """The part of a pass that goes over one of its loaders, or over all if they are combined."""

    def __init__(self, loaders: LoaderGroup, accumulator: StatsAccumulator) -> None:
        self.loaders = loaders
        self.cpu = CpuSampler(loaders.worker_pids)
        self.pending: list[tuple[TurnStamps, list[BatchTrace], int | None, float]] = []
        """Turns that are still to be added up, each with its traces, its samples and its `Step.away_s`."""
        self._accumulator = accumulator
        self._queued = QueuedSteps()

    def flush(self, wait: bool = False) -> None:
        """Add up the pending turns, as far as the device has finished them."""
        on_cuda = self._accumulator.stats.setting.device == "cuda"
        for turn, traces, samples, away_s in self.pending:
            host, spans = turn.host(), [span for trace in traces for span in trace.spans]
            if self.loaders.ours:
                samples = sum(trace.samples for trace in traces)
            elif self.loaders.loads_while_waiting:
                spans = list(turn.loads)
            step = Step(host, host, samples, spans, (), turn.wait_cpu_s, away_s)
            if on_cuda:
                self._queued.add(step, turn.marks(trace.copy for trace in traces if trace.copy))
            else:
                self._accumulator.add(step)
        self.pending.clear()
        for step in self._queued.finished(wait):
            self._accumulator.add(step)

    def finish(self, wait: bool) -> PassStats:
        self.cpu.pause()
        self._accumulator.stats.usage = self.cpu.usage()
        self.flush(wait)
        return self._accumulator.finish()


class PassTimer:
    """Makes statistics from the turns of its stopwatch, apart for each loader that the pass goes over in turn.

    Where loaders take turns, an `index` names one of them. It is None where they make each batch together.

    Args:
        build_s: Time spent building the loaders since the stage's previous pass, if that was seen.
    """

    def __init__(
        self,
        stage: str,
        loaders: Sequence[Any],
        device: torch.device,
        shared: AcrossPasses,
        build_s: float | None = None,
    ) -> None:
        self.all_loaders = LoaderGroup(loaders)
        self.stopwatch = Stopwatch(device, times_loads=self.all_loaders.any_loads_while_waiting)
        self.opening_s = 0.0
        """Time spent making the first loader's iterator."""
        self._stage, self._loaders, self._device, self._shared, self._build_s = stage, loaders, device, shared, build_s
        self._groups: dict[int | None, LoaderGroup] = {None: self.all_loaders}
        self._parts: dict[int | None, _LoaderPass] = {}
        self._latest_part: _LoaderPass | None = None
        # What is known about the current turn's batch.
        self._traces: list[BatchTrace] = []
        self._inspected = False
        self._samples: int | None = None
        self._lazy_features: LazyFeatures | None = None
        # The time in nested passes.
        self._away_since: float | None = None
        self._away_s = self._came_back_at = 0.0

        self._listener = self._traces.append
        for telemetry in self.all_loaders.telemetries:
            telemetry.listeners.append(self._listener)

    def inspect(self, batch: Any, index: int | None = None) -> None:
        """Look at a batch before the step can change it."""
        loaders, self._inspected = self._groups.get(index) or self._group(index), True
        if not loaders.ours:
            self._samples = loaders.count_samples(batch)
            if index not in self._parts:
                self._lazy_features = LazyFeatures(contents(batch))

    def commit_turn(self, batch: Any = None, index: int | None = None) -> None:
        """Count the turn that has just ended. `batch` is looked at if `inspect` was not called."""
        turn = self.stopwatch.turn
        if turn.end is None:  # Lightning runs no step for a batch that is None.
            self.stopwatch.end()
        part = self._parts.get(index) or self._begin_part(index, turn.host().asked)
        samples = self._samples if self._inspected else part.loaders.count_samples(batch)
        away_s = 0.0
        # A nested pass that ran within this turn belongs before the next.
        if self._away_s and self._came_back_at <= turn.host().asked:
            away_s, self._away_s = self._away_s, 0.0
        part.pending.append((turn, self._traces.copy(), samples, away_s))
        self.reset_turn()
        if len(part.pending) >= _TURNS_PER_FLUSH:
            part.flush()
        if self._away_since is not None or time.perf_counter() >= part.cpu.due:
            self._away_since = None  # A pass that is still open runs beside this one, and is not nested.
            part.cpu.sample()

    def reset_turn(self) -> None:
        self.stopwatch.turn = TurnStamps()
        self._traces.clear()
        self._inspected = False
        self._samples = self._lazy_features = None

    def begin_nested_pass(self, since: float) -> None:
        self._away_since = since
        if self._latest_part is not None:
            self._latest_part.cpu.pause()

    def end_nested_pass(self) -> None:
        if self._away_since is not None:
            self._came_back_at = time.perf_counter()
            self._away_s += self._came_back_at - self._away_since
            self._away_since = None
            if self._latest_part is not None:
                self._latest_part.cpu.sample()

    def stop_listening(self) -> None:
        for telemetry in self.all_loaders.telemetries:
            telemetry.listeners[:] = [each for each in telemetry.listeners if each is not self._listener]

    def finish(self, wait: bool = True) -> list[PassStats]:
        """End the pass. With `wait`, the steps that the device has not finished yet are waited for, once."""
        self.stop_listening()
        stats, shared = [part.finish(wait) for part in self._parts.values()], self._shared
        is_recorded = shared.timeline_steps and shared.rank == 0
        if stats and wait and is_recorded and self._stage == "train" and self.all_loaders.ours:
            stats[0].step_times = self._step_times()
        return stats

    def _step_times(self) -> dict[str, float]:
        if (key := id(self.all_loaders.telemetries[0])) not in self._shared.step_times:
            self._shared.step_times = {key: self.all_loaders.time_steps()}
        return self._shared.step_times[key]

    def _group(self, index: int | None) -> LoaderGroup:
        if index is not None and index not in self._groups:
            self._groups[index] = LoaderGroup([self._loaders[index]])
        return self._groups[index]

    def _begin_part(self, index: int | None, first_asked: float) -> _LoaderPass:
        shared, loaders = self._shared, self._group(index)
        stage = self._stage if index is None else f"{self._stage}_{index}"
        stats = PassStats(
            stage,
            shared.rank,
            began=time.time() - (time.perf_counter() - first_asked),
            setting=loaders.setting(self._device, shared.local_ranks),
            advice=loaders.advice,
            repeated=stage in shared.stages_seen,
            setup_s=self._charge_setup(stage, loaders),
            lazy_features=self._lazy_features.fetched() if self._lazy_features else [],
        )
        shared.stages_seen.add(stage)
        if self._latest_part is not None:
            self._latest_part.cpu.pause()
        opening_s = 0.0 if self._parts else self.opening_s
        part = _LoaderPass(loaders, StatsAccumulator(stats, opening_s, shared.timeline_steps))
        self._latest_part = self._parts[index] = part
        part.cpu.sample()
        return part

    def _charge_setup(self, stage: str, loaders: LoaderGroup) -> float | None:
        """The set-up time that no earlier pass has reported. None if it is not known."""
        shared = self._shared
        if loaders.telemetries:
            unreported = {id(each): each for each in loaders.telemetries if id(each) not in shared.setups_reported}
            shared.setups_reported.update(unreported)
            return float(sum(each.setup_s for each in unreported.values()))
        # One hook builds all the loaders of a stage, so its time goes to the first.
        if not self._parts and (self._build_s is not None or stage in shared.stages_seen_building):
            shared.stages_seen_building.add(stage)
            return self._build_s or 0.0
        return None
