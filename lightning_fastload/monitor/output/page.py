"""One self-contained page from the records of some runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2

from lightning_fastload.core.spans import PHASES
from lightning_fastload.monitor.output import charts
from lightning_fastload.monitor.output.record import Pass, Record

_TIMELINE_STEPS = 12
# A queue that was filled before the pass began hides the loader's pace for the first steps.
_SETTLING_STEPS = 20
_MOST_ROWS = 200

# Name, heading, format.
_COLUMNS = (
    ("samples_per_s", "samples/s", "{:,.0f}"),
    ("wait_fraction", "wait", "{:.1%}"),
    ("wait_ms_p50", "p50 ms", "{:,.1f}"),
    ("wait_ms_p99", "p99 ms", "{:,.1f}"),
    ("setup_s", "set-up s", "{:,.2f}"),
    ("first_batch_s", "first batch s", "{:,.2f}"),
    ("device_busy_fraction", "busy", "{:.0%}"),
    ("device_starved_fraction", "starved", "{:.0%}"),
    ("load_overlap", "load overlap", "{:.0%}"),
)
_DETAILS = (
    *((f"{phase}_ms", f"{phase} ms", "{:,.1f}") for phase in PHASES),
    ("main_cpu_percent", "main CPU %", "{:,.0f}"),
    ("worker_cpu_percent", "worker CPU %", "{:,.0f}"),
    ("copy_overlap", "copy overlap", "{:.0%}"),
    ("copy_gb_per_s", "copy GB/s", "{:.1f}"),
    ("pinned_fraction", "pinned", "{:.0%}"),
)


@dataclass(frozen=True)
class _Table:
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class _Run:
    name: str
    record: Record
    main: Pass
    """The pass that stands for the run."""
    latest: dict[str, Pass]
    breakdowns: dict[str, str]
    waits: str | None
    timeline: tuple[str, str] | None
    """Caption and chart."""
    passes: _Table
    ranks: _Table | None


def render(records: Sequence[Record]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    with charts.styled():
        runs = [_run(name, record) for name, record in zip(_distinct_names(records), records, strict=True)]
        comparison = None
        if len(runs) > 1:
            rows = [(f"{run.name}: {run.main.stage}, epoch {run.main.epoch}", run.main.figures) for run in runs]
            comparison = _table("run", rows, _COLUMNS), charts.side_by_side({run.name: run.main for run in runs})
    return template.render(runs=runs, comparison=comparison, most_rows=_MOST_ROWS)


def _distinct_names(records: Sequence[Record]) -> list[str]:
    uses = Counter(record.name for record in records)
    names = [
        record.name if uses[record.name] == 1 else f"{record.path.resolve().parent.parent.name}/{record.name}"
        for record in records
    ]
    return [name if names.count(name) == 1 else f"{name} #{number}" for number, name in enumerate(names, 1)]


def _run(name: str, record: Record) -> _Run:
    by_stage: dict[str, list[Pass]] = {}
    for each in sorted(record.passes, key=lambda each: each.stage != "train"):
        by_stage.setdefault(each.stage, []).append(each)
    # An interrupted run may end with a pass that is too short to judge.
    latest = {
        stage: next((each for each in reversed(passes) if each.verdict.max_speedup is not None), passes[-1])
        for stage, passes in by_stage.items()
    }
    main = next(iter(latest.values()))
    bins = {stage: [bar for each in passes for bar in each.slowest.waits] for stage, passes in by_stage.items()}
    bins = {stage: bars for stage, bars in bins.items() if bars}
    rows = [(f"{each.stage}, epoch {each.epoch}", each.figures) for each in record.passes[-_MOST_ROWS:]]
    ranks = [(str(rank.rank), rank.figures) for rank in main.ranks]
    return _Run(
        name=name,
        record=record,
        main=main,
        latest=latest,
        breakdowns={stage: charts.breakdown(passes) for stage, passes in by_stage.items()},
        waits=charts.waits(bins) if bins else None,
        timeline=_timeline([main, *reversed(by_stage[main.stage])]),
        passes=_table("pass", rows, _COLUMNS + _DETAILS),
        ranks=_table("rank", ranks, _COLUMNS) if len(ranks) > 1 else None,
    )


def _timeline(candidates: Iterable[Pass]) -> tuple[str, str] | None:
    for each in candidates:
        if events := each.timelines.get(each.slowest.rank):
            final = max(event.step for event in events)
            # Work is recorded with the batch that it makes, so the final steps lack what was being made ahead.
            first = max(min(_SETTLING_STEPS, (final - _TIMELINE_STEPS) // 2), min(final, 1))
            last = min(first + _TIMELINE_STEPS - 1, final)
            rank = f", rank {each.slowest.rank}" if len(each.ranks) > 1 else ""
            caption = f"Batches {first} to {last} of {each.stage}, epoch {each.epoch}{rank}"
            return caption, charts.timeline(events, first, last)
    return None


def _table(
    corner: str, rows: Sequence[tuple[str, dict[str, float]]], columns: Sequence[tuple[str, str, str]]
) -> _Table:
    present = [column for column in columns if any(column[0] in figures for _, figures in rows)]
    return _Table(
        [corner, *(heading for _, heading, _ in present)],
        [
            [
                label,
                *(pattern.format(figures[name]) if name in figures else "\N{EN DASH}" for name, _, pattern in present),
            ]
            for label, figures in rows
        ],
    )
