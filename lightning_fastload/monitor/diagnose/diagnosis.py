"""From the statistics of a pass to its verdict."""

from collections.abc import Callable, Sequence
from statistics import median

from lightning_fastload.monitor.diagnose.starvation import crowding, why_starved
from lightning_fastload.monitor.diagnose.verdict import Finding, Verdict
from lightning_fastload.monitor.measure.stats import Stats

# Shares of a pass's time from which a cause is named.
LIMITING = 0.10
OVERHEAD = 0.30

_FEWEST_STEPS = 2
_NOTICEABLE_START_UP_S = 0.02
_STRAGGLER_RATIO = 1.5
_COMPETING_CORES = 0.25


def diagnose(ranks: Sequence[Stats], epoch: int) -> Verdict:
    """The verdict on one pass, from the statistics of each rank."""
    stats = max(ranks, key=_starved)
    if stats.steps < _FEWEST_STEPS or stats.device.elapsed <= 0:
        evidence = f"It had {stats.steps + 1} batch(es), and the first took {stats.first_batch_s:.2f} s."
        advice = f"Run at least {_FEWEST_STEPS + 1} batches."
        finding = Finding("too_short", "The pass is too short to judge.", evidence, advice)
        return Verdict(stats.stage, epoch, (finding,), None)

    # The first step is left out as warm-up, and stands in the total as an average one.
    steady_s = stats.device.elapsed * (stats.steps + 1) / stats.steps
    slowest_start = max(ranks, key=_start_up_s)
    start_up_s = _start_up_s(slowest_start)
    total_s = steady_s + start_up_s
    overhead = (stats.device.other + stats.device.transfer) / stats.device.elapsed

    costs: list[tuple[float, Finding]] = []
    if _starved(stats) >= LIMITING:
        costs.append((_starved(stats) * steady_s, why_starved(stats)))
    if start_up_s >= max(LIMITING * total_s, _NOTICEABLE_START_UP_S):
        costs.append((start_up_s, _start_up(slowest_start, start_up_s / total_s)))
    if overhead >= OVERHEAD and overhead > _starved(stats):
        costs.append((overhead * steady_s, _overhead(stats)))
    findings = [finding for _, finding in sorted(costs, key=lambda cost: -cost[0])]
    if straggler := _straggler(ranks):
        findings.insert(0, straggler)
    if stats.lazy_features:
        findings.append(_lazy_features(stats))
    findings = findings or [_not_limited(stats)]
    if crowded := crowding(stats):
        findings.append(crowded)
    distinct: dict[str, Finding] = {}
    for finding in findings:
        distinct.setdefault(finding.code, finding)

    speedup = total_s / max(steady_s * (1 - _starved(stats)), 1e-9)
    # Even on cores of their own, workers share caches, memory bandwidth and hardware threads with a step on the CPU.
    competes = stats.setting.device == "cpu" and (crowded is not None or stats.worker_cores >= _COMPETING_CORES)
    slows_step = bool(stats.lazy_features) or competes
    return Verdict(stats.stage, epoch, tuple(distinct.values()), speedup, slows_step)


def _starved(stats: Stats) -> float:
    return stats.device.wait / stats.device.elapsed if stats.device.elapsed > 0 else 0.0


def _start_up_s(stats: Stats) -> float:
    """What starting costs in every pass, beyond the wait for an ordinary batch."""
    if not (stats.repeated and stats.steps):
        return 0.0
    return max((stats.setup_s or 0.0) + stats.first_batch_s - stats.host.wait / stats.steps, 0.0)


def _not_limited(stats: Stats) -> Finding:
    evidence = (
        f"The device ran steps for {stats.device.step / stats.device.elapsed:.0%} of the time and waited for batches "
        f"for {_starved(stats):.0%}."
    )
    if stats.host.wait - stats.device.wait >= LIMITING * stats.host.elapsed:
        evidence += f" The host waited for {stats.host.wait / stats.host.elapsed:.0%}, but queued kernels hid that."
    return Finding("not_limited", "Loading is not the limit.", evidence, "Leave the loader alone and work on the step.")


def _start_up(stats: Stats, share: float) -> Finding:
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


def _overhead(stats: Stats) -> Finding:
    times = stats.device
    if times.transfer > times.other:
        evidence = f"The batch transfer hooks took {times.transfer / times.elapsed:.0%} of the time"
        advice = "Move the work of on_before_batch_transfer and its kin into the dataset, where workers do it."
    else:
        evidence = f"Callbacks, logging, checkpoints and the loop took {times.other / times.elapsed:.0%} of the time"
        advice = 'Log and save less often, or use larger batches. Trainer(profiler="simple") names the slow hook.'
    summary = "The training process is the limit, so more workers cannot help."
    return Finding("main_process", summary, f"{evidence}, and waiting for batches {_starved(stats):.0%}.", advice)


def _lazy_features(stats: Stats) -> Finding:
    return Finding(
        "lazy_features",
        "DGL fetches features inside the step, where their gather and copy look like compute.",
        f"The loader left {', '.join(map(repr, stats.lazy_features))} to be fetched on first use.",
        "Name them in the sampler's prefetch_node_feats, prefetch_edge_feats and prefetch_labels, and measure again.",
    )


def _straggler(ranks: Sequence[Stats]) -> Finding | None:
    # Whole steps take equally long on all ranks, because the fast ones wait for the slow one's gradients.
    ranks = [stats for stats in ranks if stats.steps]
    if outlier := _outlier(ranks, lambda stats: stats.device.wait):
        doing, advice = "waited for a batch", "Check that rank's storage, CPU affinity and share of the data."
    elif outlier := _outlier(ranks, lambda stats: stats.device.transfer + stats.forward_s):
        doing, advice = "computed", "Its loader is not the cause. Check that rank's device and the size of its batches."
    else:
        return None
    rank, own_s, others_s = outlier
    evidence = f"It {doing} for {1000 * own_s:,.1f} ms per step, and the others for {1000 * others_s:,.1f} ms."
    return Finding("slow_rank", f"Rank {rank} holds the others up.", evidence, advice, rank=rank)


def _outlier(ranks: Sequence[Stats], seconds: Callable[[Stats], float]) -> tuple[int, float, float] | None:
    if len(ranks) < 2:
        return None
    *others, slowest = sorted(ranks, key=lambda stats: seconds(stats) / stats.steps)
    own_s, others_s = seconds(slowest) / slowest.steps, median(seconds(stats) / stats.steps for stats in others)
    if own_s >= _STRAGGLER_RATIO * others_s and own_s - others_s >= LIMITING * slowest.device.elapsed / slowest.steps:
        return slowest.rank, own_s, others_s
    return None
