"""What a sweep found, as text and as YAML."""

import copy
import os
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.tuning.curves import Knee, choose, find_knee, worker_curve
from lightning_fastload.tuning.trial import FREE_BACKEND, Measurement, Options, Trial

_HEADER = "# Written by fastload tune"
_WIDTH = 110
_DISTURBING = 0.15


@dataclass(frozen=True)
class MachineShare:
    """What a sweep ran on."""

    device: str
    cores: int
    ranks: int = 1
    cores_taken: float = 0.0
    """By other programs, on average."""

    def __str__(self) -> str:
        share = f", the share of one of {self.ranks} ranks" if self.ranks > 1 else ""
        return f"{self.cores} core(s){share}, with batches on {self.device}"


@dataclass(frozen=True)
class Tuning:
    """`str()` gives the printed table and its conclusions."""

    given: Options
    """The DataModule's own settings, with every "auto" resolved."""
    trials: list[Trial]
    failed: dict[Options, str]
    """Settings that cannot run here, and why."""
    untried: list[Options]
    """Those that the budget did not reach."""
    machine: MachineShare

    @property
    def best(self) -> dict[str, Any]:
        """Keyword arguments for the DataModule."""
        return self._chosen.options._asdict()

    @property
    def knee(self) -> Knee | None:
        """With the step if there is one. None if only one number of workers was measured."""
        return self._knee(alone=False)

    @property
    def knee_alone(self) -> Knee | None:
        return self._knee(alone=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the best settings as YAML, to follow another `--config` of `fastload fit`.

        Raises:
            ConfigError: If the file cannot be written, or holds something else than an earlier result.
        """
        write_config(Path(path).expanduser(), {}, self.best, self.machine)

    def __str__(self) -> str:
        prose = [textwrap.fill(text, _WIDTH, subsequent_indent="    ") for text in self._conclusions()]
        title = f"Measured on {self.machine}. 'trainer' and 'workers' are CPU use: 100% is one core."
        return "\n".join([title, "", *self._table(), "", *prose])

    @property
    def _chosen(self) -> Trial:
        return choose(self.trials, self.given.backend)

    @property
    def _has_step(self) -> bool:
        return self.trials[0].with_step is not None

    def _knee(self, alone: bool) -> Knee | None:
        curves = {name: worker_curve(self.trials, name, alone) for name, *_ in (each.options for each in self.trials)}
        backend = max(curves, key=lambda name: len(curves[name]))
        return find_knee(curves[backend], backend)

    def _table(self) -> list[str]:
        knee, knee_alone = self.knee, self.knee_alone if self._has_step else None
        marks = {
            "given": self.given,
            "knee alone": knee_alone and knee_alone.options,
            "knee": knee and knee.options,
            "best": self._chosen.options,
        }
        use = ["trainer", "workers"]
        rows = [["backend", "num_workers", "prefetch", "pinned", "samples/s", *use]]
        rows[0] += ["samples/s", "wait", *use] if self._has_step else []
        notes = [""]
        for trial in sorted(self.trials, key=_place):
            backend, workers, prefetch_batches, pin_workers = trial.options
            row = [backend, str(workers), str(prefetch_batches or "auto"), "yes" if pin_workers else "no"]
            rate, _, *cpu = _cells(trial.alone)
            rows.append([*row, rate, *cpu, *(_cells(trial.with_step) if self._has_step else [])])
            notes.append(", ".join(name for name, options in marks.items() if options == trial.options))
        widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
        lines = [
            row[0].ljust(widths[0]) + "".join(map(str.rjust, row[1:], widths[1:])) + (f"  <- {note}" if note else "")
            for row, note in zip(rows, notes, strict=True)
        ]
        groups = {" loader alone ": sum(widths[4:7]), " with the step ": sum(widths[7:])}
        heading = "".join(f"  {title.center(width - 2, '-')}" for title, width in groups.items() if width)
        return [" " * sum(widths[:4]) + heading, *lines]

    def _conclusions(self) -> Iterator[str]:
        knees = {"The loader alone": self.knee_alone, "With the step, it": self.knee if self._has_step else None}
        for subject, knee in knees.items():
            if knee is not None:
                limit, reach = (
                    knee.limit,
                    f"{_rate(knee.samples_per_s)} samples/s at {knee.options.num_workers} worker(s)",
                )
                yield f"{subject} reaches {reach}. {limit.summary} {limit.evidence}"
        if self.knee is not None:
            yield f"Next: {self.knee.limit.advice}"
        chosen, by_options = self._chosen, {trial.options: trial for trial in self.trials}
        best = f"Best: {chosen.options}: {_rate(chosen.samples_per_s)} samples/s"
        if chosen.options == self.given:
            best += ", as given"
        elif given := by_options.get(self.given):
            best += f", {chosen.samples_per_s / given.samples_per_s:.2f}x the given settings"
        if free := by_options.get(Options(FREE_BACKEND, 0)):
            best += f". A free loader gives {free.samples_per_s / chosen.samples_per_s:.2f}x that"
        yield f"{best}."
        working = {options.backend for options in by_options}
        for reason in dict.fromkeys(self.failed.values()):
            failed = [options for options, theirs in self.failed.items() if theirs == reason]
            names = (str(options) if options.backend in working else options.backend for options in failed)
            yield f"Not run: {'; '.join(dict.fromkeys(names))}. {reason}"
        if self.machine.cores_taken >= _DISTURBING * self.machine.cores:
            yield (
                f"Other programs took {self.machine.cores_taken:.1f} of the cores meanwhile, so these figures are "
                "unreliable. Tune on an idle machine."
            )
        if self.untried:
            yield f"The budget ran out before {len(self.untried)} setting(s), the first of them {self.untried[0]}."


class _Dumper(yaml.SafeDumper):
    """Keeps a list of numbers on one line."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, all(isinstance(each, int | float) for each in sequence))


def write_config(path: Path, config: Mapping[str, Any], settings: Mapping[str, Any], machine: MachineShare) -> None:
    """Write `config` with `settings` among its DataModule's arguments."""
    content = copy.deepcopy(dict(config))
    content.setdefault("data", {}).setdefault("init_args", {}).update(settings)
    text = yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    check_output(path)
    try:
        path.write_text(f"{_HEADER} for {machine}.\n{text}", encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror or error}.") from error


def check_output(path: Path) -> None:
    """Refuse a path that cannot be written to, and a file that is the user's own."""
    try:
        if path.exists():
            with path.open("r+b") as file:
                if (start := file.read(100)) and _HEADER.encode() not in start:
                    raise ConfigError(f"{path} exists, and is not a result of fastload tune. Name another file.")
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(exist_ok=False)
            path.unlink()
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror or error}.") from error


def _place(trial: Trial) -> tuple[Any, ...]:
    backend, workers, prefetch_batches, pin_workers = trial.options
    return backend == FREE_BACKEND, backend, pin_workers, prefetch_batches or 0, workers


def _rate(samples_per_s: float) -> str:
    return f"{samples_per_s:,.0f}" if samples_per_s >= 100 else f"{samples_per_s:.1f}"


def _cells(measurement: Measurement | None) -> list[str]:
    if measurement is None:
        return ["-"] * 4
    return [
        _rate(measurement.samples_per_s),
        f"{measurement.starved_fraction:.0%}",
        f"{measurement.trainer_cpu_percent:,.0f}%",
        f"{measurement.worker_cpu_percent:,.0f}%",
    ]
