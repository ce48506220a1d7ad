"""Writing a run's record and trace into `report_dir`."""

import json
import os
import tempfile
import warnings
from collections.abc import Collection, Sequence
from dataclasses import asdict
from datetime import datetime, timezone
from itertools import chain, count
from pathlib import Path
from time import perf_counter
from typing import Any

from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.monitor.diagnose.hot_spots import hot_spots_of
from lightning_fastload.monitor.diagnose.summary import PassSummary
from lightning_fastload.monitor.measure.figures import figures_of, in_groups
from lightning_fastload.monitor.measure.stats import PassStats
from lightning_fastload.monitor.output.record import FORMAT, FORMAT_VERSION, RecordedTuning
from lightning_fastload.monitor.output.trace import chrome_trace

# The files are rewritten whole, so in a long run of short epochs some writes are put off.
_RUN_TIME_PER_WRITE_TIME = 100
_TRACE_VERSION = 1


class RecordWriter:
    """Keeps every pass's figures, and the timelines of each stage's first and latest pass."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        text = str(folder) if isinstance(folder, str | os.PathLike) else ""
        if not text or "://" in text or "\0" in text:
            raise ConfigError(f"report_dir must be the path of a local folder, not {folder!r}.")
        self.folder = Path(os.path.abspath(os.path.expanduser(folder)))
        self._suffix: str | None = None
        self._created: str | None = None
        self._passes: list[dict[str, Any]] = []
        self._timelines: dict[tuple[str, bool], list[dict[str, Any]]] = {}
        """By stage, and by whether the pass is a later one than the stage's first."""
        self._tuning: RecordedTuning | None = None
        self._unwritten = False
        self._failing = False
        self._due = 0.0

    def problem(self) -> str | None:
        """Make the folder. Returns why it cannot be written to, if so."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=self.folder, buffering=0) as file:
                file.write(b"\n")
        except OSError as error:
            reason = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror or error
            return f"Cannot write to report_dir {self.folder}: {reason}. Choose another folder."
        return None

    def add(self, summaries: Sequence[PassSummary], groups: Collection[str]) -> None:
        self._created = self._created or _now()
        for summary in summaries:
            is_later = (summary.stage, False) in self._timelines
            self._timelines[summary.stage, is_later] = _timelines(summary, len(self._passes))
            self._passes.append(_entry(summary, groups))
        self._unwritten = True
        if perf_counter() >= self._due:
            self.flush()

    def add_tuning(self, tuning: RecordedTuning) -> None:
        self._created, self._tuning, self._unwritten = _now(), tuning, True
        self.flush()

    def flush(self) -> None:
        """Write what is new. A failure warns once, and the next write that succeeds makes up for it."""
        if not self._unwritten:
            return
        started = perf_counter()
        timelines = [timeline for ranks in self._timelines.values() for timeline in ranks]
        record = {"format": FORMAT, "version": FORMAT_VERSION, "created": self._created, "passes": self._passes}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._write("record", record | {"timelines": timelines, "tuning": self._tuning and asdict(self._tuning)})
            if self._passes:
                self._write("trace", chrome_trace(timelines, _TRACE_VERSION))
        except OSError as error:
            if not self._failing:
                message = f"Cannot write the report to {self.folder}: {error}. The run goes on, and tries again later."
                warnings.warn(message, FastloadWarning, stacklevel=2)
            self._failing = True
        else:
            self._unwritten = self._failing = False
            self._due = started + (perf_counter() - started) * _RUN_TIME_PER_WRITE_TIME

    def _write(self, name: str, content: dict[str, Any]) -> None:
        partial = self.folder / f".{name}-{os.getpid()}-{id(self)}.partial"
        try:
            partial.write_text(json.dumps(content, separators=(",", ":")), encoding="utf-8")
            if self._suffix is None:
                self._suffix = self._claim_suffix()
            partial.replace(self.folder / f"{name}{self._suffix}.json")
        finally:
            partial.unlink(missing_ok=True)

    def _claim_suffix(self) -> str:
        """Files of earlier runs, or of other programs, stay as they are."""
        suffixes = chain([""], (f"-{number}" for number in count(2)))
        return next(filter(self._try_claiming, suffixes))

    def _try_claiming(self, suffix: str) -> bool:
        if (self.folder / f"trace{suffix}.json").exists():
            return False
        try:
            (self.folder / f"record{suffix}.json").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True


def _now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def _entry(summary: PassSummary, groups: Collection[str]) -> dict[str, Any]:
    verdict = summary.verdict
    return {
        "stage": summary.stage,
        "epoch": summary.epoch,
        "figures": in_groups(summary.figures, groups),
        "verdict": {
            "findings": [asdict(finding) for finding in verdict.findings],
            "max_speedup": verdict.max_speedup,
            "speedup_is_floor": verdict.speedup_is_floor,
        },
        "hot_spots": [asdict(spot) for spot in hot_spots_of(summary.ranks[0])],
        "ranks": [
            {
                "rank": stats.rank,
                "batches": stats.steps + 1,
                "setting": asdict(stats.setting),
                "figures": in_groups(figures_of(stats), groups),
                "seconds": _seconds(stats),
                "waits": [[float(f"{low:.4g}"), float(f"{high:.4g}"), n] for low, high, n in stats.wait_histogram],
            }
            for stats in summary.ranks
        ],
    }


def _seconds(stats: PassStats) -> dict[str, float]:
    """The whole pass, as the device saw it."""
    return {
        "setup": stats.setup_s or 0.0,
        "first_batch": stats.first_batch_s,
        "wait": stats.device.wait,
        "transfer": stats.device.transfer,
        "step": stats.first_step_s + stats.device.step,
        "other": stats.device.other,
    }


def _timelines(summary: PassSummary, index: int) -> list[dict[str, Any]]:
    return [
        {
            "pass": index,
            "stage": summary.stage,
            "epoch": summary.epoch,
            "rank": stats.rank,
            "began": stats.began,
            "events": [each._replace(start=round(each.start, 6), end=round(each.end, 6)) for each in stats.events],
        }
        for stats in summary.ranks
    ]
