"""Reusable CUDA timing events."""

import torch


class Mark:
    """A point in a stream's work. Its event returns to the pool when the mark is dropped."""

    __slots__ = ("_pool", "event")

    def __init__(self, event: torch.cuda.Event, pool: list[torch.cuda.Event]) -> None:
        self.event = event
        self._pool = pool

    def __del__(self) -> None:
        self._pool.append(self.event)


class EventPool:
    """Timing events of one device."""

    def __init__(self) -> None:
        self._free: list[torch.cuda.Event] = []

    def mark(self, stream: torch.cuda.Stream) -> Mark:
        event = self._free.pop() if self._free else torch.cuda.Event(enable_timing=True)
        event.record(stream)
        return Mark(event, self._free)
