"""Reading the trials: the best setting, the knee of a curve of workers, and what limits it there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lightning_fastload.monitor.diagnose.advice import SPLIT_CORES, advice_for
from lightning_fastload.monitor.diagnose.causes import QUOTA, UNKNOWN
from lightning_fastload.monitor.diagnose.diagnosis import diagnose
from lightning_fastload.monitor.diagnose.verdict import LIMITING, Finding
from lightning_fastload.monitor.diagnose.workers import CORES_FULL, slowest_phase
from lightning_fastload.monitor.measure.stats import PassStats
from lightning_fastload.tuning.trial import FREE_BACKEND, Measurement, Setting, Trial

TIE = 0.05
"""Speeds that are closer than this count as equal."""

_BEYOND_WORKERS = ("main_process", "pageable_copies", "small_copies", "bus_limited")


@dataclass(frozen=True)
class Knee:
    """The fewest workers that are as fast as any number, and why more do not help."""

    options: Setting
    samples_per_s: float
    limit: Finding


def candidates(trials: Sequence[Trial], given: Setting) -> list[Trial]:
    """Those whose settings the tuned object can take."""
    return [each for each in trials if type(each.options) is type(given) and each.options.backend != FREE_BACKEND]


def choose(trials: Sequence[Trial], given: Setting) -> Trial:
    """Of the fastest settings the plainest, then that with the fewest workers, then that with the most headroom."""
    real = candidates(trials, given)
    top = max(trial.samples_per_s for trial in real)

    def cost(trial: Trial) -> tuple[float, ...]:
        headroom = trial.alone.samples_per_s if trial.alone else 0.0
        return *trial.options.oddness(given), -headroom * (1 + TIE * (trial.options.backend == given.backend))

    return min((trial for trial in real if trial.samples_per_s >= (1 - TIE) * top), key=cost)


def worker_curve(trials: Sequence[Trial], like: Setting, alone: bool = False) -> dict[int, Measurement]:
    """By number of workers, with the other options at their defaults. With the step if there is one, unless `alone`."""
    return {
        trial.options.num_workers: measurement
        for trial in sorted(trials, key=lambda trial: trial.options.num_workers)
        if trial.options == like.plain(like.backend, trial.options.num_workers)
        and (measurement := trial.alone if alone else trial.with_step or trial.alone)
    }


def knee_workers(curve: Mapping[int, Measurement]) -> int:
    top = max(each.samples_per_s for each in curve.values())
    return min(workers for workers, each in curve.items() if each.samples_per_s >= (1 - TIE) * top)


def find_knee(curve: Mapping[int, Measurement], like: Setting) -> Knee | None:
    if len(curve) < 2:
        return None
    workers = knee_workers(curve)
    more = min((count for count in curve if count > workers), default=None)
    return Knee(like.plain(like.backend, workers), curve[workers].samples_per_s, _limit(curve, workers, more))


def _limit(curve: Mapping[int, Measurement], workers: int, more: int | None) -> Finding:
    # A loader that still waits at the knee shows its limit best with the further workers that did not help.
    is_starved = curve[workers].starved_fraction >= LIMITING
    seen = curve[more if is_starved and more is not None else workers]
    finding = diagnose([seen.stats], epoch=0).findings[0]
    if finding.code == "main_process" and seen.starved_fraction >= LIMITING:
        evidence = (
            f"With {seen.stats.setting.workers} worker(s) it used {seen.trainer_cpu_percent:.0f}% of a core, and they "
            f"used {seen.worker_cpu_percent:.0f}%."
        )
        return replace(finding, evidence=evidence)
    if finding.code in _BEYOND_WORKERS:
        return finding
    if not is_starved:
        evidence = f"The device waits for batches for {seen.starved_fraction:.0%} of the time."
        return Finding("step", "The step is the limit.", evidence, "Work on the step, or get a faster device.")

    phase, phase_evidence, cause = slowest_phase(seen.stats)
    advice = advice_for(phase, seen.stats) or "Make a sample cheaper to load."
    cores, used = seen.stats.setting.cores, (seen.trainer_cpu_percent + seen.worker_cpu_percent) / 100
    queued = seen.stats.usage.workers_queued or 0.0
    if cause.name == QUOTA:
        summary, advice = "The container's CPU quota is used up.", f"Raise its limit. {advice}"
        return Finding("cores", summary, cause.evidence.strip(), advice, phase, cause=QUOTA)
    if used + queued >= CORES_FULL * cores and phase != "storage":
        evidence = f"With {more or workers} worker(s), the run used {used:.1f} of {cores} core(s)"
        evidence += f", and {queued:.1f} worker(s) on average queued for one." if queued >= 0.1 else "."
        return Finding("cores", "The cores are full.", evidence + phase_evidence, f"Get more cores. {advice}", phase)
    if more is None:
        evidence = f"No more than {workers} were tried.{phase_evidence}"
        return Finding("workers", "More workers may still help.", evidence, f"Try more. {advice}", phase)
    if finding.code == "shallow_queue":
        return finding
    before_and_after = (curve[workers].stats, seen.stats)
    if seen.starved_fraction < LIMITING:
        before_ms, after_ms = (each.ms_per_step(each.device.step) for each in before_and_after)
        evidence = f"With {more} worker(s), a step took {after_ms:,.1f} ms instead of {before_ms:,.1f}."
        if seen.stats.setting.compute_threads > 1:
            advice = SPLIT_CORES
        return Finding("contention", "Loading slows the step as much as it saves.", evidence, advice, phase)
    before_ms, after_ms = (_making_ms(each) for each in before_and_after)
    evidence = f"With {more} worker(s), making a batch took {after_ms:,.1f} ms instead of {before_ms:,.1f}"
    evidence += f", and the run used {used:.1f} of {cores} core(s)."
    if phase == "storage":
        summary = "The workers queue for the storage, or for a lock."
        return Finding("storage", summary, evidence, "Move the data to a faster disk, or store it smaller.", phase)
    if cause.name == UNKNOWN:
        return Finding("unknown", "Why more workers do not help is not known.", evidence, advice, phase, cause=UNKNOWN)
    summary = "The workers slow each other through something that they share, such as memory bandwidth or the GIL."
    return Finding("contention", summary, evidence, advice, phase)


def _making_ms(stats: PassStats) -> float:
    """How long one worker takes for a batch. A foreign loader's do not tell, but while it starves all are at work."""
    return stats.ms_per_step(sum(stats.phases.values()) or max(stats.setting.workers or 0, 1) * stats.device.elapsed)
