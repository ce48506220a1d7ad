"""A pool's worker processes: giving them jobs, waiting for their replies, and replacing those that are lost."""

import os
import select
import threading
import time
import warnings
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lightning_fastload.core.errors import FastloadError, FastloadWarning, WorkerError
from lightning_fastload.core.planning.plan import PlannedBatch
from lightning_fastload.runtime.job import NO_SAMPLE, Producer, describe_work
from lightning_fastload.runtime.workers import protocol
from lightning_fastload.runtime.workers.memory.arena import Arena
from lightning_fastload.runtime.workers.memory.slots import Slot, Slots
from lightning_fastload.runtime.workers.packing.parcel import Parcel
from lightning_fastload.runtime.workers.process import Template, WorkerProcess, describe_end, was_unfit_to_fork
from lightning_fastload.runtime.workers.watchdog import TICK_S, Watchdog

MOST_ATTEMPTS = 3


@dataclass(eq=False)
class Assignment:
    """A producer that the workers have, and the buffers for its batches."""

    number: int
    producer: Producer
    parcel: Parcel
    slots: Slots


@dataclass(eq=False)
class Ticket:
    """A job from its submission until its result is taken."""

    assignment: Assignment
    planned: PlannedBatch
    slot: Slot
    request: bytes
    reply_bytes: int | None = None
    error: FastloadError | None = None
    attempts: int = 0
    cancelled: bool = False


@dataclass(eq=False)
class _Seat:
    """A worker's place in the pool, which outlasts the processes that fill it."""

    number: int
    status_at: int
    status: np.ndarray
    queue: deque[Ticket] = field(default_factory=deque)
    process: WorkerProcess | None = None


class Crew:
    """Whoever calls it holds `lock`, which it releases while it waits."""

    def __init__(self, arena: Arena, timeout: float | None, cpus: Sequence[tuple[int, ...]]) -> None:
        self.lock = threading.Condition()
        self.template = Template(arena.descriptor)
        self._arena = arena
        self._timeout = timeout
        self._cpus = tuple(cpus)
        self._owner: int | None = os.getpid()
        self._seats: list[_Seat] = []
        self._size = 0
        """How many of the seats get jobs. The workers of the others end once they have done theirs."""
        self._next_worker = 0
        self._poll = select.poll()
        self._polling = False
        self._by_descriptor: dict[int, _Seat] = {}

    def __len__(self) -> int:
        return self._size

    def resize(self, size: int) -> None:
        for number in range(len(self._seats), size):
            at = self._arena.reserve(protocol.STATUS_BYTES)
            self._seats.append(_Seat(number, at, self._arena.map(at, protocol.STATUS_BYTES).bytes().view(np.int64)))
        self._size, self._next_worker = size, min(self._next_worker, size - 1)

    def pids(self) -> list[int]:
        return [pid for seat in self._seats if seat.process and (pid := seat.process.pid)]

    def least_busy(self) -> int:
        seats, worker = self._seats, self._next_worker
        if seats[worker].queue:
            worker = min(seats[worker : self._size] + seats[:worker], key=lambda seat: len(seat.queue)).number
        self._next_worker = (worker + 1) % self._size
        return worker

    def send(self, ticket: Ticket) -> None:
        for seat in self._seats:
            if seat.number < self._size and seat.process is None:
                self._start(seat)
            elif seat.number >= self._size and seat.process and seat.process.pid and not seat.queue:
                seat.process.kill()
                self._seat(seat, None)
        seat = self._seats[ticket.slot.worker]
        seat.queue.append(ticket)
        _process_of(seat).send(ticket.request)

    def unanswered(self) -> list[Ticket]:
        return [ticket for seat in self._seats for ticket in seat.queue]

    def is_open(self) -> bool:
        return self._owner == os.getpid()

    def require_open(self) -> None:
        if not self.is_open():
            raise WorkerError(
                "These workers were stopped, or belong to the process from which this one was forked. Make the "
                "DataModule in the process that iterates it, and tear it down only when no thread does."
            )

    def stop(self) -> None:
        self._owner = None
        self.template.stop([seat.process for seat in self._seats if seat.process])
        self._seats.clear()

    def wait(self, ticket: Ticket) -> None:
        self.require_open()
        if ticket.reply_bytes is not None:
            return
        seat, watchdog, tick = self._seats[ticket.slot.worker], Watchdog(self._timeout), time.monotonic() + TICK_S
        while ticket.reply_bytes is None:
            self._receive_any()
            if ticket.reply_bytes is None and time.monotonic() >= tick:
                tick = time.monotonic() + TICK_S
                if _process_of(seat).has_exited():  # Its own children may keep its pipe open.
                    self._receive(seat, has_exited=True)
                elif watchdog.has_stalled(int(seat.status[protocol.HEARTBEAT])):
                    self._replace(seat, watchdog)
                    watchdog = Watchdog(self._timeout)

    def _receive_any(self) -> None:
        """Wait for up to a tick, without the lock. One thread polls, and receives for all."""
        ready = []
        if self._polling:
            self.lock.wait(TICK_S)
        else:
            self._polling = True
            try:
                self.lock.release()
                ready = self._poll.poll(TICK_S * 1000)
            finally:
                self.lock.acquire()
                self._polling = False
                self.lock.notify_all()
        self.require_open()
        for descriptor, _ in ready:
            if descriptor in self._by_descriptor:
                self._receive(self._by_descriptor[descriptor])

    def _receive(self, seat: _Seat, has_exited: bool = False) -> None:
        try:
            messages = os.read(_process_of(seat).replies, protocol.REPLY.size * protocol.MOST_JOBS_PER_WORKER)
        except BlockingIOError:
            if not has_exited:
                return
            messages = b""
        if not messages:
            self._replace(seat)
        for (reply_bytes,) in protocol.REPLY.iter_unpack(messages):
            if reply_bytes == protocol.OUTDATED:
                self._start(seat)
            else:
                _finish_oldest(seat, reply_bytes)

    def _start(self, seat: _Seat) -> None:
        seat.status[:] = 0, NO_SAMPLE
        process = self.template.fork(protocol.Fork(seat.number, len(self), seat.status_at, self._cpus))
        self._seat(seat, process)
        for ticket in seat.queue:
            process.send(ticket.request)

    def _seat(self, seat: _Seat, process: WorkerProcess | None) -> None:
        previous, seat.process = seat.process, process
        if previous is not None:
            del self._by_descriptor[previous.replies]
            self._poll.unregister(previous.replies)
            previous.close()
        if process is not None:
            self._by_descriptor[process.replies] = seat
            self._poll.register(process.replies, select.POLLIN)

    def _replace(self, seat: _Seat, alarmed: Watchdog | None = None) -> None:
        process = _process_of(seat)
        process.kill()
        code = process.wait()
        if was_unfit_to_fork(code) and process.lost_its_template():
            return self._start(seat)
        fate = f"{process.name} {describe_end(code)}"
        error: FastloadError | None = None
        if seat.queue:
            ticket = seat.queue[0]
            ticket.attempts += 1
            producer, sample_id = ticket.assignment.producer, int(seat.status[protocol.SAMPLE_ID])
            fate += f" while loading {describe_work(producer, ticket.planned, sample_id)}"
            error = ticket.assignment.parcel.files.truncation()
            if alarmed is not None:
                error = alarmed.error(producer, ticket.planned, sample_id)
            elif error is None and ticket.attempts >= MOST_ATTEMPTS:
                cause = "one of its samples" if process.pid else "importing or unpickling the dataset or transform"
                error = WorkerError(
                    f"{fate}. This batch has ended {ticket.attempts} workers in a row: {cause} crashes them, or "
                    "memory ran out. num_workers=0 runs it in this process."
                )
        if error is not None:
            _finish_oldest(seat, error=error)
        self._start(seat)
        if error is None:
            warnings.warn(f"{fate}. It was replaced, and its batches are redone.", FastloadWarning, stacklevel=2)
        return None


def _process_of(seat: _Seat) -> WorkerProcess:
    assert seat.process is not None
    return seat.process


def _finish_oldest(seat: _Seat, reply_bytes: int = 0, error: FastloadError | None = None) -> None:
    ticket = seat.queue.popleft()
    ticket.reply_bytes, ticket.error = reply_bytes, error
    if ticket.cancelled:
        ticket.assignment.slots.give_back(ticket.slot)
