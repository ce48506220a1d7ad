"""Persistent worker processes that all splits of a DataModule share."""

import os
import pickle
import select
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_fastload.core.errors import ConfigError, FastloadWarning, WorkerError
from lightning_fastload.core.plan import PlannedBatch
from lightning_fastload.core.spans import Span
from lightning_fastload.runtime.host.topology import pin_worker
from lightning_fastload.runtime.job import NO_SAMPLE, Producer, describe_work
from lightning_fastload.runtime.workers import pickling, protocol
from lightning_fastload.runtime.workers.arena import Arena, Memory, round_up
from lightning_fastload.runtime.workers.process import WorkerProcess
from lightning_fastload.runtime.workers.slots import Slot, Slots
from lightning_fastload.runtime.workers.watchdog import TICK_S, Watchdog

MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class Assignment:
    """A producer that lies in the arena, where every worker can load it and all share its arrays."""

    producer: Producer
    location: tuple[int, int, int]


@dataclass(eq=False)
class Ticket:
    """A job from its submission until its result is taken."""

    assignment: Assignment
    planned: PlannedBatch
    slot: Slot
    request: bytes
    reply_bytes: int | None = None
    error: WorkerError | None = None
    attempts: int = 0
    cancelled: bool = False


class WorkerPool:
    """Runs jobs in worker processes. It has no thread of its own: it acts only while it is called."""

    def __init__(
        self,
        size: int,
        timeout: float | None,
        pin: Callable[[Memory], None] | None = None,
        cpus: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self.size = size
        self._cpus = cpus
        self._timeout = timeout
        self._arena = Arena()
        status_bytes = size * protocol.STATUS_ROW_BYTES
        status = self._arena.map(self._arena.reserve(status_bytes), status_bytes).bytes()
        self._status = status.view(np.int64).reshape(size, -1)
        self._slots = Slots(self._arena, size, pin)
        self._queues: list[deque[Ticket]] = [deque() for _ in range(size)]
        self._poll = select.poll()
        self._by_descriptor: dict[int, int] = {}
        self._processes: dict[int, WorkerProcess] = {}
        self._next_worker = 0
        self.close = weakref.finalize(self, _shut_down, os.getpid(), self._processes, self._slots)
        for worker in range(size):
            self._start(worker)

    def pids(self) -> list[int]:
        return [process.pid for process in self._processes.values()]

    def assign(self, producer: Producer) -> Assignment:
        try:
            stream, buffers = pickling.dumps(producer)
        except Exception as error:
            raise ConfigError(
                f"The dataset or transform cannot be sent to worker processes: {error}. Open files, locks and "
                "connections on first use instead of in __init__, or use num_workers=0."
            ) from error
        parts: list[bytes | memoryview] = [stream, *buffers]
        places, end = [], 0
        for part in parts:
            places.append((end, len(part)))
            end = round_up(end + len(part), protocol.BUFFER_ALIGNMENT)
        contents = pickle.dumps(places)
        offset = self._arena.reserve(end + len(contents))
        self._arena.use_huge_pages(offset, end)
        self._arena.commit(offset, end + len(contents))
        for (start, _), part in zip(places, parts, strict=True):
            self._arena.write(offset + start, part)
        self._arena.write(offset + end, contents)
        return Assignment(producer, (offset, end + len(contents), len(contents)))

    def submit(self, assignment: Assignment, planned: PlannedBatch) -> Ticket:
        in_turn = (*range(self._next_worker, self.size), *range(self._next_worker))
        worker = min(in_turn, key=lambda index: len(self._queues[index]))
        self._next_worker = (worker + 1) % self.size
        slot = self._slots.take(worker)
        encoded = pickle.dumps(planned)
        self._arena.write(slot.offset, b"\0" + encoded)
        ticket = Ticket(
            assignment, planned, slot, protocol.REQUEST.pack(slot.offset, len(encoded), *assignment.location)
        )
        self._queues[worker].append(ticket)
        self._processes[worker].send(ticket.request)
        return ticket

    def result(self, ticket: Ticket) -> tuple[Any, Span, int]:
        """Wait for a job. Returns what it produced, its span, and the bytes of its buffers."""
        self._wait(ticket)
        ticket.cancelled = True  # From here on its slot is settled, so a later `cancel` must leave it alone.
        reply = ticket.error or pickle.loads(
            self._arena.read(ticket.slot.offset + protocol.REPLY_AT, ticket.reply_bytes or 0)
        )
        if isinstance(reply, Exception):
            self._slots.give_back(ticket.slot)
            raise reply
        stream, places, used, span_fields = reply
        span = Span._make(span_fields)  # Unpickling it would import its class anew for every batch.
        if not places:
            self._slots.give_back(ticket.slot)
            return pickle.loads(stream), span, used
        batch = self._slots.lease(ticket.slot, used)
        return pickle.loads(stream, buffers=[batch[start : start + size].data for start, size in places]), span, used

    def cancel(self, ticket: Ticket) -> None:
        """Give a job up without waiting. A worker that has not begun it skips it."""
        if ticket.cancelled or not self.close.alive:
            return
        ticket.cancelled = True
        if ticket.reply_bytes is None:
            self._arena.write(ticket.slot.offset + protocol.CANCEL_FLAG, b"\1")
        else:
            self._slots.give_back(ticket.slot)

    def settle(self) -> None:
        """Wait until cancelled jobs have left their slots, so that abandoned passes do not pile up buffers."""
        for ticket in [ticket for queue in self._queues for ticket in queue if ticket.cancelled]:
            self._wait(ticket)

    def _wait(self, ticket: Ticket) -> None:
        worker, watchdog = ticket.slot.worker, Watchdog(self._timeout)
        while ticket.reply_bytes is None:
            ready = self._poll.poll(TICK_S * 1000)
            for descriptor, _ in ready:
                self._receive(self._by_descriptor[descriptor])
            if ready:
                continue
            if self._processes[worker].has_exited():
                self._replace(worker)
            if watchdog.has_stalled(int(self._status[worker, protocol.HEARTBEAT])):
                self._replace(worker, watchdog)

    def _receive(self, worker: int) -> None:
        messages = os.read(self._processes[worker].replies, protocol.REPLY.size * protocol.MOST_JOBS_PER_WORKER)
        if not messages:
            self._replace(worker)
        for (reply_bytes,) in protocol.REPLY.iter_unpack(messages):
            self._finish_oldest(worker, reply_bytes)

    def _finish_oldest(self, worker: int, reply_bytes: int = 0, error: WorkerError | None = None) -> None:
        ticket = self._queues[worker].popleft()
        ticket.reply_bytes, ticket.error = reply_bytes, error
        if ticket.cancelled:
            self._slots.give_back(ticket.slot)

    def _start(self, worker: int) -> None:
        self._status[worker, [protocol.HEARTBEAT, protocol.SAMPLE_ID]] = 0, NO_SAMPLE
        process = self._processes[worker] = WorkerProcess(worker, self.size, self._arena.descriptor)
        pin_worker(self._cpus, worker, self.size, process.pid)
        self._by_descriptor[process.replies] = worker
        self._poll.register(process.replies, select.POLLIN)
        for ticket in self._queues[worker]:
            process.send(ticket.request)

    def _replace(self, worker: int, alarmed: Watchdog | None = None) -> None:
        process = self._processes.pop(worker)
        self._poll.unregister(process.replies)
        fate = f"Worker process {process.pid} {process.stop()}"
        error = None
        if self._queues[worker]:
            ticket = self._queues[worker][0]
            ticket.attempts += 1
            producer, sample_id = ticket.assignment.producer, int(self._status[worker, protocol.SAMPLE_ID])
            fate += f" while loading {describe_work(producer, ticket.planned, sample_id)}"
            if alarmed is not None:
                error = alarmed.error(producer, ticket.planned, sample_id)
            elif ticket.attempts >= MOST_ATTEMPTS:
                error = WorkerError(
                    f"{fate}. This batch has ended {ticket.attempts} workers in a row: one of its samples crashes "
                    "them, or memory ran out. num_workers=0 runs it in this process."
                )
        if error is not None:
            self._finish_oldest(worker, error=error)
        self._start(worker)
        if error is None:
            warnings.warn(f"{fate}. It was replaced, and its batches are redone.", FastloadWarning, stacklevel=2)


def _shut_down(owner: int, processes: dict[int, WorkerProcess], slots: Slots) -> None:
    if os.getpid() != owner:
        return
    while processes:
        processes.popitem()[1].stop()
    slots.close()
