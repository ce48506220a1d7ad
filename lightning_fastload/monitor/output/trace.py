"""Timelines in the Trace Event format, which Perfetto and Chrome open."""

from collections.abc import Sequence
from typing import Any

from lightning_fastload.monitor.measure.events import lanes_of


def chrome_trace(timelines: Sequence[dict[str, Any]], version: int) -> dict[str, Any]:
    """A process for each rank, and in it a thread for each lane of each stage."""
    zero = min((each["began"] + event.start for each in timelines for event in each["events"]), default=0.0)
    threads: dict[tuple[int, str, str], int] = {}
    events: list[dict[str, Any]] = []

    def describe(kind: str, rank: int, thread: int, **args: Any) -> None:
        events.append({"ph": "M", "name": kind, "pid": rank + 1, "tid": thread, "args": args})

    for rank in sorted({timeline["rank"] for timeline in timelines}):
        describe("process_name", rank, 0, name=f"rank {rank}")
    for timeline in timelines:
        rank, stage = timeline["rank"], timeline["stage"]
        for lane in lanes_of(timeline["events"]):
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
