"""Datasets for worker processes. They live apart from the tests, so that a worker need not import Lightning."""

import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import torch


class Noisy:
    """Each sample holds its index, and draws from all three global generators."""

    def __init__(self, size, width=3):
        self.size, self.width = size, width

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"id": index, "noise": torch.rand(self.width), "more": (np.random.rand(2), random.random())}


class Ragged(Noisy):
    def __getitem__(self, index):
        return torch.full((1 + index * self.width,), index), f"text {index}"


def pad_and_shuffle(samples):
    random.shuffle(samples)
    sequences, texts = zip(*samples, strict=True)
    return {
        "tokens": torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True),
        "meta": [{"text": t} for t in texts],
    }


def failing_collate(samples):
    raise KeyError("no such field")


class Faulty(Noisy):
    """Sample 9 raises, hangs or kills its process: always, or only until `once` exists."""

    def __init__(self, size, fault, once=None):
        super().__init__(size)
        self.fault, self.once = fault, once

    def __getitem__(self, index):
        if index == 9 and not (self.once and os.path.exists(self.once)):
            if self.once:
                Path(self.once).touch()
            if self.fault == "raise":
                raise ZeroDivisionError("the ninth sample is cursed")
            if self.fault == "hang":
                time.sleep(600)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__getitem__(index)


class UsesThreads(Noisy):
    """After a fork, each of these would wait for a thread pool that no longer exists."""

    def __getitem__(self, index):
        import cv2

        blurred = cv2.GaussianBlur(np.ones((600, 600), np.float32), (9, 9), 0)
        return (torch.from_numpy(blurred) @ torch.ones(600, 600)).mean(), torch.get_num_threads()


class InHdf5:
    def __init__(self, path, size):
        self.path, self.size, self.file = path, size, None

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        import h5py

        self.file = self.file or h5py.File(self.path)
        return self.file["rows"][index]


class Windows:
    """Each sample is a stretch of a series, and the row that follows it."""

    def __init__(self, series, width):
        self.windows = np.lib.stride_tricks.sliding_window_view(series[:-1], width, axis=0)
        self.following = series[width:]

    def __len__(self):
        return len(self.windows)

    def __getitem__(self, index):
        return self.windows[index].copy(), self.following[index]
