import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from lightning_fastload import DatasetDataModule, FastloadError
from tests.support.datasets import Faulty, Noisy, Ragged, failing_collate, pad_and_shuffle

pytestmark = pytest.mark.usefixtures("shared_workers")


def load_all(dataset, collate_fn=None, **options):
    data = DatasetDataModule(dataset, collate_fn, **({"batch_size": 4, "num_workers": 0} | options))
    try:
        return list(data.train_dataloader())
    finally:
        data.teardown()


def test_default_collation_is_torchs():
    dataset = TensorDataset(torch.randn(10, 100, 100), torch.arange(10), torch.rand(10, 20_000).bfloat16())
    torch.testing.assert_close(load_all(dataset, shuffle=False, num_workers=1), list(DataLoader(dataset, 4)))


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
def test_nested_batches_of_growing_size_do_not_depend_on_the_workers(backend):
    expected = load_all(Ragged(40, width=3000), pad_and_shuffle, shuffle=False)
    batches = load_all(Ragged(40, width=3000), pad_and_shuffle, shuffle=False, backend=backend, num_workers=1)
    assert [batch["meta"] for batch in batches] == [batch["meta"] for batch in expected]
    assert all(torch.equal(ours["tokens"], theirs["tokens"]) for ours, theirs in zip(batches, expected, strict=True))
    assert len({tuple(batch["tokens"][:, 0] % 4) for batch in batches}) > 1


@pytest.mark.parametrize("backend", ["cpu", "pytorch"])
def test_every_sample_draws_anew_and_the_models_generators_are_left_alone(backend):
    def next_draws(load):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        return load(), (random.random(), np.random.rand(), torch.rand(1).item())

    batches, after_loading = next_draws(lambda: load_all(Noisy(12), repeats=3, backend=backend))
    assert after_loading == next_draws(list)[1]
    for draws in zip(
        *((batch["noise"][:, 0], batch["more"][0][:, 0], batch["more"][1]) for batch in batches), strict=True
    ):
        assert len(torch.cat(draws).unique()) == 12


@pytest.mark.parametrize(("backend", "workers"), [("cpu", 0), ("cpu", 1), ("pytorch", 1)])
def test_an_exception_arrives_with_its_traceback_and_the_index(backend, workers):
    with pytest.raises(FastloadError, match=r"(?s)ZeroDivisionError while loading sample 9.*in __getitem__.*cursed"):
        load_all(Faulty(20, "raise"), backend=backend, num_workers=workers)


def test_an_exception_in_collate_names_the_batch():
    with pytest.raises(FastloadError, match=r"(?s)batch 0 \(sample 0, sample 1, .*failing_collate.*no such field"):
        load_all(Noisy(8), failing_collate, shuffle=False)


def test_weights_draw_with_replacement():
    assert {index for batch in load_all(Noisy(8), sample_weights=[0, 1] * 4) for index in batch["id"].tolist()} <= {
        1,
        3,
        5,
        7,
    }


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(4))


class Prefetching(DataLoader):
    def __iter__(self):
        yield from super().__iter__()


@pytest.mark.parametrize("source", [Stream(), {"val": iter([1])}, DataLoader(Stream()), Prefetching([1])])
def test_what_the_plan_cannot_govern_is_pointed_to_the_callbacks(source):
    with pytest.raises(FastloadError, match="attach LoaderLatency"):
        DatasetDataModule(source)


def test_a_dataset_that_cannot_be_pickled_is_refused_with_the_fix():
    dataset = Noisy(4)
    dataset.stream = (row for row in range(4))
    with pytest.raises(FastloadError, match=r"`dataset.stream` cannot.*generator.*num_workers=0"):
        load_all(dataset, num_workers=1)
