"""Finding a rank that holds the others up."""

from collections.abc import Callable, Sequence
from statistics import median

from lightning_fastload.monitor.diagnose.verdict import LIMITING, Finding
from lightning_fastload.monitor.measure.stats import PassStats

_TIMES_AS_LONG = 1.5


def straggler(ranks: Sequence[PassStats]) -> Finding | None:
    ranks = [stats for stats in ranks if stats.steps]
    if len(ranks) < 2:
        return None
    # Whole steps take equally long on all ranks, because the fast ones wait for the slow one's gradients.
    return _outlier(
        ranks,
        seconds=lambda stats: stats.device.wait,
        did="waited for a batch",
        advice="Check that rank's storage, CPU affinity and share of the data.",
    ) or _outlier(
        ranks,
        seconds=lambda stats: stats.device.transfer + stats.forward_s,
        did="computed",
        advice="Its loader is not the cause. Check that rank's device and the size of its batches.",
    )


def _outlier(
    ranks: Sequence[PassStats], seconds: Callable[[PassStats], float], did: str, advice: str
) -> Finding | None:
    def ms_per_step(stats: PassStats) -> float:
        return stats.ms_per_step(seconds(stats))

    *others, slowest = sorted(ranks, key=ms_per_step)
    slowest_ms, others_ms = ms_per_step(slowest), median(map(ms_per_step, others))
    is_costly = slowest_ms - others_ms >= LIMITING * slowest.ms_per_step(slowest.device.elapsed)
    if slowest_ms < _TIMES_AS_LONG * others_ms or not is_costly:
        return None
    evidence = f"It {did} for {slowest_ms:,.1f} ms per step, and the others for {others_ms:,.1f} ms."
    return Finding("slow_rank", f"Rank {slowest.rank} holds the others up.", evidence, advice, rank=slowest.rank)
