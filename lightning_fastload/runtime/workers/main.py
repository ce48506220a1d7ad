"""The main loop of a worker process."""

import os
import pickle
import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lightning_fastload.core.errors import FastloadError, WorkerError
from lightning_fastload.runtime.job import NO_SAMPLE, Job, Producer, produce
from lightning_fastload.runtime.workers import protocol
from lightning_fastload.runtime.workers.forking import flush_output
from lightning_fastload.runtime.workers.memory.arena import Arena, Bytes, round_up
from lightning_fastload.runtime.workers.packing import pickling
from lightning_fastload.runtime.workers.packing.parcel import Arrival


class _SlotJob(Job):
    """A job whose arrays lie in its slot."""

    def __init__(self, worker: "_Worker", slot: int) -> None:
        super().__init__()
        self._worker = worker
        self._slot = slot
        self.worker = worker.place
        self._mappings: list[Bytes] = []
        self.working_on(NO_SAMPLE)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        start = round_up(self.used, protocol.BUFFER_ALIGNMENT)
        self.used = start + int(np.prod(shape)) * np.dtype(dtype).itemsize
        mapping = self._worker.batch_memory(self._slot, self.used)
        self._mappings.append(mapping)
        return mapping[start : self.used].view(dtype).reshape(shape)

    def working_on(self, sample_id: int) -> None:
        self.sample_id = self._worker.status[protocol.SAMPLE_ID] = sample_id
        self._worker.status[protocol.HEARTBEAT] += 1

    def place(self, buffer: memoryview) -> tuple[int, int]:
        """Where a buffer lies in the slot, after copying it there unless `empty` made it."""
        data = np.frombuffer(buffer, np.uint8)
        for mapping in self._mappings:
            if 0 <= (start := data.ctypes.data - mapping.ctypes.data) < len(mapping):
                return start, len(data)
        self.empty(data.shape, np.uint8)[:] = data
        return self.used - len(data), len(data)


class _Worker:
    def __init__(self, order: protocol.Fork, arena: Arena) -> None:
        self.place = order.worker, order.workers
        self._lane = f"worker {order.worker}"
        self._arena = arena
        self._batches: dict[int, Bytes] = {}
        self._serials: dict[int, int] = {}
        self.status = arena.map(order.status_at, protocol.STATUS_BYTES).bytes().data.cast("q")

    def batch_memory(self, slot: int, nbytes: int) -> Bytes:
        mapping = self._batches.get(slot)
        if mapping is None or len(mapping) < nbytes:
            most = protocol.SLOT_BYTES - protocol.BATCH_AT
            if nbytes > most:
                raise WorkerError(f"A batch needs {nbytes:,} bytes; the limit is {most:,}. Lower batch_size.")
            # Batches that vary in size get some headroom, so that they soon stop growing their slot.
            nbytes = max(nbytes, 1) if mapping is None else min(nbytes + nbytes // 8, most)
            self._arena.commit(slot + protocol.BATCH_AT, nbytes)
            mapping = self._batches[slot] = self._arena.map(slot + protocol.BATCH_AT, nbytes).bytes()
        return mapping

    def answer(self, slot: int, serial: int, request_bytes: int, arrival: Arrival | None) -> int:
        request = self._arena.read(slot, protocol.REQUEST_AT + request_bytes)
        if request[protocol.CANCEL_FLAG]:
            return 0
        if arrival is None:
            return protocol.OUTDATED
        if self._serials.get(slot) != serial:  # The slot's pages were given back since this worker had it.
            self._serials[slot] = serial
            self._batches.pop(slot, None)
        try:
            encoded = self._run(slot, arrival.producer(), pickle.loads(request[protocol.REQUEST_AT :]))
        except FastloadError as error:
            encoded = pickle.dumps(error)
        except Exception:
            reason = f"A batch could not be passed between processes:\n\n{traceback.format_exc()}"
            encoded = pickle.dumps(WorkerError(reason))
        self._arena.write(slot + protocol.REPLY_AT, encoded)
        return len(encoded)

    def _run(self, slot: int, producer: Producer, planned: Any) -> bytes:
        job = _SlotJob(self, slot)
        stream, buffers = pickling.dumps_batch(produce(producer, planned, job))
        places = [job.place(buffer) for buffer in buffers]
        encoded = pickle.dumps(
            (stream, places, job.used, len(self._batches.get(slot, ())), tuple(job.span(self._lane)))
        )
        if len(encoded) > (most := protocol.BATCH_AT - protocol.REPLY_AT):
            raise WorkerError(
                f"A batch has {len(encoded):,} bytes outside arrays and tensors; the limit is {most:,}. "
                "Lower batch_size."
            )
        return encoded


def serve(order: protocol.Fork, arena: Arena, arrivals: Mapping[int, Arrival], requests: int, replies: int) -> None:
    worker = _Worker(order, arena)
    while message := os.read(requests, protocol.REQUEST.size):
        slot, serial, request_bytes, number = protocol.REQUEST.unpack(message)
        reply = worker.answer(slot, serial, request_bytes, arrivals.get(number))
        flush_output()  # A worker ends by SIGKILL, which would lose what the user's code has printed.
        os.write(replies, protocol.REPLY.pack(reply))
        if reply == protocol.OUTDATED:
            return
