"""What a loader tells about its own time. It does not know who listens.

All host times are `time.perf_counter()` values, which processes on one machine share.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter, thread_time
from typing import Any, NamedTuple

from lightning_fastload.core.clocks import family_cpu_s, own_queued_s

PHASES = ("read", "decode", "augment", "sample", "gather", "collate", "copy")

MAIN_LANE = "main"
"""The lane of work done by the thread that iterates the loader. It counts towards the phases, but as no worker."""


class Span(NamedTuple):
    """One producer's uninterrupted work on one batch."""

    lane: str
    start: float
    end: float
    phases: dict[str, float]
    """Seconds spent in each of `PHASES`. Phases alternate per sample, so they have no interval of their own."""
    cpu_s: float | None = None
    """CPU time of the producing thread. Far less than `end - start` means that it was blocked or descheduled."""
    queued_s: float | None = None
    """How long that thread was ready to run and had no core. None where the system does not count that."""
    helpers_s: float = 0.0
    """CPU time meanwhile of the process's other threads, and of its children that ended."""


class CopySpan(NamedTuple):
    """One batch's host-to-device copy."""

    issued: float
    nbytes: int
    pinned_bytes: int
    start: Any
    """`runtime.device.events.Mark`s on the copy's stream. They may not have been reached yet."""
    end: Any


class BatchTrace(NamedTuple):
    """Everything known about a batch at the moment it is handed over."""

    samples: int
    requested: float
    spans: Sequence[Span]
    """A batch that was prefetched during the previous epoch has spans from before its own epoch began."""
    copy: CopySpan | None = None


class PhaseTimer:
    """Splits a producer's time into phases: call `lap` at the end of each."""

    def __init__(self) -> None:
        self._queued_start, self._family_start, self._cpu_start = own_queued_s(), family_cpu_s(), thread_time()
        self._start = self._last = perf_counter()
        self._phases: dict[str, float] = {}

    def lap(self, phase: str) -> None:
        now = perf_counter()
        self._phases[phase] = self._phases.get(phase, 0.0) + now - self._last
        self._last = now

    def span(self, lane: str) -> Span:
        end, cpu_s = perf_counter(), thread_time() - self._cpu_start
        queued_s = None if self._queued_start is None else (own_queued_s() or 0.0) - self._queued_start
        helpers_s = max(family_cpu_s() - self._family_start - cpu_s, 0.0)
        return Span(lane, self._start, end, self._phases, cpu_s, queued_s, helpers_s)


@dataclass
class Telemetry:
    """A loader's description of itself, found as its `telemetry` attribute."""

    backend: str
    workers: int
    """How many batches can be produced at once beside the training thread; 0 when that thread produces them."""
    setup_s: float = 0.0
    """One-off cost of indexing the split and starting its backend."""
    worker_pids: Callable[[], Sequence[int]] = tuple
    """The worker processes alive now. Empty when the producers are threads."""
    advice: Mapping[str, str] = field(default_factory=dict)
    """What to try, in whole sentences, by the cause of a wait: one of `PHASES`, "storage" for reads that block, or
    "backend NAME" for a backend whose workers cannot keep up where another's might."""
    listeners: list[Callable[[BatchTrace], None]] = field(default_factory=list)
    """Called on the iterating thread, just before each batch is handed over."""
