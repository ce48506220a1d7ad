import math

from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_fastload.monitor.measure.timeline import Overlap, align_clocks, shared_length, union
from tests.monitor.runs import turn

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


def test_clocks_are_aligned_when_the_device_first_catches_up_and_follow_drift():
    assert align_clocks(-math.inf, turn(100, 1, step=1), turn(7, 0, step=5), seen_done=200) == 94
    assert align_clocks(94, turn(120, 1, step=1), turn(25, 1, step=5), seen_done=200) == 95
    assert align_clocks(95, turn(122, 1, step=1), turn(31, 0, step=5), seen_done=200) == 95
    assert align_clocks(95, turn(124, 1, step=1), turn(36, 0, step=5), seen_done=135.5) == 94.5
