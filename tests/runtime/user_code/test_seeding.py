"""Leaving out the seeding of generators that nothing draws from changes no draw."""

import random

import numpy as np
import pytest
import torch

from lightning_fastload.core.planning.batchers import FixedSize
from lightning_fastload.core.planning.orders import Sequential
from lightning_fastload.core.planning.plan import Plan
from lightning_fastload.dataset.task import DatasetTask
from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.user_code import seeding

DRAWS = {
    "python": lambda index: random.random(),
    "numpy, rarely": lambda index: np.random.normal() if index == 21 else 0.0,
    "torch, from the third batch": lambda index: torch.rand(1).item() if index >= 8 else 0.0,
    "only the seed": lambda index: torch.initial_seed(),
    "its own seed": lambda index: np.random.seed(index) or np.random.rand(),
    "nothing": lambda index: index,
}


class Drawn:
    def __init__(self, draw):
        self.draw, self.calls = draw, 0

    def __len__(self):
        return 32

    def __getitem__(self, index):
        self.calls += 1
        return self.draw(index)


def seeded(key, function, *arguments):
    random.seed(key), np.random.seed(key >> 32), torch.manual_seed(key & 0xFFFFFFFF)
    return function(*arguments)


def collate(samples):
    return samples, random.random() if samples[0] == 24 else None


def next_draws():
    return random.gauss(0, 1), np.random.normal(size=2).tolist(), torch.rand(1).item()


@pytest.mark.parametrize("spare_normals", [0, 1])
@pytest.mark.parametrize("name", DRAWS)
def test_each_sample_draws_as_if_all_were_seeded_and_the_models_draws_stay(name, spare_normals, monkeypatch):
    monkeypatch.setattr(seeding, "_QUICK_SAMPLE_S", 60)
    planned, draw = list(Plan(Sequential(32), FixedSize(4)).batches(0)), DRAWS[name]
    expected = [
        seeded(
            each.key, collate, [seeded(key, draw, int(i)) for i, key in zip(each.ids, each.keys.tolist(), strict=True)]
        )
        for each in planned
    ]
    seeded(1, np.random.normal, 0, 1, spare_normals)
    undisturbed = next_draws()
    seeded(1, np.random.normal, 0, 1, spare_normals)
    task = DatasetTask(dataset := Drawn(draw), collate)
    assert [task.produce(each, Job()) for each in planned] == expected
    assert next_draws() == undisturbed
    assert dataset.calls == (32 if name in ("python", "only the seed", "its own seed") else 36)


def test_a_subset_draws_as_its_dataset_would():
    (planned,) = Plan(Sequential(4), FixedSize(4)).batches(0)
    dataset = Drawn(DRAWS["python"])
    whole, subset = (DatasetTask(each, list) for each in (dataset, torch.utils.data.Subset(dataset, range(4))))
    assert subset.produce(planned, Job()) == whole.produce(planned, Job())
