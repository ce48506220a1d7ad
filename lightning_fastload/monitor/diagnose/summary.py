"""A finished pass, across all ranks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from lightning_fastload.monitor.diagnose.diagnosis import diagnose
from lightning_fastload.monitor.diagnose.verdict import Verdict
from lightning_fastload.monitor.measure.figures import Figures, across_ranks, figures_of
from lightning_fastload.monitor.measure.stats import PassStats


@dataclass(frozen=True)
class PassSummary:
    stage: str
    epoch: int
    figures: Figures
    verdict: Verdict
    ranks: Sequence[PassStats]


def summarise(by_rank: Iterable[Sequence[PassStats]], epoch: int) -> list[PassSummary]:
    """One summary for each loader that the ranks went over."""
    by_stage: dict[str, list[PassStats]] = {}
    for stats in chain.from_iterable(by_rank):
        by_stage.setdefault(stats.stage, []).append(stats)
    return [
        PassSummary(stage, epoch, across_ranks([figures_of(stats) for stats in ranks]), diagnose(ranks, epoch), ranks)
        for stage, ranks in by_stage.items()
    ]
