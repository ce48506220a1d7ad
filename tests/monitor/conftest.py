import gc
import sys
import time

import pytest


@pytest.fixture(autouse=True)
def no_collector_pauses():
    """A full collection takes longer than most delays that these tests inject."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def skipped_sleeps(monkeypatch):
    """For tests within one thread: time is this process's CPU time plus its sleeps, which return at once.

    So other programs cannot disturb a figure.
    """
    real, slept_s, is_over = time.perf_counter, 0.0, False

    def sleep(seconds):
        nonlocal slept_s
        slept_s += seconds

    def perf_counter():
        return real() if is_over else time.process_time() + slept_s  # A module that is imported meanwhile keeps it.

    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("time", "lightning_fastload") and "perf_counter" in vars(module):
            monkeypatch.setattr(module, "perf_counter", perf_counter)
    monkeypatch.setattr(time, "sleep", sleep)
    yield
    is_over = True
