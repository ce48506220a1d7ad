from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from lightning_fastload.core.planning.batchers import Deal, FixedSize
from lightning_fastload.core.planning.orders import Repeated, Sequential, Shuffled, Weighted
from lightning_fastload.core.planning.plan import Plan
from tests.support.plans import GrowingOrder, UnevenBatches

plans = settings(deadline=None, max_examples=150)
sizes, batch_sizes, world_sizes = st.integers(1, 200), st.integers(1, 12), st.integers(1, 5)
seeds, epochs = st.integers(0, 2**63), st.integers(0, 1000)


def plan_of(size, batch_size, seed=0, rank=0, world_size=1, *, training=False, drop_last=False, **options):
    order = Shuffled(size) if options.pop("shuffle", False) else Sequential(size)
    order = Repeated(Weighted(options.pop("weights")) if "weights" in options else order, options.pop("repeats", 1))
    return Plan(order, FixedSize(batch_size), Deal(world_size, training, drop_last), rank, seed, **options)


def all_ranks(size, batch_size, world_size, epoch=0, **options):
    each = (plan_of(size, batch_size, rank=rank, world_size=world_size, **options) for rank in range(world_size))
    return [list(plan.batches(epoch)) for plan in each]


def flat_ids(batches):
    return [index for batch in batches for index in batch.ids.tolist()]


@plans
@given(sizes, batch_sizes, world_sizes, st.booleans(), st.booleans())
def test_all_ranks_take_len_steps_and_no_batch_is_empty(size, batch_size, world_size, training, drop_last):
    ranks = all_ranks(size, batch_size, world_size, training=training, drop_last=drop_last)
    assert {len(batches) for batches in ranks} == {
        plan_of(size, batch_size, world_size=world_size, drop_last=drop_last).steps(0)
    }
    smallest = batch_size if drop_last else 1
    assert all(smallest <= len(batch) <= batch_size for batches in ranks for batch in batches)


@plans
@given(sizes, batch_sizes, world_sizes)
def test_evaluation_counts_each_sample_once_and_fills_only_where_it_must(size, batch_size, world_size):
    batches = [batch for rank in all_ranks(size, batch_size, world_size) for batch in rank]
    assert sorted(flat_ids(batch for batch in batches if not batch.filler)) == list(range(size))
    fillers = sum(batch.filler for batch in batches)
    assert fillers == plan_of(size, batch_size, world_size=world_size).padding(0)
    assert fillers == 0 or batch_size == 1 or size < world_size


@plans
@given(sizes, batch_sizes, world_sizes, seeds, epochs)
def test_training_sees_every_sample_and_repeats_only_the_few_needed(size, batch_size, world_size, seed, epoch):
    ranks = all_ranks(size, batch_size, world_size, epoch, training=True, shuffle=True, seed=seed)
    batches = [batch for rank in ranks for batch in rank]
    assert set(flat_ids(batches)) == set(range(size))
    assert len(flat_ids(batches)) == max(size, len(batches))
    assert len({key for batch in batches for key in batch.keys.tolist()}) == len(flat_ids(batches))
    if size >= 2 * len(batches):
        assert min(map(len, batches)) >= 2


@plans
@given(sizes, batch_sizes, world_sizes, seeds, epochs, st.data())
def test_a_pass_can_start_at_any_step(size, batch_size, world_size, seed, epoch, data):
    plan = plan_of(size, batch_size, seed, world_size - 1, world_size, training=True, shuffle=True)
    start = data.draw(st.integers(0, plan.steps(epoch)))

    def content(batches):
        return [(batch.step, batch.ids.tolist(), batch.keys.tolist(), batch.key) for batch in batches]

    assert content(plan.batches(epoch, start)) == content(plan.batches(epoch))[start:]


@plans
@given(st.integers(24, 300), seeds, st.sampled_from([2, 3, 4]))
def test_the_global_batch_does_not_depend_on_the_number_of_ranks(size, seed, world_size):
    def steps(ranks):
        batches = all_ranks(size, 12 // ranks, ranks, training=True, shuffle=True, seed=seed, drop_last=True)
        return [
            {pair for batch in step for pair in zip(batch.ids, batch.keys, strict=True)}
            for step in zip(*batches, strict=True)
        ]

    assert steps(world_size) == steps(1)


def test_every_order_is_equally_likely():
    plan = plan_of(4, 4, training=True, shuffle=True)
    counts = Counter(tuple(flat_ids(plan.batches(epoch))) for epoch in range(4800))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_the_order_of_a_seed_never_changes():
    """Checkpoints depend on it."""
    (batch,) = plan_of(8, 8, seed=1, training=True, shuffle=True).batches(2)
    assert (batch.ids.tolist(), int(batch.keys[0])) == ([4, 1, 2, 7, 5, 0, 6, 3], 4541380109665595446)


def test_a_frozen_plan_replays_its_first_epoch():
    plan = plan_of(30, 4, training=True, shuffle=True, frozen=True)
    assert [batch.keys.tolist() for batch in plan.batches(5)] == [batch.keys.tolist() for batch in plan.batches(0)]
    assert flat_ids(plan.batches(5)) == flat_ids(plan.batches(0))


def test_weights_set_how_often_samples_are_drawn_over_all_ranks():
    weights = np.tile([0.0, 1.0, 3.0, 6.0], 2500)
    ids = [index for rank in all_ranks(10_000, 50, 3, training=True, weights=weights) for index in flat_ids(rank)]
    counts = np.bincount(np.array(ids) % 4)
    assert counts[0] == 0
    assert stats.chisquare(counts[1:], [1000, 3000, 6000]).pvalue > 0.001


def test_repeats_go_to_different_ranks_with_different_keys():
    ranks = all_ranks(60, 4, 3, training=True, shuffle=True, repeats=3)
    assert flat_ids(ranks[0]) == flat_ids(ranks[1]) == flat_ids(ranks[2])
    assert len(set(flat_ids(ranks[0]))) == 20
    assert len({int(rank[0].keys[0]) for rank in ranks}) == 3


@plans
@given(sizes, world_sizes, seeds, st.integers(0, 5), st.booleans())
def test_any_order_and_batcher_are_dealt_evenly_and_count_each_sample_once(size, world_size, seed, epoch, training):
    deal = Deal(world_size, training)
    each = [Plan(GrowingOrder(size), UnevenBatches(), deal, rank, seed) for rank in range(world_size)]
    ranks = [list(plan.batches(epoch)) for plan in each]
    assert {len(batches) for batches in ranks} == {each[0].steps(epoch)}
    dealt = [batch for step in zip(*ranks, strict=True) for batch in step]
    regular = len(dealt) - each[0].padding(epoch)
    assert flat_ids(dealt[:regular]) == list(range(size + 3 * epoch * training))
    assert [batch.filler for batch in dealt] == [not training and index >= regular for index in range(len(dealt))]
    assert len({key for batch in dealt for key in batch.keys.tolist()}) == len(flat_ids(dealt))
    assert flat_ids(each[-1].batches(epoch, 1)) == flat_ids(ranks[-1][1:])
