"""Sweeps of described machines, on a clock that only the trials move."""

import pytest

from lightning_fastload.core.errors import FastloadError
from lightning_fastload.monitor.measure.stats import CpuUsage, LoopTimes, PassStats, ProducerGroup, Setting
from lightning_fastload.tuning import bench, search
from lightning_fastload.tuning.findings.result import MachineShare, Tuning
from lightning_fastload.tuning.trial import Measurement, Options, TrialRun

START_UP_S = 2.0


def measured(workers, cores, load_s, step_s=0.0, phase="decode", lanes=None, receive_s=0.0):
    """100 batches of 10 samples. A batch takes a worker `load_s`, and only `lanes` workers advance at once."""
    blocked = phase == "read"
    lanes = min(workers, lanes or (workers if blocked else cores))
    turn_s = max(load_s / lanes, step_s + receive_s) if workers else load_s + step_s
    wait_s, cpu_s = turn_s - step_s, 0.01 * load_s if blocked else load_s
    span_s = load_s * workers / lanes if workers else load_s
    stats = PassStats(setting=Setting(ours=True, workers=workers, cores=cores, device="cuda"), steps=100, samples=1000)
    stats.host = stats.device = LoopTimes(wait=100 * wait_s, step=100 * step_s)
    stats.wait_cpu_s, stats.phases = 100 * (receive_s if workers else cpu_s), {phase: 100 * span_s}
    stats.usage = CpuUsage(main=stats.wait_cpu_s / stats.device.elapsed, workers=cpu_s / turn_s if workers else None)
    group = ProducerGroup(workers, 100 * span_s, 100 * cpu_s, stats.phases, timed_s=100 * span_s, queued_s=0.0)
    stats.producers, stats.in_loop = ([group], ProducerGroup()) if workers else ([], group)
    return Measurement.of(stats)


class Scripted:
    """`loader(options)` gives the arguments of `measured`, or raises."""

    def __init__(self, loader, cores, step_s=None):
        self.loader, self.cores, self.step_s = loader, cores, step_s
        self.now, self.calls = 0.0, []

    def measure(self, options, seconds, deadline):
        self.calls.append(options)
        arguments = self.loader(options)
        self.now = min(self.now + START_UP_S + seconds, deadline)
        if self.now == deadline:
            raise search.OutOfTime
        with_step = self.step_s and measured(options.num_workers, self.cores, **({"step_s": self.step_s} | arguments))
        return TrialRun(measured(options.num_workers, self.cores, **(arguments | {"step_s": 0.0})), with_step)

    def sweep(self, given=Options("cpu", 2), backends=("cpu",), workers=None, budget_s=120):  # noqa: B008
        space = search.Space(given, backends, workers, self.cores)
        found = search.Search(space, self.measure, budget_s, lambda: self.now)
        found.run()
        return Tuning(given, list(found.trials.values()), found.failed, found.untried, MachineShare("cuda", self.cores))


def unavailable(options):
    raise FastloadError(f"{options.backend} is not installed.")


def shorten_trials(monkeypatch: pytest.MonkeyPatch, seconds=0.05, repeats=0):
    """For real sweeps: with a generous budget every setting is then reached, however busy the machine is."""
    monkeypatch.setattr(search, "LONGEST_TRIAL_S", seconds)
    monkeypatch.setattr(search, "_REPEATS", repeats)
    monkeypatch.setattr(bench, "LONGEST_PROFILE_S", seconds)
