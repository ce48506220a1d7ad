"""The few lines that are printed after each epoch."""

import shutil
import textwrap
from collections.abc import Collection, Iterator, Sequence

from tqdm import tqdm

from lightning_fastload.monitor.diagnose.hot_spots import HotSpot
from lightning_fastload.monitor.diagnose.summary import PassSummary
from lightning_fastload.monitor.measure.figures import LOADER, by_name, in_groups
from lightning_fastload.monitor.output.columns import COPY_RATE, MAIN_COLUMNS, tabulate

_SHORTER_HEADINGS = {"first batch s": "first s", "load overlap": "overlap"}
_NARROWEST, _WIDEST = 40, 110
_UNREMARKABLE = ("not_limited", "too_short")


def print_summaries(summaries: Sequence[PassSummary], groups: Collection[str]) -> None:
    """A row for each pass, above any progress bar. The verdicts come with the loader's figures."""
    if summaries:
        tqdm.write("\n".join([*_table(summaries, groups), *(_verdicts(summaries) if LOADER in groups else ())]))


def hot_spot_lines(spots: Sequence[HotSpot]) -> Iterator[str]:
    if spots:
        yield f"Hot spots, of {spots[0].ms_per_batch / spots[0].share:,.1f} ms that one worker needs for a batch:"
    for spot in spots:
        activity = "" if spot.waiting is None else f" ({spot.activity})"
        yield printable(f"{spot.share:6.0%}  {spot.name}{activity}  {spot.location or ''}".rstrip())
        if spot.source:
            yield printable(f"            {spot.source}")


def printable(text: str) -> str:
    """A user's text, without anything that a terminal would act on."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _table(summaries: Sequence[PassSummary], groups: Collection[str]) -> Iterator[str]:
    passes = [(summary.stage, by_name(in_groups(summary.figures, groups))) for summary in summaries]
    headings, *rows = tabulate(f"Epoch {summaries[0].epoch}", passes, (*MAIN_COLUMNS, COPY_RATE), absent="-")
    table = [[_SHORTER_HEADINGS.get(heading, heading) for heading in headings], *rows]
    label_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    for label, *cells in table:
        yield "  ".join([label.ljust(label_width), *map(str.rjust, cells, widths)])


def _verdicts(summaries: Sequence[PassSummary]) -> Iterator[str]:
    """The first pass's, and any other that names a cause."""
    width = max(_NARROWEST, min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST))
    for summary in summaries:
        if summary is summaries[0] or summary.verdict.code not in _UNREMARKABLE:
            first, *rest = str(summary.verdict).splitlines()
            for line in (f"{summary.stage}: {first}", *(f"  {line}" for line in rest)):
                yield from textwrap.wrap(line, width, subsequent_indent="    ")
