"""Producers that need no torch, so that their workers start in a moment."""

import os
import signal
import socket
import subprocess
import threading
import time
from dataclasses import dataclass
from multiprocessing import get_context

import numpy as np


@dataclass
class Rows:
    """A row of each sample's id, as an array or as bytes."""

    width: int = 1 << 17
    as_bytes: bool = False
    ballast: np.ndarray | None = None

    def produce(self, planned, job):
        if self.as_bytes:
            return [bytes([sample_id % 256]) * self.width for sample_id in planned.ids.tolist()]
        rows = job.empty((len(planned), self.width), np.uint8)
        rows[:] = planned.ids[:, None]
        return rows

    def describe(self, sample_id):
        return f"row {sample_id}"


class Shrinking(Rows):
    def produce(self, planned, job):
        return job.empty((self.width if planned.step < 8 else 1 << 16,), np.uint8)


class Witness(Rows):
    """Tells where it was unpickled and where it runs. Unpickling it does `deed`."""

    def __init__(self, deed=None, path=None):
        self.deed, self.path = deed, path

    def __setstate__(self, state):
        vars(self).update(state, unpickled_in=os.getpid(), file=None)
        if self.deed == "thread":
            threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
        elif self.deed == "socket":
            self.ends = socket.socketpair()
        elif self.deed == "read":
            self.file = open(self.path, "rb", buffering=0)  # noqa: SIM115
        elif self.deed == "crash":
            os.kill(os.getpid(), signal.SIGKILL)

    def produce(self, planned, job):
        return {"unpickled_in": self.unpickled_in, "pid": os.getpid(), "read": self.file and self.file.read(1)}


class EndsItsHelpers(Rows):
    def produce(self, planned, job):
        for name in ("SIGINT", "SIGTERM", "SIGUSR1"):
            os.kill(os.getpid(), getattr(signal, name))
        program, fork = subprocess.Popen(["sleep", "20"]), get_context("fork").Process(target=time.sleep, args=(20,))
        fork.start()
        fork.terminate()
        program.terminate()
        fork.join()
        return program.wait(), fork.exitcode


class Sums(Rows):
    def produce(self, planned, job):
        return int(self.ballast.sum())
