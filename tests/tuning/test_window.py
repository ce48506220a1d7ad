import itertools
import threading

import pytest

from lightning_fastload.tuning.cpu_use import LoaderThreads
from lightning_fastload.tuning.window import Window
from tests.monitor.delays import burn


@pytest.mark.parametrize("seconds", [0.01, 1, 7.3])
@pytest.mark.parametrize("workers", [1, 2, 32])
def test_batches_that_come_in_waves_give_the_true_rate(workers, seconds):
    arrivals = (5 + wave + number / 1000 for wave in itertools.count() for number in range(workers))
    times = []
    window = Window(seconds, workers, lambda: times.append(next(arrivals)) or times[-1], lambda: 0.5 * times[-1])
    while not window.has_opened():
        pass
    assert len(times) >= workers
    first = len(times)
    while not window.has_closed():
        pass
    assert (len(times) - 1 - first) / (times[-1] - times[first]) == pytest.approx(workers)
    assert times[-1] - times[0] >= seconds
    assert window.thread_cores == pytest.approx(0.5)


def test_only_later_threads_count_as_the_loaders():
    threads, burnt, done = LoaderThreads(), threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (burn(0.1), burnt.set(), done.wait()))
    thread.start()
    burn(0.2)
    burnt.wait()
    used = threads.cpu_s()
    done.set()
    thread.join()
    assert used == pytest.approx(0.1, abs=0.04)
