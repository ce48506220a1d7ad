"""Datasets and collate functions that take a known time."""

import time

import numpy as np


def burn(seconds):
    """Use this much CPU time, however long that takes."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Delayed:
    """Samples that each take `seconds`, except those in `special`."""

    def __init__(self, size, seconds=0.0, spend=time.sleep, special=None):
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


class DelayedCollate:
    def __init__(self, seconds, spend=time.sleep):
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
