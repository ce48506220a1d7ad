"""The trials as the cells of a table, and as lines for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning_fastload.tuning.trial import (
    FREE_BACKEND,
    PREFETCH_FACTOR,
    LoaderOptions,
    Measurement,
    Options,
    Setting,
    Trial,
)

_USE = ["trainer", "workers"]


def cells(trials: Sequence[Trial], given: Setting, marks: Mapping[str, Any]) -> list[list[str]]:
    """The headings, and a row for each trial. The last column holds the names of its `marks`."""
    has_step, is_foreign = trials[0].with_step is not None, isinstance(given, LoaderOptions)
    settings = (
        ["loader", "num_workers", "prefetch", "pin_memory", "persistent"]
        if is_foreign
        else ["backend", "num_workers", "prefetch", "pinned"]
    )
    rows = [[*settings, "samples/s", *_USE, *(["samples/s", "wait", *_USE] if has_step else []), ""]]
    for trial in sorted(trials, key=lambda trial: _place(trial.options)):
        row = _settings(trial.options, is_foreign)
        speed, _, *cpu = _figures(trial.alone)
        note = ", ".join(name for name, options in marks.items() if options == trial.options)
        rows.append([*row, speed, *cpu, *(_figures(trial.with_step) if has_step else []), note])
    return rows


def lines(table: Sequence[Sequence[str]]) -> list[str]:
    rows = [row[:-1] for row in table]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    body = [
        row[0].ljust(widths[0]) + "".join(map(str.rjust, row[1:], widths[1:])) + (f"  <- {note}" if note else "")
        for *row, note in table
    ]
    first = table[0].index("samples/s")
    groups = {" loader alone ": sum(widths[first : first + 3]), " with the step ": sum(widths[first + 3 :])}
    heading = "".join(f"  {title.center(width - 2, '-')}" for title, width in groups.items() if width)
    return [" " * sum(widths[:first]) + heading, *body]


def rate(samples_per_s: float) -> str:
    return f"{samples_per_s:,.0f}" if samples_per_s >= 100 else f"{samples_per_s:.1f}"


def _place(options: Setting) -> tuple[Any, ...]:
    if isinstance(options, LoaderOptions):
        workers, depth, pins, persists = options
        unusual_depth = 0 if depth in (None, PREFETCH_FACTOR) else depth
        return 0, pins, bool(workers) and not persists, unusual_depth, workers
    backend, workers, prefetch_batches, pin_workers = options
    return 2 if backend == FREE_BACKEND else 1, backend, pin_workers, prefetch_batches or 0, workers


def _settings(options: Setting, is_foreign: bool) -> list[str]:
    start = [options.backend, str(options.num_workers)]
    if isinstance(options, Options):
        return [
            *start,
            str(options.prefetch_batches or "auto"),
            *(["-", "yes"] if is_foreign else [_flag(options.pin_workers)]),
        ]
    return [*start, str(options.prefetch_factor or "-"), _flag(options.pin_memory), _flag(options.persistent_workers)]


def _flag(value: bool) -> str:
    return "yes" if value else "no"


def _figures(measurement: Measurement | None) -> list[str]:
    if measurement is None:
        return ["-"] * 4
    return [
        rate(measurement.samples_per_s),
        f"{measurement.starved_fraction:.0%}",
        f"{measurement.trainer_cpu_percent:,.0f}%",
        f"{measurement.worker_cpu_percent:,.0f}%",
    ]
