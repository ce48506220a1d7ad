"""What the producers of a pass did: how busy they were, with which phase, and whether they competed for cores."""

from typing import NamedTuple

from lightning_fastload.monitor.diagnose.advice import SPLIT_CORES
from lightning_fastload.monitor.diagnose.causes import SHORTEST_WATCH_S, STORAGE, Cause, busiest, cause_of
from lightning_fastload.monitor.diagnose.verdict import LIMITING, Finding
from lightning_fastload.monitor.measure.stats import PassStats

CORES_FULL = 0.85
"""The share of a rank's cores from which they count as full."""

# Workers are in each other's way if they queue for a core this long for each second that they run,
_QUEUED_PER_RUNNING = 0.25
# and if at least this many do so on average.
_FEWEST_QUEUED = 0.5
# Full cores are blamed on the workers only if these use this share of them.
_WORKERS_SHARE = 0.25


class SlowestPhase(NamedTuple):
    name: str | None
    """A phase, or "storage" for a read that was blocked. Otherwise None if the loader tells no phases."""
    evidence: str
    """A sentence to append, with its leading space."""
    cause: Cause


def busy_share(stats: PassStats) -> float | None:
    """How much of the time the workers had work. For a foreign loader, time blocked on storage is missing from it."""
    if stats.producers:
        group = busiest(stats)
        lanes = min(group.lanes, stats.usage.worker_count or group.lanes)
        return min(group.seconds / (lanes * stats.device.elapsed), 1.0)
    if stats.usage.workers is not None and stats.setting.workers:
        return min((stats.usage.workers + (stats.usage.workers_queued or 0.0)) / stats.setting.workers, 1.0)
    return None


def slowest_phase(stats: PassStats) -> SlowestPhase:
    """Of the busiest producers, or of the loop's own thread if there are none."""
    phases = busiest(stats).phases
    phase, evidence, reading = max(phases, key=phases.__getitem__, default=None), "", 1.0
    if phase is not None:
        total_ms, phase_ms = stats.ms_per_step(sum(stats.phases.values())), stats.ms_per_step(phases[phase])
        evidence = f" Of {total_ms:,.1f} ms per batch, {phase} took {phase_ms:,.1f}."
        reading = phases[phase] / sum(phases.values()) if phase == "read" and phases[phase] else 0.0
    cause = cause_of(stats, reading)
    return SlowestPhase("storage" if cause.name == STORAGE else phase, evidence, cause)


def oversubscription(stats: PassStats) -> Finding | None:
    """A finding if more threads want to run than there are cores, and they were seen to compete."""
    setting, usage = stats.setting, stats.usage
    workers = setting.workers or 0
    if not workers or workers + setting.compute_threads <= setting.cores or stats.device.elapsed < SHORTEST_WATCH_S:
        return None
    used = (usage.main or 0.0) + (usage.workers or 0.0)
    workers_queue = (usage.workers_queued or 0.0) >= max(_QUEUED_PER_RUNNING * stats.worker_cores, _FEWEST_QUEUED)
    workers_fill_cores = used >= CORES_FULL * setting.cores and stats.worker_cores >= _WORKERS_SHARE * setting.cores
    if not (workers_queue or workers_fill_cores):
        return None
    evidence = (
        f"{workers} worker(s) and {setting.compute_threads} compute thread(s) share {setting.cores} core(s) and used "
        f"{used:.1f}"
    )
    evidence += f", while {usage.workers_queued:.1f} worker(s) on average queued for one." if workers_queue else "."
    enough = setting.cores
    if stats.starved_fraction >= LIMITING and usage.workers_queued is not None:
        enough = max(enough, int(workers - usage.workers_queued))  # Those that are blocked need no core.
    if workers > enough:
        advice = f"Lower num_workers to {enough}, or get more cores."
    elif setting.compute_threads > 1:
        advice = SPLIT_CORES
    else:
        advice = "Get more cores, or make loading cheaper. More workers cannot help."
    return Finding("oversubscribed", "There are more threads than cores.", evidence, advice)
