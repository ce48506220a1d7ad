import time

from lightning_fastload.monitor.capture.load_timer import QUICK_IN_A_ROW, QUICK_S, LoadTimer


def timed(timer, seconds, cpu_s=0.0):
    timer.begin()
    return timer.span(start := time.perf_counter(), start + seconds, cpu_s)


def test_quick_loads_are_spared_the_counters_until_a_slow_one_comes():
    timer = LoadTimer()
    quick = [timed(timer, QUICK_S / 2).cpu_s is not None for _ in range(QUICK_IN_A_ROW + 2)]
    assert quick == [True] * QUICK_IN_A_ROW + [False] * 2
    slow = timed(timer, 4 * QUICK_S, cpu_s=3 * QUICK_S)
    assert slow.cpu_s == 3 * QUICK_S
    assert max(slow.queued_s or 0, slow.helpers_s) <= 1.01 * QUICK_S
    assert timed(timer, QUICK_S / 2).cpu_s is not None
