"""Whether `tune` names a known delay first, and how close its share comes.

python benchmarks/hot_spots.py

One transform, one line of `__getitem__` and the collate function each get a delay, the largest in turn. Each is a
sleep, a loop in Python or an operator of NumPy, and times itself for the true share.
"""

import time
from collections import Counter
from itertools import product

import numpy as np
import torch
from harness import describe_machine
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from lightning_fastload import tune
from lightning_fastload.tuning import search

BATCH = 8
MATRIX = np.ones((100, 100), np.int64)
PLACES = {"step": "Slow", "line": "Pictures.__getitem__", "collate": "Collate.__call__"}
spent = Counter()


def sleep(ms):
    time.sleep(ms / 1000)


def python_loop(ms):
    total = 0
    for number in range(20_000 * ms):
        total += number


def numpy_operator(ms):
    for _ in range(ms):
        MATRIX @ MATRIX


class Delay:
    def __init__(self, place, spend, ms):
        self.place, self.spend, self.ms = place, spend, ms

    def __call__(self):
        started = time.perf_counter()
        self.spend(self.ms)
        spent[self.place] += time.perf_counter() - started


class Slow:
    def __init__(self, delay):
        self.delay = delay

    def __call__(self, image):
        self.delay()
        return image


class Pictures(Dataset):
    def __init__(self, transform, delay):
        self.transform, self.delay = transform, delay

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        image = torch.zeros(3, 32, 32)
        self.delay()
        return self.transform(image)


class Collate(Slow):
    def __call__(self, samples):
        self.delay()
        return torch.stack(samples)


def true_share(loader, place):
    spent.clear()
    started = time.perf_counter()
    for _ in zip(range(12), loader, strict=False):
        pass
    return spent[place] / (time.perf_counter() - started)


def main():
    search.Search.run = lambda search: None  # Only the profile matters here.
    print(f"{describe_machine()}\n{'delay':16}{'largest in':12}{'named first':24}{'share':>7}{'true':>7}{'waiting':>9}")
    errors = []
    for spend, largest in product((sleep, python_loop, numpy_operator), PLACES):
        ms = {place: (3 if place == largest else 1) * (BATCH if place == "collate" else 1) for place in PLACES}
        step, line, collate = (Delay(place, spend, ms[place]) for place in PLACES)
        dataset = Pictures(v2.Compose([v2.RandomHorizontalFlip(), Slow(step)]), line)
        loader = DataLoader(dataset, BATCH, collate_fn=Collate(collate))
        first, true = (
            tune(loader, num_workers=[0], budget_s=15, verbose=False).hot_spots[0],
            true_share(loader, largest),
        )
        errors.append(abs(first.share - true) if first.name == PLACES[largest] else 1.0)
        print(f"{spend.__name__:16}{largest:12}{first.name:24}{first.share:7.1%}{true:7.1%}{first.waiting:9.0%}")
    print(f"The largest error is {100 * max(errors):.1f} points.")


if __name__ == "__main__":
    main()
