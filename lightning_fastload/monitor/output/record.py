"""Reading the records that the callbacks write. docs/metrics.md describes the format."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning_fastload.core.errors import DataError
from lightning_fastload.monitor.diagnose.hot_spots import HotSpot
from lightning_fastload.monitor.diagnose.verdict import Finding, Verdict
from lightning_fastload.monitor.measure.events import Event
from lightning_fastload.monitor.measure.figures import Figures, by_name

FORMAT = "fastload-record"
FORMAT_VERSION = 2
LARGEST_BYTES = 256 * 2**20

_FILE_NAME = re.compile(r"record(?:-(?P<number>\d+))?\.json")


@dataclass(frozen=True)
class RecordedRank:
    rank: int
    batches: int
    setting: dict[str, Any]
    figures: Figures
    """Under the last parts of their keys."""
    seconds: dict[str, float]
    """The whole pass, by what the device spent it on."""
    waits: list[tuple[float, float, int]]
    """From, to and count of each bin."""


@dataclass(frozen=True)
class RecordedPass:
    stage: str
    epoch: int
    figures: Figures
    verdict: Verdict
    ranks: list[RecordedRank]
    timelines: dict[int, list[Event]]
    """By rank. Most passes have none."""
    hot_spots: list[HotSpot]

    @property
    def slowest(self) -> RecordedRank:
        """The rank that the verdict names, or else the one that waited longest."""
        named = [rank for rank in self.ranks if rank.rank == self.verdict.findings[0].rank]
        return max(named or self.ranks, key=lambda rank: rank.seconds.get("wait", 0.0))


@dataclass(frozen=True)
class RecordedTuning:
    """What `tune` printed."""

    machine: str
    table: list[list[str]]
    """The headings, and a row for each trial."""
    conclusions: list[str]
    hot_spots: list[HotSpot]
    suggestions: list[tuple[str, str]]
    """What each gave, and its code."""


@dataclass(frozen=True)
class Record:
    name: str
    path: Path
    created: str
    passes: list[RecordedPass]
    tuning: RecordedTuning | None = None
    """A record has either this or passes."""


def read_records(path: Path) -> list[Record]:
    """The record in a file, or all those in a `report_dir`, oldest first.

    Raises:
        DataError: If there is none, or one is damaged or of a newer version.
    """
    try:
        if not path.is_dir():
            return [_read(path)]
        matches = {file: _FILE_NAME.fullmatch(file.name) for file in path.iterdir()}
        numbered = [(int(match["number"] or 1), file) for file, match in matches.items() if match]
        if not numbered:
            raise DataError(f"{path} has no record.json. Give the report_dir of a run that has finished an epoch.")
        return [_read(file) for _, file in sorted(numbered)]
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from error


def _read(path: Path) -> Record:
    if path.stat().st_size > LARGEST_BYTES:
        raise DataError(f"{path} is larger than {LARGEST_BYTES // 2**20} MiB, the limit for a record.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        hint = " It is a trace: open it in Perfetto." if isinstance(content, dict) and "traceEvents" in content else ""
        raise DataError(f"{path} is not a record of LoaderLatency, DeviceOverlap, LoaderMonitor or tune.{hint}")
    if content.get("version") not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"{path} has version {content.get('version')!r}, and this release reads versions up to {FORMAT_VERSION}. "
            "Upgrade lightning-fastload."
        )
    try:
        if content.get("tuning") is not None:
            return Record(_name(path), path, str(content["created"]), [], _tuning(content["tuning"]))
        timelines: dict[int, dict[int, list[Event]]] = {}
        for timeline in content["timelines"]:
            events = [_event(*event) for event in timeline["events"]]
            timelines.setdefault(int(timeline["pass"]), {})[int(timeline["rank"])] = events
        passes = [_pass(entry, timelines.get(index, {})) for index, entry in enumerate(_non_empty(content, "passes"))]
        return Record(_name(path), path, str(content["created"]), passes)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DataError(f"{path} is damaged: {reason}.") from error


def _name(path: Path) -> str:
    match = _FILE_NAME.fullmatch(path.name)
    if match is None:
        return path.stem
    return path.resolve().parent.name + (f" ({match['number']})" if match["number"] else "")


def _pass(entry: dict[str, Any], timelines: dict[int, list[Event]]) -> RecordedPass:
    stage, epoch, verdict = str(entry["stage"]), int(entry["epoch"]), entry["verdict"]
    findings = tuple(map(_finding, _non_empty(verdict, "findings")))
    return RecordedPass(
        stage,
        epoch,
        _numbers(entry["figures"]),
        Verdict(
            stage, epoch, findings, _unless_none(_number, verdict["max_speedup"]), bool(verdict["speedup_is_floor"])
        ),
        list(map(_rank, _non_empty(entry, "ranks"))),
        timelines,
        list(map(_hot_spot, entry.get("hot_spots", ()))),
    )


def _tuning(entry: dict[str, Any]) -> RecordedTuning:
    table = [list(map(str, row)) for row in entry["table"]]
    if table and ("samples/s" not in table[0] or len(set(map(len, table))) > 1):
        raise ValueError("the table of trials lacks cells")
    return RecordedTuning(
        str(entry["machine"]),
        table,
        list(map(str, entry["conclusions"])),
        list(map(_hot_spot, entry["hot_spots"])),
        [(str(gain), str(code)) for gain, code in entry["suggestions"]],
    )


def _hot_spot(entry: dict[str, Any]) -> HotSpot:
    share, ms, waiting = (
        _number(entry["share"]),
        _number(entry["ms_per_batch"]),
        _unless_none(_number, entry["waiting"]),
    )
    return HotSpot(str(entry["name"]), _unless_none(str, entry["location"]), share, ms, waiting, str(entry["source"]))


def _finding(entry: dict[str, Any]) -> Finding:
    code, summary, evidence, advice = (str(entry[name]) for name in ("code", "summary", "evidence", "advice"))
    phase, cause = (_unless_none(str, entry.get(name)) for name in ("phase", "cause"))
    return Finding(code, summary, evidence, advice, phase, _unless_none(int, entry.get("rank")), cause)


def _rank(entry: dict[str, Any]) -> RecordedRank:
    waits = [(_number(low), _number(high), int(count)) for low, high, count in entry["waits"]]
    if not all(0 < low < high and count > 0 for low, high, count in waits):
        raise ValueError("a bin of waits is empty or negative")
    figures, seconds = _numbers(entry["figures"]), _numbers(entry["seconds"])
    return RecordedRank(int(entry["rank"]), int(entry["batches"]), dict(entry["setting"]), figures, seconds, waits)


def _event(lane: Any, name: Any, start: Any, end: Any, step: Any) -> Event:
    return Event(str(lane), str(name), _number(start), _number(end), int(step))


def _non_empty(entry: dict[str, Any], name: str) -> list[Any]:
    if not isinstance(entry[name], list) or not entry[name]:
        raise ValueError(f"{name!r} is not a list with entries")
    return entry[name]


def _numbers(values: dict[str, Any]) -> dict[str, float]:
    return by_name({key: _number(value) for key, value in values.items()})


def _number(value: Any) -> float:
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise ValueError(f"{str(value)[:40]!r} is not a finite number")
    return float(value)


def _unless_none(convert: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else convert(value)
