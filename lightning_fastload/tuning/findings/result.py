"""What a sweep found, as text and as YAML."""

import copy
import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.monitor.diagnose.hot_spots import HotSpot, hot_spots_of
from lightning_fastload.monitor.output.record import RecordedTuning
from lightning_fastload.monitor.output.terminal import hot_spot_lines, printable
from lightning_fastload.sources.storage.signed import holds_signature, unsigned
from lightning_fastload.tuning.curves import TIE, Knee, candidates, choose, find_knee, worker_curve
from lightning_fastload.tuning.findings import table
from lightning_fastload.tuning.findings.table import rate
from lightning_fastload.tuning.trial import FREE_BACKEND, Options, Setting, Trial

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
class Suggestion:
    """A change to the user's code, and what it was measured to give."""

    name: str
    """The word DataLoader for its best settings, or one of this package's DataModules."""
    samples_per_s: float
    gain: float | None
    """Over the given settings. None if those did not run."""
    code: str

    def __str__(self) -> str:
        gain = "" if self.gain is None else f", {self.gain:.2f}x the given settings"
        return f"{self.name}: {rate(self.samples_per_s)} samples/s{gain}"


@dataclass(frozen=True)
class Tuning:
    """`str()` gives the printed table and its conclusions."""

    given: Setting
    """The loader's own settings, with every "auto" resolved."""
    trials: list[Trial]
    failed: dict[Setting, str]
    """Settings that cannot run here, and why."""
    untried: list[Setting]
    """Those that the budget did not reach."""
    machine: MachineShare
    profiled: Sequence[HotSpot] = ()
    notes: Sequence[str] = ()
    lines_to_paste: Mapping[Setting, str] = field(default_factory=dict)

    @property
    def best(self) -> dict[str, Any]:
        """Keyword arguments for the DataModule of this package, or else for the DataLoader."""
        return (self._chosen.options if self.trials else self.given)._asdict()

    @property
    def knee(self) -> Knee | None:
        """With the step if there is one. None if only one number of workers was measured."""
        return self._knee(alone=False)

    @property
    def knee_alone(self) -> Knee | None:
        return self._knee(alone=True)

    @property
    def hot_spots(self) -> list[HotSpot]:
        """The costliest first: the user's own steps and lines, or else the phases and steps of the best backend."""
        if self.profiled or not self.trials or self._chosen.alone is None:
            return list(self.profiled)
        return hot_spots_of(self._chosen.alone.stats)

    @property
    def suggestions(self) -> list[Suggestion]:
        """For a loader that is not ours: what was measured to be faster than it is now, the fastest first."""
        given = next((each.samples_per_s for each in self.trials if each.options == self.given), None)
        real = candidates(self.trials, self.given)
        found = [
            Suggestion(each.options.backend, each.samples_per_s, given and each.samples_per_s / given, code)
            for each in self.trials
            if (each not in real or each is self._chosen) and (code := self.lines_to_paste.get(each.options))
        ]
        faster = [each for each in found if each.gain is None or each.gain > 1 + TIE]
        return sorted(faster, key=lambda each: -each.samples_per_s)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the best settings as YAML, to follow another `--config` of `fastload fit`.

        Raises:
            ConfigError: If the file cannot be written, or holds something else than an earlier result.
        """
        write_config(Path(path).expanduser(), {}, self.best, self.machine)

    def recorded(self) -> RecordedTuning:
        suggestions = [(str(each), each.code) for each in self.suggestions]
        return RecordedTuning(str(self.machine), self._table(), list(self._conclusions()), self.hot_spots, suggestions)

    def __str__(self) -> str:
        title = f"Measured on {self.machine}. 'trainer' and 'workers' are CPU use: 100% is one core."
        wrap = textwrap.TextWrapper(_WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
        parts = [
            [title, "", *table.lines(self._table())] if self.trials else [],
            list(hot_spot_lines(self.hot_spots)),
            [printable(line) for text in self._conclusions() for line in wrap.wrap(text)],
            *([str(each), textwrap.indent(each.code, "    ")] for each in self.suggestions),
        ]
        return "\n\n".join("\n".join(part) for part in parts if part)

    @property
    def _chosen(self) -> Trial:
        return choose(self.trials, self.given)

    @property
    def _has_step(self) -> bool:
        return self.trials[0].with_step is not None

    def _knee(self, alone: bool) -> Knee | None:
        backends = dict.fromkeys(each.options.backend for each in self.trials)
        curves = {
            like: worker_curve(self.trials, like, alone) for like in (self.given.plain(name, 1) for name in backends)
        }
        like = max(curves, key=lambda like: len(curves[like]), default=None)
        return None if like is None else find_knee(curves[like], like)

    def _table(self) -> list[list[str]]:
        if not self.trials:
            return []
        knee, knee_alone = self.knee, self.knee_alone if self._has_step else None
        marks = {
            "given": self.given,
            "knee alone": knee_alone and knee_alone.options,
            "knee": knee and knee.options,
            "best": self._chosen.options,
        }
        return table.cells(self.trials, self.given, marks)

    def _conclusions(self) -> Iterator[str]:
        yield from self._findings() if self.trials else ["No setting could be measured."]
        working = {trial.options.backend for trial in self.trials} | {self.given.backend}
        for reason in dict.fromkeys(self.failed.values()):
            failed = [options for options, theirs in self.failed.items() if theirs == reason]
            names = (str(options) if options.backend in working else options.backend for options in failed)
            yield f"Not run: {'; '.join(dict.fromkeys(names))}. {reason}"
        yield from self.notes
        if self.machine.cores_taken >= _DISTURBING * self.machine.cores:
            yield (
                f"Other programs took {self.machine.cores_taken:.1f} of the cores meanwhile, so these figures are "
                "unreliable. Tune on an idle machine."
            )
        if self.untried:
            yield f"The budget ran out before {len(self.untried)} setting(s), the first of them {self.untried[0]}."

    def _findings(self) -> Iterator[str]:
        knees = {"The loader alone": self.knee_alone, "With the step, it": self.knee if self._has_step else None}
        for subject, knee in knees.items():
            if knee is not None:
                reach = f"{rate(knee.samples_per_s)} samples/s at {knee.options.num_workers} worker(s)"
                yield f"{subject} reaches {reach}. {knee.limit.summary} {knee.limit.evidence}"
        if self.knee is not None:
            yield f"Next: {self.knee.limit.advice}"
        chosen, by_options = self._chosen, {trial.options: trial for trial in self.trials}
        best = f"Best: {chosen.options}: {rate(chosen.samples_per_s)} samples/s"
        if chosen.options == self.given:
            best += ", as given"
        elif given := by_options.get(self.given):
            best += f", {chosen.samples_per_s / given.samples_per_s:.2f}x the given settings"
        if free := by_options.get(Options(FREE_BACKEND, 0)):
            best += f". A free loader gives {free.samples_per_s / chosen.samples_per_s:.2f}x that"
        yield f"{best}."


class _Dumper(yaml.SafeDumper):
    """Keeps a list of numbers on one line."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, all(isinstance(each, int | float) for each in sequence))


def write_config(path: Path, config: Mapping[str, Any], settings: Mapping[str, Any], machine: MachineShare) -> None:
    """Write `config` with `settings` among its DataModule's arguments."""
    content = copy.deepcopy(dict(config))
    content.setdefault("data", {}).setdefault("init_args", {}).update(settings)
    text = yaml.dump(unsigned(content), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
    if holds_signature(content):
        text = f"# Signatures are left out of its URLs. Give them again, as with --data.source.\n{text}"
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
