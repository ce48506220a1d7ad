import tracemalloc

import pytest

from lightning_fastload.core.spans import Span
from lightning_fastload.monitor.measure.accumulator import StatsAccumulator
from lightning_fastload.monitor.measure.figures import across_ranks, figures_of
from lightning_fastload.monitor.measure.stats import PassStats
from lightning_fastload.monitor.measure.timeline import Copy, Step
from tests.monitor.runs import accumulated, on_a_queue, on_cpu, short_figures, turn


def test_other_time_counts_against_the_device_but_not_in_the_wait_fraction():
    figures = short_figures(accumulated(on_cpu(11, wait=0.2, transfer=0.1, step=0.5, other=0.2)))
    assert figures == pytest.approx(
        {"first_batch_s": 0.2, "wait_fraction": 0.25, "samples_per_s": 12.5}
        | {f"wait_ms_{name}": 200 for name in ("mean", "p50", "p90", "p99", "max")}
        | {"device_busy_fraction": 0.5, "device_starved_fraction": 0.2},
        rel=0.01,
    )


def test_a_pass_of_one_batch_has_only_its_first_batch():
    assert figures_of(accumulated(on_cpu(1, wait=3, step=1))) == {"loader/train/first_batch_s": 3}


def test_a_nested_pass_is_left_out():
    first, second = turn(0, 1, step=1), turn(102, 1, step=1)
    stats = accumulated([Step(first, first), Step(second, second, away_s=100)])
    assert short_figures(stats)["device_busy_fraction"] == 0.5


def test_waits_inside_a_step_are_not_part_of_it():
    first, second = turn(0, step=4)._replace(pauses=[(0, 3)]), turn(4, step=4)._replace(pauses=[(5, 6)])
    figures = short_figures(accumulated([Step(first, first), Step(second, second)]))
    assert (figures["first_batch_s"], figures["wait_fraction"]) == (3, 0.25)


def test_a_host_far_ahead_of_its_device_waits_without_starving_it():
    steps = list(on_a_queue(3000, wait=0.009, launch=0.001, kernels=0.1))
    assert steps[-1].device.end > 9 * steps[-1].host.end
    figures = short_figures(accumulated(steps))
    assert figures["wait_fraction"] == pytest.approx(0.9)
    assert figures["device_starved_fraction"] == 0
    assert figures["device_busy_fraction"] == pytest.approx(1)
    assert figures["samples_per_s"] == pytest.approx(100)


def test_only_the_wait_that_kernels_do_not_cover_is_starvation():
    figures = short_figures(accumulated(on_a_queue(50, wait=0.09, launch=0.01, kernels=0.06)))
    assert figures["wait_fraction"] == pytest.approx(0.9)
    assert figures["device_starved_fraction"] == pytest.approx(0.4)


def test_loading_is_compared_with_the_steps_on_the_devices_clock():
    # Loading fills each wait. Kernels run for 60 ms from each launch, and so cover 50 ms of the next wait.
    steps = [
        step._replace(spans=[Span("worker 0", step.host.asked, step.host.received, {"read": 0.03, "decode": 0.06})])
        for step in on_a_queue(3000, wait=0.09, launch=0.01, kernels=0.06, offset=1000.0)
    ]
    stats = accumulated(steps)
    figures = short_figures(stats)
    assert figures["load_overlap"] == pytest.approx(5 / 9)
    assert (figures["read_ms"], figures["decode_ms"]) == pytest.approx((30, 60))
    kernels = next(event for event in stats.events if event.lane == "device")
    assert (kernels.start, kernels.end) == pytest.approx((0.09, 0.15))


def test_copies_on_a_side_stream_overlap_the_step_before():
    steps = [
        step._replace(copies=[Copy(step.device.asked - 0.015, step.device.asked + 0.005, 200_000_000, 150_000_000)])
        for step in on_a_queue(20, wait=0.09, launch=0.01, kernels=0.06)
    ]
    stats = accumulated(steps)
    figures = short_figures(stats)
    assert [figures[name] for name in ("copy_overlap", "copy_gb_per_s", "pinned_fraction")] == pytest.approx(
        [0.75, 10, 0.75]
    )
    assert "copies" in {event.lane for event in stats.events}


def test_across_ranks_throughput_adds_up_and_the_rest_is_the_worst():
    keys = ["loader/val/samples_per_s", "loader/val/wait_ms_p50", "overlap/val/device_busy_fraction"]
    ranks = [dict(zip(keys, [10, 1, 0.9], strict=True)), dict(zip(keys, [20, 5, 0.4], strict=True)), {"only": 1}]
    assert list(across_ranks(ranks).values()) == [30, 5, 0.4, 1]


def test_an_accumulator_does_not_grow_with_its_steps():
    accumulator, sizes = StatsAccumulator(PassStats(), timeline_steps=10), []
    tracemalloc.start()
    try:
        for number, step in enumerate(on_a_queue(8 * 1024 + 1, wait=0.09, launch=0.01, kernels=0.06)):
            span = Span("worker 0", step.host.asked, step.host.received, {"read": 0.09})
            accumulator.add(step._replace(spans=[span], copies=[Copy(step.device.asked, step.device.received, 1, 1)]))
            if number % 4096 == 0:
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[2] - sizes[1] < 4096 * 8
