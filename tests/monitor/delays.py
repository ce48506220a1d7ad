"""Datasets and collate functions that take a known time."""

import fcntl
import os
import time

import numpy as np


def sleep(seconds):
    time.sleep(seconds)  # Looked up now, since `skipped_sleeps` replaces it.


def burn(seconds):
    """Use this much CPU time, however long that takes."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Delayed:
    """Samples that each take `seconds`, except those in `special`."""

    def __init__(self, size, seconds=0.0, spend=sleep, special=None):
        self.size, self.seconds, self.spend, self.special = size, seconds, spend, special or {}

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if seconds := self.special.get(index, self.seconds):
            self.spend(seconds)
        return np.full(3, index, np.float32)


class OpenedOnFirstUse(Delayed):
    handle = None

    def __getitem__(self, index):
        self.handle = "opened"
        return super().__getitem__(index)


class Remote(Delayed):
    """Random samples from a storage that, with a `lock` file, serves one at a time."""

    def __init__(self, size, seconds, lock=None):
        super().__init__(size, seconds)
        self.lock = lock

    def __getitem__(self, index):
        with open(self.lock or os.devnull, "w") as file:
            if self.lock:
                fcntl.flock(file, fcntl.LOCK_EX)
            return super().__getitem__(index) + np.random.random()


class DelayedCollate:
    def __init__(self, seconds, spend=sleep):
        self.seconds, self.spend = seconds, spend

    def __call__(self, samples):
        self.spend(self.seconds)
        return np.stack(samples)


class CostlyToReceive:
    """A batch that is cheap to make, and takes CPU time to unpickle."""

    def __init__(self, samples):
        self.samples = np.stack(samples)

    def __reduce__(self):
        return _receive, (self.samples,)


def _receive(samples):
    burn(0.02)
    return samples
