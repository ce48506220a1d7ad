"""Moving batches to the device: on CUDA from pinned memory, on a stream of the loader's own."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from time import perf_counter
from typing import Any, TypeVar

import torch

from lightning_fastload.core.spans import MAIN_LANE, CopySpan
from lightning_fastload.runtime.device.events import EventPool, Mark
from lightning_fastload.runtime.device.streams import on_stream
from lightning_fastload.runtime.nested import map_movable
from lightning_fastload.runtime.settings import Settings

T = TypeVar("T")

SENDER_LANE = "copies"


class Transfer:
    """For the CPU, and for devices without CUDA's streams.

    Args:
        in_thread: Whether batches are sent by a thread of its own.
    """

    lookahead = 0
    """How many batches are sent to the device before they are asked for."""

    def __init__(self, device: torch.device, in_thread: bool = False) -> None:
        self._device = device
        self._sender = ThreadPoolExecutor(1, "fastload-copies") if in_thread else None
        self.lane = SENDER_LANE if in_thread else MAIN_LANE

    def submit(self, send: Callable[[], T]) -> Future[T]:
        """Have a batch sent. It is called within `scope`."""

        def in_scope() -> T:
            with self.scope():
                return send()

        if self._sender is not None:
            return self._sender.submit(in_scope)
        (sent := Future[T]()).set_result(send())
        return sent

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
        if self._sender is not None:
            self._sender.shutdown()


class CudaTransfer(Transfer):
    def __init__(self, settings: Settings) -> None:
        # A user's batches need a pinned copy first, which would take the training thread milliseconds.
        super().__init__(settings.device, settings.side_stream and settings.pin_memory and not settings.pins_in_place)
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
        return torch.cuda.device(self._device) if self._stream is None else on_stream(self._stream)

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
            elif self._pin_memory and hasattr(type(item), "pin_memory") and not getattr(item, "is_cuda", False):
                item = item.pin_memory()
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
        super().close()
        while self._copying:
            self._copying[0][0].event.synchronize()
            self._copying.popleft()


def transfer_for(settings: Settings) -> Transfer:
    return CudaTransfer(settings) if settings.device.type == "cuda" else Transfer(settings.device)
