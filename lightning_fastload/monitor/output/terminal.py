"""The few lines that are printed after each epoch."""

import shutil
import textwrap
from collections.abc import Sequence

from tqdm import tqdm

from lightning_fastload.monitor.diagnose.summary import Summary

# Group, name, heading, format.
_COLUMNS = (
    ("loader", "samples_per_s", "samples/s", "{:,.0f}"),
    ("loader", "wait_fraction", "wait", "{:.1%}"),
    ("loader", "wait_ms_p50", "p50 ms", "{:,.1f}"),
    ("loader", "wait_ms_p99", "p99 ms", "{:,.1f}"),
    ("loader", "setup_s", "set-up s", "{:,.2f}"),
    ("loader", "first_batch_s", "first s", "{:,.2f}"),
    ("overlap", "device_busy_fraction", "busy", "{:.0%}"),
    ("overlap", "device_starved_fraction", "starved", "{:.0%}"),
    ("overlap", "load_overlap", "overlap", "{:.0%}"),
    ("overlap", "copy_gb_per_s", "copy GB/s", "{:.1f}"),
)
_UNREMARKABLE = ("not_limited", "too_short")


def print_table(summaries: Sequence[Summary], groups: tuple[str, ...]) -> None:
    """Print above any progress bar."""
    if summaries:
        tqdm.write(format_table(summaries, groups, min(shutil.get_terminal_size((110, 0)).columns, 110)))


def format_table(summaries: Sequence[Summary], groups: tuple[str, ...], width: int) -> str:
    """A row for each pass. The "loader" group adds the first one's verdict, and any other that names a cause."""
    names = [f"Epoch {summaries[0].epoch}", *(summary.stage for summary in summaries)]
    rows = [name.ljust(max(map(len, names))) for name in names]
    for group, name, heading, pattern in _COLUMNS:
        values = [summary.figures.get(f"{group}/{summary.stage}/{name}") for summary in summaries]
        if group in groups and any(value is not None for value in values):
            cells = [heading, *("-" if value is None else pattern.format(value) for value in values)]
            rows = [f"{row}  {cell:>{max(map(len, cells))}}" for row, cell in zip(rows, cells, strict=True)]
    for summary in summaries if "loader" in groups else ():
        if summary is summaries[0] or summary.verdict.code not in _UNREMARKABLE:
            first, *rest = str(summary.verdict).splitlines()
            for line in (f"{summary.stage}: {first}", *(f"  {line}" for line in rest)):
                rows += textwrap.wrap(line, max(width, 40), subsequent_indent="    ")
    return "\n".join(rows)
