"""Samplers as people write them, each with another source of randomness or state."""

import random

import numpy as np
import torch
from torch.utils.data import Sampler


class OfSize(Sampler):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size


class FromGlobals(OfSize):
    def __iter__(self):
        indices = np.random.permutation(self.size)[torch.randperm(self.size)].tolist()
        random.shuffle(indices)
        yield from indices


class ByEpoch(OfSize):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(np.random.default_rng(self.epoch).permutation(self.size))


class CountsItsPasses(ByEpoch):
    set_epoch = None

    def __iter__(self):
        self.epoch += 1
        return super().__iter__()


class ShufflesInSetEpoch(OfSize):
    def __init__(self, size):
        super().__init__(size)
        self.indices, self.generator = list(range(size)), random.Random(5)

    def set_epoch(self, epoch):
        self.generator.shuffle(self.indices)

    def __iter__(self):
        return iter(self.indices)


class Cycler:
    def __init__(self, items):
        self.items, self.at = list(items), 0

    def __next__(self):
        self.at += 1
        return self.items[self.at % len(self.items)]


class ThroughHelpers(OfSize):
    """Goes on where the last pass ended, as class-aware samplers do."""

    def __init__(self, size):
        super().__init__(size - 3)
        self.cycler = Cycler(range(size))

    def __iter__(self):
        return (next(self.cycler) for _ in range(self.size))


class ClassesTimesSamples(Sampler):
    """Each batch has `classes` classes with `each` samples."""

    def __init__(self, targets, classes, each, batches):
        self.members = [np.flatnonzero(targets == target) for target in np.unique(targets)]
        self.classes, self.each, self.batches = classes, each, batches

    def __len__(self):
        return self.batches

    def __iter__(self):
        for _ in range(self.batches):
            chosen = random.sample(self.members, self.classes)
            yield [index for members in chosen for index in np.random.choice(members, self.each, replace=False)]


class OwnShare(OfSize):
    """Shards once and for all when it is made, in blocks."""

    def __init__(self, size, rank, world_size):
        super().__init__(size // world_size)
        self.rank, self.world_size = rank, world_size
        self.indices = list(range(rank * self.size, (rank + 1) * self.size))

    def __iter__(self):
        return iter(self.indices)
