import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_fastload.core.spans import Span
from lightning_fastload.monitor.measure.accumulator import Tally
from lightning_fastload.monitor.measure.histogram import Histogram
from lightning_fastload.monitor.measure.stats import Stats, across_ranks
from lightning_fastload.monitor.measure.timeline import Copy, Overlap, Step, align_clocks, shared_length, union
from tests.monitor.runs import on_a_queue, on_cpu, short, tallied, turn

intervals = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 8)).map(lambda pair: (pair[0], sum(pair))))


def ticks(stretches):
    return {tick for start, end in stretches for tick in range(start, end)}


@settings(deadline=None)
@given(intervals, intervals)
def test_interval_arithmetic_agrees_with_sets(first, second):
    assert sum(end - start for start, end in union(first)) == len(ticks(first))
    assert shared_length(union(first), union(second)) == len(ticks(first) & ticks(second))


@settings(deadline=None)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30), st.integers(0, 10)), min_size=1, max_size=60))
def test_forgetting_old_steps_does_not_change_the_overlap(turns):
    overlap, steps, work = Overlap(since=0, memory=4), [], []
    for number, (age, length, step_length) in enumerate(turns):
        now = 30 + 10 * number
        work.append((now - age, now - age + min(length, age)))
        steps.append((now, now + step_length))
        overlap.work.append(work[-1])
        overlap.add_step(steps[-1])
    overlap.settle()
    assert (overlap.work_s, overlap.hidden_s) == (len(ticks(work)), len(ticks(work) & ticks(steps)))


@pytest.mark.parametrize("count", [1, 7, 5000])
def test_percentiles_are_within_one_percent(count):
    waits = np.random.default_rng(0).lognormal(-6, 2, count)
    histogram = Histogram()
    for wait in waits:
        histogram.add(wait)
    for percent in (50, 90, 99):
        assert histogram.percentile(percent) == pytest.approx(
            np.percentile(waits, percent, method="inverted_cdf"), 0.01
        )
    assert histogram.longest == waits.max()
    assert [n for _, _, n in histogram.coarse()] == [
        ((low <= waits) & (waits < high)).sum() for low, high, _ in histogram.coarse()
    ]


def test_other_time_counts_against_the_device_but_not_in_the_wait_fraction():
    figures = short(tallied(on_cpu(11, wait=0.2, transfer=0.1, step=0.5, other=0.2)).figures())
    assert figures == pytest.approx(
        {"first_batch_s": 0.2, "wait_fraction": 0.25, "samples_per_s": 12.5}
        | {f"wait_ms_{name}": 200 for name in ("mean", "p50", "p90", "p99", "max")}
        | {"device_busy_fraction": 0.5, "device_starved_fraction": 0.2},
        rel=0.01,
    )


def test_a_pass_of_one_batch_has_only_its_first_batch():
    assert tallied(on_cpu(1, wait=3, step=1)).figures() == {"loader/train/first_batch_s": 3}


def test_a_nested_pass_is_left_out():
    first, second = turn(0, 1, step=1), turn(102, 1, step=1)
    stats = tallied([Step(first, first), Step(second, second, away_s=100)])
    assert short(stats.figures())["device_busy_fraction"] == 0.5


def test_waits_inside_a_step_are_not_part_of_it():
    first, second = turn(0, step=4)._replace(pauses=[(0, 3)]), turn(4, step=4)._replace(pauses=[(5, 6)])
    figures = short(tallied([Step(first, first), Step(second, second)]).figures())
    assert (figures["first_batch_s"], figures["wait_fraction"]) == (3, 0.25)


def test_a_host_far_ahead_of_its_device_waits_without_starving_it():
    steps = list(on_a_queue(3000, wait=0.009, launch=0.001, kernels=0.1))
    assert steps[-1].device.end > 9 * steps[-1].host.end
    figures = short(tallied(steps).figures())
    assert figures["wait_fraction"] == pytest.approx(0.9)
    assert figures["device_starved_fraction"] == 0
    assert figures["device_busy_fraction"] == pytest.approx(1)
    assert figures["samples_per_s"] == pytest.approx(100)


def test_only_the_wait_that_kernels_do_not_cover_is_starvation():
    figures = short(tallied(on_a_queue(50, wait=0.09, launch=0.01, kernels=0.06)).figures())
    assert figures["wait_fraction"] == pytest.approx(0.9)
    assert figures["device_starved_fraction"] == pytest.approx(0.4)


def test_loading_is_compared_with_the_steps_on_the_devices_clock():
    # Loading fills each wait. Kernels run for 60 ms from each launch, and so cover 50 ms of the next wait.
    steps = [
        step._replace(spans=[Span("worker 0", step.host.asked, step.host.received, {"read": 0.03, "decode": 0.06})])
        for step in on_a_queue(3000, wait=0.09, launch=0.01, kernels=0.06, offset=1000.0)
    ]
    stats = tallied(steps)
    figures = short(stats.figures())
    assert figures["load_overlap"] == pytest.approx(5 / 9)
    assert (figures["read_ms"], figures["decode_ms"]) == pytest.approx((30, 60))
    kernels = next(event for event in stats.events if event.lane == "device")
    assert (kernels.start, kernels.end) == pytest.approx((0.09, 0.15))


def test_copies_on_a_side_stream_overlap_the_step_before():
    steps = [
        step._replace(copies=[Copy(step.device.asked - 0.015, step.device.asked + 0.005, 200_000_000, 150_000_000)])
        for step in on_a_queue(20, wait=0.09, launch=0.01, kernels=0.06)
    ]
    stats = tallied(steps)
    figures = short(stats.figures())
    assert [figures[name] for name in ("copy_overlap", "copy_gb_per_s", "pinned_fraction")] == pytest.approx(
        [0.75, 10, 0.75]
    )
    assert "copies" in {event.lane for event in stats.events}


def test_clocks_are_aligned_when_the_device_first_catches_up_and_follow_drift():
    assert align_clocks(-math.inf, turn(100, 1, step=1), turn(7, 0, step=5), seen_done=200) == 94
    assert align_clocks(94, turn(120, 1, step=1), turn(25, 1, step=5), seen_done=200) == 95
    assert align_clocks(95, turn(122, 1, step=1), turn(31, 0, step=5), seen_done=200) == 95
    assert align_clocks(95, turn(124, 1, step=1), turn(36, 0, step=5), seen_done=135.5) == 94.5


def test_across_ranks_throughput_adds_up_and_the_rest_is_the_worst():
    keys = ["loader/val/samples_per_s", "loader/val/wait_ms_p50", "overlap/val/device_busy_fraction"]
    ranks = [dict(zip(keys, [10, 1, 0.9], strict=True)), dict(zip(keys, [20, 5, 0.4], strict=True)), {"only": 1}]
    assert list(across_ranks(ranks).values()) == [30, 5, 0.4, 1]


def test_a_tally_does_not_grow_with_its_steps():
    tally, sizes = Tally(Stats(), timeline_steps=10), []
    tracemalloc.start()
    try:
        for number, step in enumerate(on_a_queue(8 * 1024 + 1, wait=0.09, launch=0.01, kernels=0.06)):
            span = Span("worker 0", step.host.asked, step.host.received, {"read": 0.09})
            tally.add(step._replace(spans=[span], copies=[Copy(step.device.asked, step.device.received, 1, 1)]))
            if number % 4096 == 0:
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[2] - sizes[1] < 4096 * 8
