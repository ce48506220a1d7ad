"""One self-contained page from the records of some runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2

from lightning_fastload.monitor.output import charts
from lightning_fastload.monitor.output.columns import DETAIL_COLUMNS, MAIN_COLUMNS, tabulate
from lightning_fastload.monitor.output.record import Record, RecordedPass

_STEPS_SHOWN = 12
# A queue that was filled before the pass began hides the loader's pace for the first steps.
_SETTLING_STEPS = 20
_MOST_ROWS = 200


@dataclass(frozen=True)
class _Section:
    """What the page shows of one record."""

    name: str
    record: Record
    main: RecordedPass
    """The pass that stands for the run."""
    latest: dict[str, RecordedPass]
    """By stage."""
    breakdowns: dict[str, str]
    waits: str | None
    timeline: tuple[str, str] | None
    """Caption and chart."""
    passes: list[list[str]]
    ranks: list[list[str]] | None


def render(records: Sequence[Record]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    named = list(zip(_distinct_names(records), records, strict=True))
    with charts.styled():
        runs = [_section(name, record) for name, record in named if record.passes]
        comparison = None
        if len(runs) > 1:
            rows = [(f"{run.name}: {run.main.stage}, epoch {run.main.epoch}", run.main.figures) for run in runs]
            comparison = tabulate("run", rows, MAIN_COLUMNS), charts.side_by_side({run.name: run.main for run in runs})
    tunings = [(name, record) for name, record in named if record.tuning]
    names = [name for name, _ in named]
    return template.render(names=names, tunings=tunings, runs=runs, comparison=comparison, most_rows=_MOST_ROWS)


def _distinct_names(records: Sequence[Record]) -> list[str]:
    uses = Counter(record.name for record in records)
    names = [
        record.name if uses[record.name] == 1 else f"{record.path.resolve().parent.parent.name}/{record.name}"
        for record in records
    ]
    return [name if names.count(name) == 1 else f"{name} #{number}" for number, name in enumerate(names, 1)]


def _section(name: str, record: Record) -> _Section:
    by_stage: dict[str, list[RecordedPass]] = {}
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
    return _Section(
        name=name,
        record=record,
        main=main,
        latest=latest,
        breakdowns={stage: charts.breakdown(passes) for stage, passes in by_stage.items()},
        waits=charts.waits(bins) if bins else None,
        timeline=_timeline([main, *reversed(by_stage[main.stage])]),
        passes=tabulate("pass", rows, MAIN_COLUMNS + DETAIL_COLUMNS),
        ranks=tabulate("rank", ranks, MAIN_COLUMNS) if len(ranks) > 1 else None,
    )


def _timeline(candidates: Iterable[RecordedPass]) -> tuple[str, str] | None:
    for each in candidates:
        if events := each.timelines.get(each.slowest.rank):
            final = max(event.step for event in events)
            # Work is recorded with the batch that it makes, so the final steps lack what was being made ahead.
            centred = (final - _STEPS_SHOWN) // 2
            after_warm_up = min(1, final)
            first = max(after_warm_up, min(_SETTLING_STEPS, centred))
            last = min(first + _STEPS_SHOWN - 1, final)
            rank = f", rank {each.slowest.rank}" if len(each.ranks) > 1 else ""
            caption = f"Batches {first} to {last} of {each.stage}, epoch {each.epoch}{rank}"
            return caption, charts.timeline(events, first, last)
    return None
