"""Moving batches to the device: on CUDA from pinned memory, on a stream of the loader's own."""

from collections import deque
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any

import torch

from lightning_fastload.core.spans import CopySpan
from lightning_fastload.runtime.device.events import EventPool, Mark
from lightning_fastload.runtime.nested import map_movable
from lightning_fastload.runtime.settings import Settings


class Transfer:
    """For the CPU, and for devices without CUDA's streams."""

    lookahead = 0
    """How many batches are sent to the device before they are asked for."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def scope(self) -> AbstractContextManager[Any]:
        """Within this, device work goes to the loader's stream."""
        return nullcontext()

    def copy(self, payload: Any) -> tuple[Any, CopySpan | None]:
        if self._device.type != "cpu":
            payload = map_movable(payload, lambda item: item.to(self._device))
        return payload, None

    def seal(self) -> Mark | None:
        """Mark the end of a batch's work on the loader's stream."""
        return None

    def hand_over(self, batch: Any, ready: Mark | None) -> None:
        """Make a sealed batch safe to use on the caller's stream."""

    def close(self) -> None:
        """Wait for copies that still read host buffers."""


class CudaTransfer(Transfer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.device)
        self._pin_memory = settings.pin_memory
        self._events = EventPool()
        self._copying: deque[tuple[Mark, list[Any]]] = deque()
        self._stream = None
        if settings.side_stream:
            self.lookahead = 1
            self._stream = torch.cuda.Stream(self._device)
            # The dataset may hold tensors that the caller's stream is still writing.
            self._stream.wait_stream(torch.cuda.current_stream(self._device))

    def scope(self) -> AbstractContextManager[Any]:
        return torch.cuda.device(self._device) if self._stream is None else torch.cuda.stream(self._stream)

    def copy(self, payload: Any) -> tuple[Any, CopySpan | None]:
        while self._copying and self._copying[0][0].event.query():
            self._copying.popleft()
        sources: list[Any] = []

        def stage(item: Any) -> Any:
            if isinstance(item, torch.Tensor):
                if not item.is_cpu:
                    return item
                if self._pin_memory:
                    item = item.pin_memory()  # A tensor in a buffer that is pinned in place comes back as it is.
            sources.append(item)
            return item

        payload = map_movable(payload, stage)
        if not sources:
            return payload, None
        stream = torch.cuda.current_stream(self._device)
        issued, start = perf_counter(), self._events.mark(stream)
        payload = map_movable(payload, lambda item: item.to(self._device, non_blocking=True))
        end = self._events.mark(stream)
        # Holding the sources holds their buffer's lease, so no worker overwrites it during the copy.
        self._copying.append((end, sources))
        tensors = [item for item in sources if isinstance(item, torch.Tensor)]
        pinned_bytes = sum(tensor.nbytes for tensor in tensors if tensor.is_pinned())
        return payload, CopySpan(issued, sum(tensor.nbytes for tensor in tensors), pinned_bytes, start, end)

    def seal(self) -> Mark | None:
        return None if self._stream is None else self._events.mark(self._stream)

    def hand_over(self, batch: Any, ready: Mark | None) -> None:
        if ready is None:
            return
        consumer = torch.cuda.current_stream(self._device)
        consumer.wait_event(ready.event)

        def record(item: Any) -> Any:
            # Otherwise the allocator could give the memory to the next batch while a step still reads it.
            if getattr(item, "device", self._device).type == "cuda":
                item.record_stream(consumer)
            return item

        map_movable(batch, record)

    def close(self) -> None:
        while self._copying:
            self._copying[0][0].event.synchronize()
            self._copying.popleft()


def transfer_for(settings: Settings) -> Transfer:
    return CudaTransfer(settings) if settings.device.type == "cuda" else Transfer(settings.device)
