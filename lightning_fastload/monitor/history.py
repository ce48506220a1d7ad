"""What the callbacks and `LoaderMonitor` keep of the passes that they have seen."""

import os
from collections.abc import Sequence

from lightning_fastload.core.checks import check_flag
from lightning_fastload.monitor.diagnose.summary import PassSummary
from lightning_fastload.monitor.diagnose.verdict import Verdict
from lightning_fastload.monitor.measure.figures import LOADER, Figures, figures_of, in_groups
from lightning_fastload.monitor.output.record_writer import RecordWriter


class PassHistory:
    """Three lists with one entry for each pass over a loader, in the order in which the passes ended."""

    def __init__(self, report_dir: str | os.PathLike[str] | None, verbose: bool) -> None:
        self.history: list[Figures] = []
        """The figures, under the keys that are logged."""
        self.rank_history: list[list[Figures]] = []
        """The same for each rank on its own."""
        self.verdicts: list[Verdict] = []
        self.verbose = check_flag("verbose", verbose)
        self._writer = None if report_dir is None else RecordWriter(report_dir)

    def _keep(self, summaries: Sequence[PassSummary], groups: frozenset[str], writes: bool) -> None:
        for summary in summaries:
            self.history.append(in_groups(summary.figures, groups))
            self.rank_history.append([in_groups(figures_of(stats), groups) for stats in summary.ranks])
            self.verdicts.append(summary.verdict)
        if self._writer is not None and writes and summaries:
            # A record is of no use without the loader's figures.
            self._writer.add(summaries, groups | {LOADER})
