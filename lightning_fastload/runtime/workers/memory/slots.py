"""The trainer's side of the batch buffers: which are free, who still holds one, and when they are given back."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from lightning_fastload.runtime.workers import protocol
from lightning_fastload.runtime.workers.memory.arena import Arena, Bytes, Memory

# A training loop holds two or three batches at a time. Whoever holds more gets copies, which keeps the pool bounded.
MOST_LEASES = 6
BATCHES_IN_HAND = 2
"""A loop still holds its last batch while it takes the next."""

_SMALLEST_SHRUNK_BYTES = 1 << 20
_MOST_SLACK_USES = 3
_serials = count()


class _Child:
    """A process that was forked from this one. It holds the other end of a pipe until it ends or calls exec."""

    def __init__(self, pipe: int) -> None:
        self._pipe = pipe
        os.set_blocking(pipe, False)
        weakref.finalize(self, os.close, pipe)

    def lives(self) -> bool:
        try:
            return bool(os.read(self._pipe, 1))
        except BlockingIOError:
            return True


@dataclass(eq=False)
class Slot:
    offset: int
    worker: int
    serial: int = field(default_factory=_serials.__next__)
    """Tells it from an earlier slot at the same offset."""
    memory: Memory | None = None
    batch_bytes: int = 0
    reply_bytes: int = 0
    """The most that each of its two areas has held, which is what they occupy."""
    slack_uses: int = 0
    """How many batches in a row have needed less than half of it."""
    children: list[_Child] = field(default_factory=list)
    """Those that were forked while it was leased, and so may still read its batch."""

    @property
    def nbytes(self) -> int:
        return self.batch_bytes + self.reply_bytes

    def note_use(self, used: int, batch_bytes: int, reply_bytes: int) -> None:
        self.batch_bytes, self.reply_bytes = max(self.batch_bytes, batch_bytes), max(self.reply_bytes, reply_bytes)
        slack = self.nbytes > max(2 * (used + reply_bytes), _SMALLEST_SHRUNK_BYTES)
        self.slack_uses = self.slack_uses + 1 if slack else 0


class Slots:
    """The buffers of one producer.

    Args:
        vacant: The offsets of the arena's slots that have no pages. All producers draw from this list.
    """

    def __init__(self, arena: Arena, vacant: list[int], pin: Callable[[Memory], None] | None) -> None:
        self._arena = arena
        self._vacant = vacant
        self._pin = pin
        self._most = 0
        self._working = 0
        self._free: list[Slot] = []
        self._leased: set[Slot] = set()
        self._inherited: list[Slot] = []
        # The garbage collector ends leases and jobs, on any thread and at any moment, so it touches only these queues.
        self._returned: deque[Slot] = deque()
        self._unused: deque[Slot] = deque()
        _all_slots.add(self)

    def take(self, worker: int) -> Slot:
        """A free slot, if possible one that this worker has mapped already."""
        self._collect()
        own = [slot for slot in self._free if slot.worker == worker]
        if own or (self._free and self._counted() >= self._most):
            self._free.remove(slot := own[-1] if own else self._free[0])
            slot.worker = worker
        else:
            slot = Slot(self._vacant.pop() if self._vacant else self._arena.reserve(protocol.SLOT_BYTES), worker)
        self._working += 1
        self._trim()
        return slot

    def give_back(self, slot: Slot) -> None:
        self._unused.append(slot)

    def lease(self, slot: Slot, nbytes: int) -> Bytes:
        """The slot's batch. The slot is free again once no array or tensor refers to it."""
        memory = self._mapped(slot)
        self._collect()
        if len(self._leased) >= MOST_LEASES:
            copy = memory.bytes()[:nbytes].copy()
            self.give_back(slot)
            return copy
        self._working -= 1
        self._leased.add(slot)
        lease = Memory(memory.address, nbytes, owner=memory)
        lease.on_release(self._returned.append, slot)
        return lease.bytes()

    def keep_at_most(self, slots: int) -> None:
        """Give back the pages of free slots, while there are more than this many in all."""
        self._most = slots
        self._collect()
        self._trim()

    def is_empty(self) -> bool:
        return not (self._working or self._free or self._leased or self._inherited)

    def close(self) -> list[Slot]:
        """Unmap what nobody holds. Returns the slots whose batches must remain."""
        self._collect()
        for slot in (*self._free, *self._leased, *self._inherited):
            slot.memory = None
        return [*self._leased, *self._inherited]

    def leases(self) -> set[Slot]:
        return self._leased.copy().difference(self._returned.copy())

    def _counted(self) -> int:
        """Batches that the user keeps beyond those in hand are the user's own memory."""
        return self._working + len(self._free) + min(len(self._leased), BATCHES_IN_HAND)

    def _trim(self) -> None:
        while self._free and self._counted() > self._most:
            self._vacate(self._free.pop(0))

    def _collect(self) -> None:
        while self._unused:
            self._working -= 1
            self._shelve(self._unused.popleft())
        while self._returned:
            self._leased.remove(slot := self._returned.popleft())
            self._shelve(slot)
        if self._inherited:
            inherited, self._inherited = self._inherited, []
            for slot in inherited:
                self._shelve(slot)

    def _shelve(self, slot: Slot) -> None:
        if slot.children:
            slot.children = [child for child in slot.children if child.lives()]
        if slot.children:
            self._inherited.append(slot)
        elif slot.slack_uses >= _MOST_SLACK_USES:
            self._vacate(slot)
        else:
            self._free.append(slot)

    def _vacate(self, slot: Slot) -> None:
        slot.memory = None  # Unpinned and unmapped before its pages go.
        self._arena.free(slot.offset, protocol.SLOT_BYTES)
        self._vacant.append(slot.offset)

    def _mapped(self, slot: Slot) -> Memory:
        if slot.memory is None or slot.memory.nbytes < slot.batch_bytes:
            slot.memory = None
            slot.memory = self._arena.map(slot.offset + protocol.BATCH_AT, slot.batch_bytes)
            if self._pin is not None:
                self._pin(slot.memory)
        return slot.memory


_all_slots: "weakref.WeakSet[Slots]" = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    """Shared memory is not copied on write, so a batch that a child inherits must stay out of use while it lives."""
    if leased := [slot for slots in list(_all_slots) for slot in slots.leases()]:
        ours, _forking.childs_end = os.pipe()
        child = _Child(ours)
        for slot in leased:
            slot.children = [*filter(_Child.lives, slot.children), child]


def _after_fork() -> None:
    if (childs_end := vars(_forking).pop("childs_end", None)) is not None:
        os.close(childs_end)


def _in_child() -> None:
    vars(_forking).clear()
    _all_slots.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
