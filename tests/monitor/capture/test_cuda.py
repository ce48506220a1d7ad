import time

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning_fastload import DatasetDataModule, LoaderMonitor
from tests.monitor.delays import Delayed
from tests.monitor.runs import Sleeper, fit, short

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def spin():
    """Queues a kernel that runs for about the given time."""
    cycles = 100_000_000
    for _ in range(2):
        torch.cuda.synchronize()
        start = time.perf_counter()
        torch.cuda._sleep(cycles)
        torch.cuda.synchronize()
    per_second = cycles / (time.perf_counter() - start)
    return lambda seconds: torch.cuda._sleep(int(seconds * per_second))


def test_a_host_that_runs_ahead_is_never_held_up_and_starves_nothing(spin):
    monitor = LoaderMonitor()
    for _ in monitor.watch(DataLoader(Delayed(20, 0.005))):
        spin(0.05)
        ran_ahead = not torch.cuda.current_stream().query()
        last_step = time.perf_counter()
    assert ran_ahead
    assert time.perf_counter() - last_step > 0.4
    figures = short(monitor.history[0])
    assert figures["wait_fraction"] > 0.5
    assert figures["device_starved_fraction"] < 0.02
    assert monitor.verdicts[0].code == "not_limited"


def test_a_slow_loader_starves_the_device_for_what_kernels_do_not_cover(spin):
    monitor = LoaderMonitor()
    for _ in monitor.watch(DataLoader(Delayed(20, 0.05))):
        spin(0.02)
    figures = short(monitor.history[0])
    assert figures["device_starved_fraction"] == pytest.approx(0.6, abs=0.1)
    assert figures["load_overlap"] == pytest.approx(0.4, abs=0.1)


@pytest.mark.parametrize("pinned", [False, True])
def test_a_plain_loaders_copies_are_timed(pinned):
    batch = torch.zeros(64, 1 << 20, pin_memory=pinned)
    latency = fit(Sleeper(), [batch] * 10, accelerator="cuda")
    figures = short(latency.history[0])
    assert figures["pinned_fraction"] == pinned
    assert figures["copy_overlap"] < 0.01
    assert 1 < figures["copy_gb_per_s"] < 1000
    assert latency.verdicts[0].code == ("bus_limited" if pinned else "pageable_copies")


def test_our_copies_hide_behind_the_step(spin):
    model = Sleeper()
    model.note = lambda batch: spin(0.05)
    data = DatasetDataModule(TensorDataset(torch.zeros(80, 1 << 18)), batch_size=4, num_workers=2)
    figures = short(fit(model, data, accelerator="cuda").history[0])
    assert figures["pinned_fraction"] == 1
    assert figures["copy_overlap"] > 0.7
    assert figures["copy_ms"] > 0
