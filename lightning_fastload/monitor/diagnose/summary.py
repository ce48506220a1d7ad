"""A finished pass, across all ranks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch.distributed as dist

from lightning_fastload.monitor.diagnose.diagnosis import diagnose
from lightning_fastload.monitor.diagnose.verdict import Verdict
from lightning_fastload.monitor.measure.stats import Figures, Stats, across_ranks


@dataclass(frozen=True)
class Summary:
    stage: str
    epoch: int
    figures: Figures
    verdict: Verdict
    ranks: Sequence[Stats]


def summarise(own: Sequence[Stats], epoch: int, gather: bool) -> list[Summary]:
    """One summary for each loader of a pass. With `gather`, all ranks must call this together."""
    everyone: list[Any] = [own]
    if gather:
        everyone *= dist.get_world_size()
        dist.all_gather_object(everyone, own)
    by_stage: dict[str, list[Stats]] = {}
    for theirs in everyone:
        for stats in theirs:
            by_stage.setdefault(stats.stage, []).append(stats)
    return [
        Summary(stage, epoch, across_ranks([stats.figures() for stats in ranks]), diagnose(ranks, epoch), ranks)
        for stage, ranks in by_stage.items()
    ]


def only(figures: Figures, groups: tuple[str, ...]) -> Figures:
    """The figures of some groups: "loader", "overlap"."""
    return {key: value for key, value in figures.items() if key.partition("/")[0] in groups}
