import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_fastload.core.planning.batchers import Deal
from lightning_fastload.core.planning.lengths import ByLength, Lengths
from lightning_fastload.core.planning.orders import Shuffled, Weighted
from lightning_fastload.core.planning.plan import Plan

LOG_NORMAL = np.random.default_rng(0).lognormal(4, 0.8, 5000).astype(int).clip(1, 1024)


def epoch_of(lengths, max_tokens, epoch=0, ranks=1, rows=None, drop_last=False, training=True, order=None):
    """Each rank's batches."""
    batcher = ByLength(Lengths.checked(lengths, "train", len(lengths)), max_tokens, rows, training, order)
    deal = Deal(ranks, training, drop_last)
    plans = [Plan(order or Shuffled(len(lengths)), batcher, deal, rank, seed=5) for rank in range(ranks)]
    dealt = [[batch.ids.tolist() for batch in plan.batches(epoch) if not batch.filler] for plan in plans]
    assert not training or [len(batches) for batches in dealt] == [plans[0].steps(0)] * ranks
    return [ids for batches in dealt for ids in batches]


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=60),
    st.integers(40, 200),
    st.integers(1, 3),
    st.none() | st.integers(1, 9),
    st.booleans(),
)
def test_every_sample_comes_once_within_the_limits(lengths, max_tokens, ranks, rows, training):
    batches = epoch_of(lengths, max_tokens, 1, ranks, rows, training=training)
    seen = [index for ids in batches for index in ids]
    assert set(seen) == set(range(len(lengths)))
    # A batch is repeated only where none is left to split.
    assert len(seen) == len(lengths) or (training and max(map(len, batches)) == 1)
    assert all(len(ids) * max(lengths[index] for index in ids) <= max_tokens for ids in batches)
    assert max(map(len, batches)) <= (rows or max_tokens)


def test_batches_are_full_have_little_padding_and_change_with_the_epoch():
    first, second = (epoch_of(LOG_NORMAL, 4096, epoch) for epoch in (0, 1))
    padded = sum(len(ids) * LOG_NORMAL[ids].max() for ids in first)
    assert LOG_NORMAL.sum() > 0.9 * padded > 0.9 * 0.95 * 4096 * len(first)
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < len(first) / 4
    assert abs(np.corrcoef(range(len(first)), list(map(len, first)))[0, 1]) < 0.3


def test_lengths_that_all_differ_meet_anew_too():
    seconds = np.random.default_rng(0).uniform(1, 20, 2000)
    first, second = (set(map(frozenset, epoch_of(seconds, 100, epoch))) for epoch in (0, 1))
    assert len(first & second) < len(first) / 4


def test_without_a_budget_drop_last_gives_equal_batches_and_spares_the_shortest():
    lengths = np.arange(1, 24)
    epochs = [epoch_of(lengths, None, epoch, ranks=2, rows=4, drop_last=True) for epoch in range(8)]
    assert {len(ids) for batches in epochs for ids in batches} == {4}
    assert {index for batches in epochs for ids in batches for index in ids} == set(range(23))


@pytest.mark.parametrize("ranks", [1, 3])
def test_weighted_epochs_have_equally_many_batches(ranks):
    order = Weighted(np.arange(500) % 2.0)
    epochs = [epoch_of(LOG_NORMAL[:500], 1024, epoch, ranks, order=order) for epoch in range(6)]
    assert len(set(map(len, epochs))) == 1
    assert all(index % 2 for batches in epochs for ids in batches for index in ids)


def test_the_order_that_checkpoints_rely_on_stays():
    assert epoch_of([5, 9, 5, 2, 9, 5, 5, 1, 5, 2], 18, epoch=1) == [[0, 9, 5], [3, 7], [4, 1], [2, 6, 8]]
