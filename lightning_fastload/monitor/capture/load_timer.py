"""Timing the loads that a foreign loader does within the loop's waits."""

from lightning_fastload.core.spans import MAIN_LANE, PhaseTimer, Span

QUICK_S = 0.0005
QUICK_IN_A_ROW = 16


class LoadTimer:
    """Reading why a thread waited takes six system calls. They are spared while loads are too quick to matter."""

    def __init__(self) -> None:
        self._timer = PhaseTimer()
        self._quick = 0

    def begin(self) -> None:
        if self._quick < QUICK_IN_A_ROW:
            self._timer = PhaseTimer()

    def span(self, start: float, end: float, cpu_s: float) -> Span:
        was_spared, is_quick = self._quick >= QUICK_IN_A_ROW, end - start < QUICK_S
        self._quick = self._quick + 1 if is_quick else 0
        if was_spared and is_quick:
            return Span(MAIN_LANE, start, end, {})
        span = self._timer.span(MAIN_LANE)._replace(start=start, end=end)
        if not was_spared:
            return span
        # The counters have run since an earlier load. What they may explain of this one is not blamed on storage.
        idle_s = end - start - cpu_s
        queued_s = None if span.queued_s is None else min(span.queued_s, idle_s)
        return span._replace(cpu_s=cpu_s, queued_s=queued_s, helpers_s=min(span.helpers_s, idle_s))
