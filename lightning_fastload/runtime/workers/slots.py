"""The trainer's side of the batch buffers: which are free, and who still holds one."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from lightning_fastload.runtime.workers import protocol
from lightning_fastload.runtime.workers.arena import Arena, Bytes, Memory

# A training loop holds two or three batches at a time. Whoever holds more gets copies, which keeps the pool bounded.
MOST_LEASES = 6


@dataclass(eq=False)
class Slot:
    offset: int
    worker: int
    memory: Memory | None = None


class Slots:
    def __init__(self, arena: Arena, workers: int, pin: Callable[[Memory], None] | None) -> None:
        self._arena = arena
        self._workers = workers
        self._pin = pin
        self._free: list[Slot] = []
        self._leased: set[Slot] = set()
        # The garbage collector ends leases, on any thread and at any moment, so it touches only this queue.
        self._returned: deque[Slot] = deque()

    def take(self, worker: int) -> Slot:
        """A free slot, if possible one that this worker has mapped already."""
        self._collect_returned()
        for index in reversed(range(len(self._free))):
            if self._free[index].worker == worker:
                return self._free.pop(index)
        if len(self._free) < self._workers:
            return Slot(self._arena.reserve(protocol.SLOT_BYTES), worker)
        slot = self._free.pop(0)
        slot.worker = worker
        return slot

    def give_back(self, slot: Slot) -> None:
        self._free.append(slot)

    def lease(self, slot: Slot, nbytes: int) -> Bytes:
        """The slot's batch. The slot is free again once no array or tensor refers to it."""
        memory = self._mapped(slot, nbytes)
        self._collect_returned()
        if len(self._leased) >= MOST_LEASES:
            copy = memory.bytes()[:nbytes].copy()
            self.give_back(slot)
            return copy
        self._leased.add(slot)
        lease = Memory(memory.address, nbytes, owner=memory)
        lease.on_release(self._returned.append, slot)
        return lease.bytes()

    def close(self) -> None:
        """Close the arena, of which only the batches that somebody still holds remain."""
        self._collect_returned()
        for slot in (*self._free, *self._leased):
            slot.memory = None
        self._arena.close((slot.offset, protocol.SLOT_BYTES) for slot in self._leased)

    def _collect_returned(self) -> None:
        while self._returned:
            slot = self._returned.popleft()
            self._leased.remove(slot)
            self._free.append(slot)

    def _mapped(self, slot: Slot, nbytes: int) -> Memory:
        if slot.memory is None or slot.memory.nbytes < nbytes:
            headroom = 0 if slot.memory is None else nbytes // 8
            slot.memory = None
            slot.memory = self._arena.map(slot.offset + protocol.BATCH_AT, nbytes + headroom)
            if self._pin is not None:
                self._pin(slot.memory)
        return slot.memory
