"""Why a device waits for its batches."""

import math
from dataclasses import replace

from lightning_fastload.monitor.diagnose.advice import advice_for
from lightning_fastload.monitor.diagnose.causes import CORE, QUOTA, STORAGE, UNKNOWN, WORK
from lightning_fastload.monitor.diagnose.verdict import MOST, Finding
from lightning_fastload.monitor.diagnose.workers import busy_share, oversubscription, slowest_phase
from lightning_fastload.monitor.measure.stats import PassStats
from lightning_fastload.runtime.host import limits

# Workers that have work for this share of the time cannot keep up.
_SATURATED = 0.6
_MOSTLY_PINNED = 0.9
# A little below PCIe 3.0 on four lanes, the slowest link in use for training.
_SLOWEST_BUS_GB_PER_S = 2.5
# Large copies reach about 80% of a link's rate, and half of that where two GPUs share a switch.
_NEAR_BUS_RATE = 0.35

_WAITS = {CORE: "they wait for a core", QUOTA: "the container's CPU quota stops them"}
_MORE_CPU = {
    CORE: "Free the cores of other programs and threads, or get more: further workers would only queue.",
    QUOTA: "Raise the container's CPU limit: further workers would only use it up sooner.",
}


def why_starved(stats: PassStats) -> Finding:
    """The likeliest cause, for a pass in which the device did wait."""
    waited = f"The device waited for batches for {stats.starved_fraction:.0%} of the time."
    workers = stats.setting.workers
    if stats.copy_s - stats.hidden_copy_s >= MOST * stats.device.wait and stats.copy_bytes:
        return _copies(stats, waited)
    if workers == 0:
        return _in_process(stats, waited)
    crowded = oversubscription(stats) if workers is not None and workers > stats.setting.cores else None
    if crowded and slowest_phase(stats).cause.name not in (STORAGE, QUOTA):
        return replace(crowded, evidence=f"{waited} {crowded.evidence}", cause=CORE)
    busy = busy_share(stats)
    if busy is None or busy < _SATURATED:
        if _computes_while_waiting(stats):
            return _in_process(stats, waited) if workers is None else _receiving(stats, waited, busy)
        if busy is not None and stats.producers:
            return _shallow_queue(stats, waited, busy)
    return _saturated(stats, waited, busy)


def _computes_while_waiting(stats: PassStats) -> bool:
    """Whether the loop's own thread ran for most of its wait, leaving aside the time when it had no core."""
    # That time is an estimate, which must not explain the whole wait away.
    had_core_s = max(stats.host.wait - stats.wait_queued_s, 0.1 * stats.host.wait)
    return stats.wait_cpu_s >= MOST * had_core_s


def _saturated(stats: PassStats, waited: str, busy: float | None) -> Finding:
    phase, phase_evidence, cause = slowest_phase(stats)
    evidence = f"{waited} The workers were busy for {busy:.0%} of it." if stats.producers else waited
    if cause.name in _WAITS:
        summary = f"The workers cannot keep up: {_WAITS[cause.name]}."
    elif phase is not None:
        summary = f"The workers cannot keep up: {phase} is the limit."
    else:
        summary = f"The workers cannot keep up{', and why is not known' if cause.name == UNKNOWN else ''}."
    evidence += phase_evidence + cause.evidence
    advice = _relieve_workers(stats, phase, cause.name)
    return Finding("workers_saturated", summary, evidence, advice, phase, cause=cause.name)


def _relieve_workers(stats: PassStats, phase: str | None, cause: str) -> str:
    """The easiest change first: another backend, more workers, and then less work."""
    setting = stats.setting
    advice = [] if phase == "storage" else [advice_for(setting.loader, stats)]
    if setting.workers is None:
        advice.append("Give the loader more threads or workers.")
    elif cause not in _WAITS and setting.workers + setting.compute_threads < setting.cores:
        advice.append(f"Raise num_workers towards {setting.cores - setting.compute_threads}.")
    advice += [advice_for(phase, stats), _MORE_CPU.get(cause, "")]
    if not setting.ours and setting.workers is not None:
        advice.append("lightning_fastload.tune(loader) names the slow lines.")
    return " ".join(filter(None, advice)) or "Add cores."


def _in_process(stats: PassStats, waited: str) -> Finding:
    phase, phase_evidence, cause = slowest_phase(stats)
    summary = "The training process loads each batch itself while the device waits."
    if stats.setting.workers is None:
        advice = "Produce batches ahead, in other threads or processes."
        return Finding("no_workers", summary, waited + phase_evidence, advice, phase, cause=WORK)
    without_waits_s = max(stats.device.elapsed - stats.device.wait, 1e-9)
    # Workers that are blocked need no core.
    most = limits.MOST_AUTO_WORKERS if cause.name == STORAGE else limits.auto_workers(stats.setting.cores)
    workers = min(math.ceil(stats.host.wait / without_waits_s), most)
    advice = f"Set num_workers to {workers}, so that loading runs beside the step. {_MORE_CPU.get(cause.name, '')}"
    evidence = waited + phase_evidence + cause.evidence
    return Finding("no_workers", summary, evidence, advice.strip(), phase, cause=cause.name)


def _receiving(stats: PassStats, waited: str, busy: float | None) -> Finding:
    evidence = f"{waited} The training process itself computed for {stats.wait_cpu_s / stats.host.wait:.0%} of that"
    evidence += "." if busy is None else f", and the workers were idle for {1 - busy:.0%} of the time."
    phases = stats.in_loop.phases
    phase = max(phases, key=phases.__getitem__, default=None)
    if phase is not None and phases[phase] >= MOST * stats.wait_cpu_s:
        evidence += f" It spent {stats.ms_per_step(phases[phase]):,.1f} ms per batch on {phase}."
    else:
        phase = None
    advice = advice_for(phase, stats) or (
        "Make batches cheaper to receive: a few large tensors instead of many small objects, and a cheap sampler."
    )
    summary = "The training process is the limit, so more workers cannot help."
    return Finding("main_process", summary, evidence, advice, phase)


def _shallow_queue(stats: PassStats, waited: str, busy: float) -> Finding:
    waits = stats.wait_percentiles
    evidence = (
        f"{waited} The workers were idle for {1 - busy:.0%} of it. The median wait was {1000 * waits['p50']:,.1f} ms "
        f"and the longest {1000 * waits['max']:,.1f} ms."
    )
    summary = "Too few batches are prepared ahead to cover the slow ones."
    return Finding("shallow_queue", summary, evidence, "Raise prefetch_batches, or find the slow samples.")


def _copies(stats: PassStats, waited: str) -> Finding:
    rate, pinned = stats.copy_bytes / stats.copy_s / 1e9, stats.pinned_bytes / stats.copy_bytes
    evidence = (
        f"{waited} Copies of {stats.copy_bytes / stats.steps / 1e6:,.1f} MB per batch ran at {rate:.1f} GB/s, "
        f"{pinned:.0%} from pinned memory and {stats.hidden_copy_s / stats.copy_s:.0%} beside a step."
    )
    if bus := stats.setting.bus_gb_per_s:
        evidence += f" The PCIe link can carry {bus:.0f} GB/s."
    if pinned < _MOSTLY_PINNED:
        advice = "Set pin_memory=True."
        return Finding("pageable_copies", "Copies from pageable memory are the limit.", evidence, advice)
    if rate < (_NEAR_BUS_RATE * bus if bus else _SLOWEST_BUS_GB_PER_S):
        advice = "Collate into a few large tensors: each copy has a fixed cost."
        return Finding("small_copies", "Copies are the limit, though far below the bus's rate.", evidence, advice)
    advice = advice_for("copy", stats)
    if stats.hidden_copy_s < MOST * min(stats.copy_s, stats.device.step):
        advice += " Copying on a side stream hides copies behind the step."
    return Finding("bus_limited", "Copies run near the bus's rate and are the limit.", evidence, advice)
