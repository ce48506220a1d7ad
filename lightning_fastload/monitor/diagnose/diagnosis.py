"""From the statistics of a pass to its verdict."""

from collections.abc import Sequence

from lightning_fastload.monitor.diagnose.starvation import why_starved
from lightning_fastload.monitor.diagnose.stragglers import straggler
from lightning_fastload.monitor.diagnose.verdict import LIMITING, Finding, Verdict
from lightning_fastload.monitor.diagnose.workers import oversubscription
from lightning_fastload.monitor.measure.stats import PassStats

# The share of a pass from which the loop's own work, outside waits and steps, is named.
_LIMITING_OVERHEAD = 0.30
_FEWEST_STEPS = 2
_NOTICEABLE_START_UP_S = 0.02
# Even on cores of their own, workers share caches, memory bandwidth and hardware threads with a step on the CPU.
_COMPETING_CORES = 0.25


def diagnose(ranks: Sequence[PassStats], epoch: int) -> Verdict:
    """The verdict on one pass, from the statistics of each rank."""
    stats = max(ranks, key=lambda stats: stats.starved_fraction)
    if stats.steps < _FEWEST_STEPS or stats.device.elapsed <= 0:
        return Verdict(stats.stage, epoch, (_too_short(stats),), None)

    # The first step is left out as warm-up, and stands in the total as an average one.
    steady_s = stats.device.elapsed * (stats.steps + 1) / stats.steps
    slowest_start = max(ranks, key=_start_up_s)
    total_s = steady_s + _start_up_s(slowest_start)
    speedup = total_s / max(steady_s * (1 - stats.starved_fraction), 1e-9)

    limits = [straggler(ranks), *_time_lost(stats, slowest_start, steady_s), _lazy_features(stats)]
    crowded = oversubscription(stats)
    findings = [finding for finding in limits if finding] or [_not_limited(stats)]
    first_by_code: dict[str, Finding] = {}
    for finding in [*findings, crowded] if crowded else findings:
        first_by_code.setdefault(finding.code, finding)

    competes = stats.setting.device == "cpu" and (crowded is not None or stats.worker_cores >= _COMPETING_CORES)
    slows_step = bool(stats.lazy_features) or competes
    return Verdict(stats.stage, epoch, tuple(first_by_code.values()), speedup, slows_step)


def _time_lost(stats: PassStats, slowest_start: PassStats, steady_s: float) -> list[Finding]:
    """Starvation, start-up and the loop's overhead, as far as they matter, the costliest first."""
    starved, start_up_s = stats.starved_fraction, _start_up_s(slowest_start)
    start_up = start_up_s / (steady_s + start_up_s)
    overhead = (stats.device.other + stats.device.transfer) / stats.device.elapsed
    lost_s: dict[Finding, float] = {}
    if starved >= LIMITING:
        lost_s[why_starved(stats)] = starved * steady_s
    if start_up >= LIMITING and start_up_s >= _NOTICEABLE_START_UP_S:
        lost_s[_start_up(slowest_start, start_up)] = start_up_s
    if overhead >= _LIMITING_OVERHEAD and overhead > starved:
        lost_s[_overhead(stats)] = overhead * steady_s
    return sorted(lost_s, key=lost_s.__getitem__, reverse=True)


def _start_up_s(stats: PassStats) -> float:
    """What starting costs in every pass, beyond the wait for an ordinary batch."""
    if not (stats.repeated and stats.steps):
        return 0.0
    return max((stats.setup_s or 0.0) + stats.first_batch_s - stats.host.wait / stats.steps, 0.0)


def _too_short(stats: PassStats) -> Finding:
    evidence = f"It had {stats.steps + 1} batch(es), and the first took {stats.first_batch_s:.2f} s."
    advice = f"Run at least {_FEWEST_STEPS + 1} batches."
    return Finding("too_short", "The pass is too short to judge.", evidence, advice)


def _not_limited(stats: PassStats) -> Finding:
    evidence = (
        f"The device ran steps for {stats.device.step / stats.device.elapsed:.0%} of the time and waited for batches "
        f"for {stats.starved_fraction:.0%}."
    )
    if stats.host.wait - stats.device.wait >= LIMITING * stats.host.elapsed:
        evidence += f" The host waited for {stats.host.wait / stats.host.elapsed:.0%}, but queued kernels hid that."
    return Finding("not_limited", "Loading is not the limit.", evidence, "Leave the loader alone and work on the step.")


def _start_up(stats: PassStats, share: float) -> Finding:
    setup_s = stats.setup_s or 0.0
    evidence = f"The first batch took {stats.first_batch_s:.2f} s"
    evidence += f" and building the loader {setup_s:.2f} s" if setup_s else ""
    if setup_s > stats.first_batch_s:
        advice = "Build the loader once: leave reload_dataloaders_every_n_epochs at 0, or move its work into setup()."
    elif stats.setting.ours or stats.setting.workers in (0, None):
        advice = "Make fewer, longer passes, or make the first batch cheaper."
    else:
        advice = "Set persistent_workers=True. If it is set, make fewer, longer passes."
    evidence += f", which cost {share:.0%} of the pass."
    return Finding("start_up", "Time is lost to start-up in every epoch.", evidence, advice)


def _overhead(stats: PassStats) -> Finding:
    times = stats.device
    if times.transfer > times.other:
        evidence = f"The batch transfer hooks took {times.transfer / times.elapsed:.0%} of the time"
        advice = "Move the work of on_before_batch_transfer and its kin into the dataset, where workers do it."
    else:
        evidence = f"Callbacks, logging, checkpoints and the loop took {times.other / times.elapsed:.0%} of the time"
        advice = 'Log and save less often, or use larger batches. Trainer(profiler="simple") names the slow hook.'
    summary = "The training process is the limit, so more workers cannot help."
    evidence += f", and waiting for batches {stats.starved_fraction:.0%}."
    return Finding("main_process", summary, evidence, advice)


def _lazy_features(stats: PassStats) -> Finding | None:
    if not stats.lazy_features:
        return None
    return Finding(
        "lazy_features",
        "DGL fetches features inside the step, where their gather and copy look like compute.",
        f"The loader left {', '.join(map(repr, stats.lazy_features))} to be fetched on first use.",
        "Name them in the sampler's prefetch_node_feats, prefetch_edge_feats and prefetch_labels, and measure again.",
    )
