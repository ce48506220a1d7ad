"""Interleaved timing: on a machine whose speed drifts, only ratios of runs that alternate mean anything."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import psutil


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def steady_rate(
    batches: Iterator[Any], samples_in: Callable[[Any], int], skip: int, count: int, seconds: float = 0.0
) -> float:
    """Samples per second, after `skip` batches have drained what was prefetched while others ran.

    It times `count` batches at a go, until `seconds` have passed. Workers tend to deliver together, so `count` should
    be a multiple of their number.
    """
    for _ in islice(batches, skip):
        pass
    start, samples = time.perf_counter(), 0
    while True:
        samples += sum(samples_in(batch) for batch in islice(batches, count))
        if (elapsed := time.perf_counter() - start) >= seconds:
            return samples / elapsed


def interleave(
    contenders: Mapping[str, Callable[[], float]], rounds: int, patience_s: float = 10.0
) -> dict[str, list[float]]:
    """Each contender's figure per round, after one round of warm-up. The order rotates."""
    names = list(contenders)
    figures: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds + 1):
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            _wait_until_idle(patience_s)
            figure = contenders[name]()
            if number > 0:
                figures[name].append(figure)
    return figures


def print_figures(figures: Mapping[str, list[float]], unit: str, ratios: Iterable[tuple[str, str]] = ()) -> None:
    print(f"{describe_machine()}; {unit}, median (lowest to highest)")
    width = max(map(len, figures))
    for name, values in figures.items():
        print(f"  {name:{width}}  {statistics.median(values):10,.1f}  ({min(values):,.1f} to {max(values):,.1f})")
    for ours, peer in ratios:
        if ours in figures and peer in figures:
            print(f"  {ours} / {peer}: {statistics.median(figures[ours]) / statistics.median(figures[peer]):.2f}")


def describe_machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{cores} cores of {name}"


def _wait_until_idle(patience_s: float) -> None:
    """The previous contender goes on prefetching for a while."""
    deadline = time.monotonic() + patience_s
    one_fifth_of_a_core = 20 / (os.cpu_count() or 1)
    while psutil.cpu_percent(interval=0.15) > one_fifth_of_a_core and time.monotonic() < deadline:
        pass
