"""Persistent worker processes that all splits of a DataModule share."""

import pickle
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.runtime.job import Producer
from lightning_fastload.runtime.workers import protocol
from lightning_fastload.runtime.workers.crew import Assignment, Crew, Ticket
from lightning_fastload.runtime.workers.memory.arena import Arena, Memory
from lightning_fastload.runtime.workers.memory.slots import Slots
from lightning_fastload.runtime.workers.packing.parcel import Parcel


class WorkerPool:
    """Runs jobs in worker processes. It has no thread of its own: it acts only while it is called, by any thread.

    Workers are forked at the first job, so that they inherit all producers that were assigned before it.
    """

    def __init__(
        self,
        size: int,
        timeout: float | None,
        pin: Callable[[Memory], None] | None = None,
        cpus: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self._pin = pin
        self._arena = Arena()
        self._crew = Crew(self._arena, timeout, cpus)
        self._lock = self._crew.lock
        self._numbers = count()
        self._slots: list[Slots] = []
        self._vacant: list[int] = []
        self._released: deque[Assignment] = deque()
        self._draining: list[Slots] = []
        """Of released assignments, while somebody holds one of their batches."""
        self.close = weakref.finalize(self, _shut_down, self._crew, self._slots, self._arena)
        self.grow(size)

    @property
    def size(self) -> int:
        return len(self._crew)

    def grow(self, workers: int) -> None:
        """Add workers, at any time. They take part from the next job on. A negative number retires the newest."""
        with self._lock:
            self._crew.resize(self.size + workers)

    def pids(self) -> list[int]:
        """Of the workers that have been forked by now."""
        with self._lock:
            return self._crew.pids()

    def assign(self, producer: Producer) -> Assignment:
        parcel = Parcel(producer)
        with self._lock:
            self._drop_released()
            assignment = Assignment(next(self._numbers), producer, parcel, Slots(self._arena, self._vacant, self._pin))
            self._slots.append(assignment.slots)
            self._crew.template.load(assignment.number, *parcel.write())
            return assignment

    def release(self, assignment: Assignment) -> None:
        """Free a producer and its buffers, once the pool is used again. It never waits, so teardown does not."""
        self._released.append(assignment)

    def keep_at_most(self, assignment: Assignment, buffers: int) -> None:
        with self._lock:
            if self._crew.is_open():
                assignment.slots.keep_at_most(buffers)

    def submit(self, assignment: Assignment, planned: PlannedBatch) -> Ticket:
        encoded = pickle.dumps(planned)
        with self._lock:
            self._crew.require_open()
            if self._released or self._draining:
                self._drop_released()
            assignment.parcel.files.check_now_and_then()
            slot = assignment.slots.take(self._crew.least_busy())
            self._arena.write(slot.offset, b"\0" + encoded)
            request = protocol.REQUEST.pack(slot.offset, slot.serial, len(encoded), assignment.number)
            self._crew.send(ticket := Ticket(assignment, planned, slot, request))
            return ticket

    def result(self, ticket: Ticket) -> tuple[Any, Span, int]:
        """Wait for a job. Returns what it produced, its span, and the bytes that its buffer occupies."""
        slot, slots = ticket.slot, ticket.assignment.slots
        with self._lock:
            self._crew.wait(ticket)
            ticket.cancelled = True  # From here on its slot is settled, so a later `cancel` must leave it alone.
            reply_bytes = ticket.reply_bytes or 0
            reply = ticket.error or pickle.loads(self._arena.read(slot.offset + protocol.REPLY_AT, reply_bytes))
            if isinstance(reply, Exception):
                slots.give_back(slot)
                raise reply
            stream, places, used, batch_bytes, span_fields = reply
            slot.note_use(used, batch_bytes, reply_bytes)
            nbytes, buffers = slot.nbytes, []
            if places:
                batch = slots.lease(slot, used)
                buffers = [batch[start : start + size].data for start, size in places]
            else:
                slots.give_back(slot)
        # Unpickling a span would import its class anew for every batch.
        return pickle.loads(stream, buffers=buffers), Span._make(span_fields), nbytes

    def cancel(self, ticket: Ticket) -> None:
        """Give a job up without waiting. A worker that has not begun it skips it."""
        if not self._crew.is_open():
            return
        with self._lock:
            if not ticket.cancelled:
                ticket.cancelled = True
                if ticket.reply_bytes is None:
                    self._arena.write(ticket.slot.offset + protocol.CANCEL_FLAG, b"\1")
                else:
                    ticket.assignment.slots.give_back(ticket.slot)

    def settle(self) -> None:
        """Wait until cancelled jobs have left their slots, so that abandoned passes do not pile up buffers."""
        with self._lock:
            for ticket in self._crew.unanswered():
                if ticket.cancelled:
                    self._crew.wait(ticket)

    def _drop_released(self) -> None:
        while self._released:
            assignment = self._released.popleft()
            if assignment.slots in self._draining or assignment.slots not in self._slots:
                continue
            for ticket in self._crew.unanswered():
                if ticket.assignment is assignment:
                    self.cancel(ticket)
            self.settle()
            self._crew.template.drop(assignment.number)
            self._draining.append(assignment.slots)
        for slots in list(self._draining):
            slots.keep_at_most(0)
            if slots.is_empty():
                self._draining.remove(slots)
                self._slots.remove(slots)


def _shut_down(crew: Crew, all_slots: list[Slots], arena: Arena) -> None:
    if crew.is_open():
        with crew.lock:
            crew.stop()
            arena.close((slot.offset, protocol.SLOT_BYTES) for slots in all_slots for slot in slots.close())
