"""The main loop of a worker process."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lightning_fastload.core.errors import FastloadError, WorkerError
from lightning_fastload.runtime.job import NO_SAMPLE, Job, Producer, produce
from lightning_fastload.runtime.workers import pickling, protocol
from lightning_fastload.runtime.workers.arena import Arena, Bytes, round_up

_PR_SET_PDEATHSIG = 1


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
    def __init__(self, index: int, workers: int, arena: Arena) -> None:
        self.place = index, workers
        self._lane = f"worker {index}"
        self._arena = arena
        self._producers: dict[int, Producer] = {}
        self._batches: dict[int, Bytes] = {}
        rows = arena.map(0, (index + 1) * protocol.STATUS_ROW_BYTES).bytes()
        self.status = memoryview(rows[-protocol.STATUS_ROW_BYTES :]).cast("q")  # type: ignore[arg-type]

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

    def serve(self, slot: int, request_bytes: int, *producer_location: int) -> int:
        request = self._arena.read(slot, protocol.REQUEST_AT + request_bytes)
        if request[protocol.CANCEL_FLAG]:
            return 0
        try:
            reply = self._run(slot, self._producer(*producer_location), pickle.loads(request[protocol.REQUEST_AT :]))
        except FastloadError as error:
            reply = error
        except Exception:
            reply = WorkerError(f"A batch could not be passed between processes:\n\n{traceback.format_exc()}")
        encoded = pickle.dumps(reply)
        self._arena.write(slot + protocol.REPLY_AT, encoded)
        return len(encoded)

    def _run(self, slot: int, producer: Producer, planned: Any) -> Any:
        job = _SlotJob(self, slot)
        stream, buffers = pickling.dumps(produce(producer, planned, job))
        places = [job.place(buffer) for buffer in buffers]
        return stream, places, job.used, tuple(job.span(self._lane))

    def _producer(self, offset: int, nbytes: int, contents_bytes: int) -> Producer:
        if offset not in self._producers:
            parcel = self._arena.map(offset, nbytes, private=True).bytes()
            places = pickle.loads(parcel[-contents_bytes:].data)
            stream, *buffers = (parcel[start : start + size].data for start, size in places)
            try:
                self._producers[offset] = pickle.loads(stream, buffers=buffers)
            except Exception as error:
                raise WorkerError(
                    "A worker process could not unpickle the dataset or transform. Make it importable, or use "
                    f"num_workers=0.\n\n{traceback.format_exc()}"
                ) from error
        return self._producers[offset]


def main(index: int, workers: int, arena: int, requests: int, replies: int, parent: int, on_main_thread: bool) -> None:
    _exit_with(parent, on_main_thread)
    worker = _Worker(index, workers, Arena(arena))
    while message := os.read(requests, protocol.REQUEST.size):
        os.write(replies, protocol.REPLY.pack(worker.serve(*protocol.REQUEST.unpack(message))))


def _exit_with(parent: int, started_by_main_thread: bool) -> None:
    # The kernel's signal also ends a worker that is stuck holding the GIL, but it follows the starting *thread*.
    if sys.platform == "linux" and started_by_main_thread:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
