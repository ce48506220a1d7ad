"""Why a device waits for its batches."""

import math

from lightning_fastload.monitor.diagnose.verdict import Finding
from lightning_fastload.monitor.measure.stats import Producers, Stats
from lightning_fastload.runtime.host import limits

_MOST = 0.5
_SATURATED = 0.6
CORES_FULL = 0.85
# Workers that queue for a core this long, for each second that they run, are in each other's way.
_QUEUEING = 0.25
# A little below PCIe 3.0 on four lanes, the slowest link in use for training.
_SLOWEST_BUS_GB_PER_S = 2.5
# Large copies reach about 80% of a link's rate, and half of that where two GPUs share a switch.
_NEAR_BUS_RATE = 0.35

PHASE_ADVICE = {
    "storage": "Move the data to a local disk or pack it into larger files. More workers also overlap more reads.",
    "read": "Reading keeps the CPU busy: make the dataset's __getitem__ cheaper, or store its results.",
    "decode": "Cache or store the data at a smaller size, or decode on the GPU.",
    "augment": "Use cheaper augmentations, or run them on the GPU.",
    "sample": "Lower the fanouts, or sample on the GPU.",
    "gather": "Store the features in half precision, or keep them on the GPU.",
    "collate": "Make collate_fn cheaper: build a few large tensors instead of many small objects.",
    "copy": "Send fewer bytes: uint8 or half precision, converted on the device.",
}


def why_starved(stats: Stats) -> Finding:
    """The likeliest cause, for a pass in which the device did wait."""
    waited = f"The device waited for batches for {stats.device.wait / stats.device.elapsed:.0%} of the time."
    workers = stats.setting.workers
    if stats.copy_s - stats.hidden_copy_s >= _MOST * stats.device.wait and stats.copy_bytes:
        return _copies(stats, waited)
    if workers == 0:
        return _in_process(stats, waited)
    if workers is not None and workers > stats.setting.cores and (crowded := crowding(stats)):
        return Finding(crowded.code, crowded.summary, f"{waited} {crowded.evidence}", crowded.advice)
    busy = _busy_share(stats)
    if (busy is None or busy < _SATURATED) and stats.wait_cpu_s >= _MOST * _wait_on_core_s(stats):
        return _in_process(stats, waited) if workers is None else _receiving(stats, waited, busy)
    if busy is not None and busy < _SATURATED and stats.producers:
        return _shallow_queue(stats, waited, busy)
    return _saturated(stats, waited, busy)


def crowding(stats: Stats) -> Finding | None:
    """A finding if more threads want to run than there are cores, and they were seen to compete."""
    setting, usage = stats.setting, stats.usage
    workers = setting.workers or 0
    if not workers or workers + setting.compute_threads <= setting.cores:
        return None
    used = (usage.main or 0.0) + (usage.workers or 0.0)
    worker_cores = stats.worker_cores
    queueing = (usage.workers_queued or 0.0) >= max(_QUEUEING * worker_cores, _MOST)
    if not (queueing or (used >= CORES_FULL * setting.cores and worker_cores >= _QUEUEING * setting.cores)):
        return None
    evidence = (
        f"{workers} worker(s) and {setting.compute_threads} compute thread(s) share {setting.cores} core(s) and used "
        f"{used:.1f}"
    )
    evidence += f", while {usage.workers_queued:.1f} worker(s) on average queued for one." if queueing else "."
    if workers > setting.cores:
        advice = f"Lower num_workers to {setting.cores}, or get more cores."
    elif setting.compute_threads > 1:
        advice = "Split the cores between num_workers and torch.set_num_threads, or get more cores."
    else:
        advice = "Get more cores, or make loading cheaper. More workers cannot help."
    return Finding("oversubscribed", "There are more threads than cores.", evidence, advice)


def _wait_on_core_s(stats: Stats) -> float:
    """The loop's wait, less the time for which its thread was ready to run and had no core."""
    return max(stats.host.wait - stats.wait_queued_s, 0.1 * stats.host.wait)


def _busy_share(stats: Stats) -> float | None:
    """How much of the time the workers had work. For a foreign loader, time blocked on storage is missing from it."""
    if stats.producers:
        kind = _busiest(stats)
        return min(kind.seconds / (kind.lanes * stats.device.elapsed), 1.0)
    if stats.usage.workers is not None and stats.setting.workers:
        return min((stats.usage.workers + (stats.usage.workers_queued or 0.0)) / stats.setting.workers, 1.0)
    return None


def _busiest(stats: Stats) -> Producers:
    return max(stats.producers, key=lambda kind: kind.seconds / kind.lanes)


def slowest_phase(stats: Stats) -> tuple[str | None, str]:
    if stats.producers:
        kind = _busiest(stats)
        phases, on_core_s = kind.phases, kind.cpu_s + (stats.usage.workers_queued or 0.0) * stats.device.elapsed
    else:
        phases, on_core_s = stats.phases, stats.wait_cpu_s + stats.wait_queued_s
    if not phases:
        return None, ""
    phase = max(phases, key=phases.__getitem__)
    total_ms, phase_ms = (1000 * seconds / stats.steps for seconds in (sum(stats.phases.values()), phases[phase]))
    evidence = f" Of {total_ms:,.1f} ms per batch, {phase} took {phase_ms:,.1f}."
    # A read that neither ran nor queued for a core was waiting for the storage.
    is_blocked = phase == "read" and sum(phases.values()) - on_core_s >= _MOST * phases[phase]
    return "storage" if is_blocked else phase, evidence


def _saturated(stats: Stats, waited: str, busy: float | None) -> Finding:
    setting = stats.setting
    phase, phase_evidence = slowest_phase(stats)
    if busy is None:
        evidence = waited
    elif stats.producers or busy >= _SATURATED:
        evidence = f"{waited} The workers were busy for {busy:.0%} of it."
    else:
        phase, evidence = "storage", f"{waited} The workers computed for only {busy:.0%} of it, so they were blocked."
    advice = [PHASE_ADVICE[phase]] if phase in PHASE_ADVICE else []
    if setting.workers is None:
        advice.insert(0, "Give the loader more threads or workers.")
    elif setting.workers + setting.compute_threads < setting.cores:
        advice.insert(0, f"Raise num_workers towards {setting.cores - setting.compute_threads}.")
    if setting.loader == "backend pytorch" and phase != "storage":
        advice.insert(0, 'Try backend="cpu".')
    if phase is None and not setting.ours:
        advice.append("Make a sample cheaper to load. The DataModules of this package show which phase is slow.")
    summary = f"The workers cannot keep up: {phase} is the limit." if phase else "The workers cannot keep up."
    return Finding("workers_saturated", summary, evidence + phase_evidence, " ".join(advice) or "Add cores.", phase)


def _in_process(stats: Stats, waited: str) -> Finding:
    phase, phase_evidence = slowest_phase(stats)
    if stats.setting.workers is None:
        advice = "Produce batches ahead, in other threads or processes."
    else:
        needed = math.ceil(stats.host.wait / max(stats.device.elapsed - stats.device.wait, 1e-9))
        workers = min(needed, limits.auto_workers(stats.setting.cores))
        advice = f"Set num_workers to {workers}, so that loading runs beside the step."
    summary = "The training process loads each batch itself while the device waits."
    return Finding("no_workers", summary, waited + phase_evidence, advice, phase)


def _receiving(stats: Stats, waited: str, busy: float | None) -> Finding:
    evidence = f"{waited} The training process itself computed for {stats.wait_cpu_s / stats.host.wait:.0%} of that"
    evidence += "." if busy is None else f", and the workers were idle for {1 - busy:.0%} of the time."
    advice = "Make batches cheaper to receive: a few large tensors instead of many small objects, and a cheap sampler."
    return Finding("main_process", "The training process is the limit, so more workers cannot help.", evidence, advice)


def _shallow_queue(stats: Stats, waited: str, busy: float) -> Finding:
    waits = stats.wait_percentiles
    evidence = (
        f"{waited} The workers were idle for {1 - busy:.0%} of it. The median wait was {1000 * waits['p50']:,.1f} ms "
        f"and the longest {1000 * waits['max']:,.1f} ms."
    )
    summary = "Too few batches are prepared ahead to cover the slow ones."
    return Finding("shallow_queue", summary, evidence, "Raise prefetch_batches, or find the slow samples.")


def _copies(stats: Stats, waited: str) -> Finding:
    rate, pinned = stats.copy_bytes / stats.copy_s / 1e9, stats.pinned_bytes / stats.copy_bytes
    evidence = (
        f"{waited} Copies of {stats.copy_bytes / stats.steps / 1e6:,.1f} MB per batch ran at {rate:.1f} GB/s, "
        f"{pinned:.0%} from pinned memory and {stats.hidden_copy_s / stats.copy_s:.0%} beside a step."
    )
    if bus := stats.setting.bus_gb_per_s:
        evidence += f" The PCIe link can carry {bus:.0f} GB/s."
    if pinned < 0.9:
        return Finding(
            "pageable_copies", "Copies from pageable memory are the limit.", evidence, "Set pin_memory=True."
        )
    if rate < (_NEAR_BUS_RATE * bus if bus else _SLOWEST_BUS_GB_PER_S):
        advice = "Collate into a few large tensors: each copy has a fixed cost."
        return Finding("small_copies", "Copies are the limit, though far below the bus's rate.", evidence, advice)
    advice = PHASE_ADVICE["copy"]
    if stats.hidden_copy_s < _MOST * min(stats.copy_s, stats.device.step):
        advice += " Copying on a side stream hides copies behind the step."
    return Finding("bus_limited", "Copies run near the bus's rate and are the limit.", evidence, advice)
