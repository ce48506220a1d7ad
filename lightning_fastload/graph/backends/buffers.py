"""Reused host memory for batches that threads make. Fresh memory would cost a page fault for every 4 kB."""

import math
import threading
import weakref
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_fastload.runtime.workers.memory.arena import Memory, round_up

_PAGE = 4096
_SMALLEST_POOLED_BYTES = 1 << 16


class BufferPool:
    """Lends arrays. A buffer comes back once no array, tensor or DGL graph refers to it.

    Args:
        most_idle_bytes: What comes back beyond this is freed.
        pin: Page-locks a new buffer.
    """

    def __init__(self, most_idle_bytes: int, pin: Callable[[Memory], None] | None = None) -> None:
        self._most_idle_bytes = most_idle_bytes
        self._pin = pin
        self._lock = threading.Lock()
        self._idle: dict[tuple[int, int], Memory] = {}  # By size and address, those that came back first in front.
        self._by_size: list[tuple[int, int]] = []
        self._idle_bytes = 0
        # The garbage collector may return a buffer while this thread holds the lock, so returning takes none.
        self._returned: deque[Memory] = deque()

    def empty(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if nbytes < _SMALLEST_POOLED_BYTES:
            return np.empty(shape, dtype)
        # Batches vary in size, so a new buffer gets some headroom.
        buffer = self._take(nbytes) or self._allocate(round_up(nbytes + nbytes // 8, _PAGE))
        lease = Memory(buffer.address, nbytes, owner=buffer)
        lease.on_release(_give_back, weakref.ref(self), buffer)
        return lease.bytes().view(dtype).reshape(shape)

    def _take(self, nbytes: int) -> Memory | None:
        with self._lock:
            while self._returned:
                buffer = self._returned.popleft()
                self._idle[key := (buffer.nbytes, buffer.address)] = buffer
                self._idle_bytes += buffer.nbytes
                insort(self._by_size, key)
            fitting = self._by_size[(place := bisect_left(self._by_size, (nbytes, 0))) : place + 1]
            best = self._remove(fitting[0]) if fitting and fitting[0][0] <= 2 * nbytes else None
            while self._idle_bytes > self._most_idle_bytes:
                self._remove(next(iter(self._idle)))
            return best

    def _remove(self, key: tuple[int, int]) -> Memory:
        del self._by_size[bisect_left(self._by_size, key)]
        self._idle_bytes -= key[0]
        return self._idle.pop(key)

    def _allocate(self, nbytes: int) -> Memory:
        backing = np.empty(nbytes + _PAGE, np.uint8)  # NumPy asks the kernel for huge pages.
        buffer = Memory(round_up(backing.ctypes.data, _PAGE), nbytes, owner=backing)
        if self._pin is not None:
            self._pin(buffer)
        return buffer


def _give_back(pool: "weakref.ref[BufferPool]", buffer: Memory) -> None:
    # Weakly, so that one kept batch does not keep every idle buffer alive after teardown.
    if (alive := pool()) is not None:
        alive._returned.append(buffer)
