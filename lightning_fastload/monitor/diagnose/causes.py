"""What those who make the batches spend their time on: work, or waiting for the storage, a core or the CPU quota.

Nothing counts the time on storage. It is what remains, so it is named only if all else is known and too little.
"""

from typing import NamedTuple

from lightning_fastload.monitor.diagnose.verdict import MOST
from lightning_fastload.monitor.measure.stats import PassStats, ProducerGroup

WORK, STORAGE, CORE, QUOTA, UNKNOWN = "work", "storage", "core", "quota", "unknown"

# The shares of the time from which a quota, or queueing for a core, is the cause.
_THROTTLED, _QUEUED = 0.2, 0.25
# A quota is the loader's limit only if the loader uses some of it.
_LEAST_RUNNING = 0.1
# With this many cores idle on average, nobody queues for long.
_IDLE_CORES = 0.5
# On full cores, a thread that has ended may have queued for this many times as long as it ran.
_WORST_QUEUEING = 8
# Processes' CPU time is counted in ticks of 10 ms.
SHORTEST_WATCH_S = 0.1
# The workers of a DataLoader run out of tasks towards the end of its pass.
_FEWEST_ROUNDS = 4
# With samples of even cost, no wait is longer than one round of all workers.
_LONGEST_EVEN_WAIT_ROUNDS = 2


class Cause(NamedTuple):
    name: str
    evidence: str
    """A sentence to append, with its leading space."""


class _Time(NamedTuple):
    """Seconds, over all producers."""

    total: float
    ran: float
    queued: float
    untraced: float
    """The part of `ran` whose queueing is missing from `queued`."""
    occupied: float
    """The part of `total` in which they certainly had a batch to make."""


def cause_of(stats: PassStats, reading: float = 1.0) -> Cause:
    """`reading` is the share of the time in a phase that reads, and 0 if another is the slowest."""
    time, usage = _time_of(stats), stats.usage
    if time is None or time.total <= 0:
        return Cause(UNKNOWN, " Whether loading computes or waits is not known: its CPU time was not seen.")
    queued_s = time.queued + usage.stealing * time.ran
    ran, queued = min(time.ran / time.total, 1.0), min(queued_s / time.total, 1.0)
    evidence = f" Loading computed for {ran:.0%} of its time and queued for a core for {queued:.0%}"
    if usage.throttled >= _THROTTLED and ran >= _LEAST_RUNNING:
        return Cause(QUOTA, f"{evidence}, and the CPU quota was used up for {usage.throttled:.0%} of the pass.")
    has_idle_cores = usage.idle is not None and usage.idle >= _IDLE_CORES
    uncounted_s = 0.0 if has_idle_cores else _WORST_QUEUEING * time.untraced
    asleep = (time.occupied - time.ran - queued_s - uncounted_s) / time.occupied
    if reading and asleep >= MOST * reading:
        return Cause(STORAGE, f"{evidence}; otherwise it was blocked.")
    if ran + queued >= MOST:
        return Cause(CORE if queued >= _QUEUED else WORK, f"{evidence}.")
    return Cause(UNKNOWN, f"{evidence}. What it did otherwise is not known.")


def busiest(stats: PassStats) -> ProducerGroup:
    """Of the producers beside the loop, or the loop's own thread if there are none."""
    return max(stats.producers, key=lambda group: group.seconds / group.lanes, default=stats.in_loop)


def _time_of(stats: PassStats) -> _Time | None:
    usage, elapsed = stats.usage, stats.device.elapsed
    if stats.producers or stats.setting.workers == 0:
        group = busiest(stats)
        if group.timed_s < MOST * group.seconds or not group.timed_s:
            return None
        total, ran = group.timed_s, group.cpu_s + group.helpers_s
        queued, untraced = (0.0, ran) if group.queued_s is None else (group.queued_s, group.helpers_s)
        if usage.workers is None or usage.workers_queued is None or not group.helpers_s + usage.workers:
            return _Time(total, ran, queued, untraced, total)
        # The sampled counters also cover the helper threads and processes that outlive a batch.
        scale = elapsed if len(stats.producers) == 1 else 0.0
        ran, queued = max(ran, usage.workers * scale), max(queued, usage.workers_queued * scale)
        return _Time(total, ran, queued, min(untraced, usage.workers_untraced * elapsed), total)

    workers = stats.setting.workers
    if not workers or usage.workers is None or usage.workers_watched_s < max(SHORTEST_WATCH_S, MOST * elapsed):
        return None
    # From outside, a worker without a task looks like a blocked one. But while the loop waits, one has a task.
    all_occupied = stats.steps >= _FEWEST_ROUNDS * workers and _waits_are_even(stats, workers)
    waited_s = max(stats.host.wait - stats.wait_cpu_s - stats.wait_queued_s, 1e-9)
    return _Time(
        total=workers * elapsed,
        ran=usage.workers * elapsed,
        queued=(usage.workers_queued or 0.0) * elapsed,
        untraced=usage.workers_untraced * elapsed,
        occupied=waited_s * (workers if all_occupied else 1),
    )


def _waits_are_even(stats: PassStats, workers: int) -> bool:
    """Whether most of the waiting was for ordinary batches, and not for a few slow ones that left workers idle."""
    longest_s = _LONGEST_EVEN_WAIT_ROUNDS * workers * stats.device.elapsed / stats.steps
    in_long_waits_s = sum((low + high) / 2 * count for low, high, count in stats.wait_histogram if low > longest_s)
    return in_long_waits_s < 0.2 * stats.host.wait
