"""Figures as the cells of a table, for the terminal and the page."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lightning_fastload.core.spans import PHASES
from lightning_fastload.monitor.measure.figures import Figures


class Column(NamedTuple):
    figure: str
    heading: str
    pattern: str


COPY_RATE = Column("copy_gb_per_s", "copy GB/s", "{:.1f}")
MAIN_COLUMNS = (
    Column("samples_per_s", "samples/s", "{:,.0f}"),
    Column("wait_fraction", "wait", "{:.1%}"),
    Column("wait_ms_p50", "p50 ms", "{:,.1f}"),
    Column("wait_ms_p99", "p99 ms", "{:,.1f}"),
    Column("setup_s", "set-up s", "{:,.2f}"),
    Column("first_batch_s", "first batch s", "{:,.2f}"),
    Column("device_busy_fraction", "busy", "{:.0%}"),
    Column("device_starved_fraction", "starved", "{:.0%}"),
    Column("load_overlap", "load overlap", "{:.0%}"),
)
DETAIL_COLUMNS = (
    *(Column(f"{phase}_ms", f"{phase} ms", "{:,.1f}") for phase in PHASES),
    Column("main_cpu_percent", "main CPU %", "{:,.0f}"),
    Column("worker_cpu_percent", "worker CPU %", "{:,.0f}"),
    Column("copy_overlap", "copy overlap", "{:.0%}"),
    COPY_RATE,
    Column("pinned_fraction", "pinned", "{:.0%}"),
)


def tabulate(
    corner: str, rows: Sequence[tuple[str, Figures]], columns: Iterable[Column], absent: str = "\N{EN DASH}"
) -> list[list[str]]:
    """The headings, and then a line for each label and its figures. A column that no row has is left out."""
    shown = [column for column in columns if any(column.figure in figures for _, figures in rows)]
    table = [[corner, *(column.heading for column in shown)]]
    for label, figures in rows:
        cells = (pattern.format(figures[name]) if name in figures else absent for name, _, pattern in shown)
        table.append([label, *cells])
    return table
