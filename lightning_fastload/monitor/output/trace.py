"""Timelines in the Trace Event format, which Perfetto and Chrome open."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from lightning_fastload.monitor.measure.accumulator import COPY_LANE, DEVICE_LANE, LOOP_LANE

_FIRST_LANES = (DEVICE_LANE, LOOP_LANE, COPY_LANE)


def in_order(lanes: Iterable[str]) -> list[str]:
    """Steps first, then copies, then the producers by number."""

    def place(lane: str) -> tuple[int, str]:
        rank = _FIRST_LANES.index(lane) if lane in _FIRST_LANES else len(_FIRST_LANES)
        return rank, re.sub(r"\d+", lambda number: number[0].zfill(6), lane)

    return sorted(set(lanes), key=place)


def chrome_trace(timelines: Sequence[dict[str, Any]], version: int) -> dict[str, Any]:
    """A process for each rank, and in it a thread for each lane of each stage."""
    zero = min((timeline["began"] + event[2] for timeline in timelines for event in timeline["events"]), default=0.0)
    threads: dict[tuple[int, str, str], int] = {}
    events: list[dict[str, Any]] = []

    def describe(kind: str, rank: int, thread: int, **args: Any) -> None:
        events.append({"ph": "M", "name": kind, "pid": rank + 1, "tid": thread, "args": args})

    for rank in sorted({timeline["rank"] for timeline in timelines}):
        describe("process_name", rank, 0, name=f"rank {rank}")
    for timeline in timelines:
        rank, stage = timeline["rank"], timeline["stage"]
        for lane in in_order(event[0] for event in timeline["events"]):
            if (rank, stage, lane) not in threads:
                thread = threads[rank, stage, lane] = len(threads) + 1
                describe("thread_name", rank, thread, name=f"{stage}: {lane}")
                describe("thread_sort_index", rank, thread, sort_index=thread)
        for lane, name, start, end, step in timeline["events"]:
            # Whole microseconds, so that bars which touch do not overlap after rounding.
            first, last = (round((timeline["began"] - zero + moment) * 1e6) for moment in (start, end))
            place = {"pid": rank + 1, "tid": threads[rank, stage, lane], "ts": first, "dur": last - first}
            events.append({"ph": "X", "name": name, **place, "args": {"epoch": timeline["epoch"], "batch": step}})
    return {"traceEvents": events, "displayTimeUnit": "ms", "otherData": {"version": version}}
