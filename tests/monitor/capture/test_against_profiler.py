"""The callbacks against torch.profiler's trace of the same run."""

import lightning as L
import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, ImageDataModule
from tests.monitor.delays import Delayed
from tests.monitor.profiler_trace import Annotator, device_fractions, read_events
from tests.monitor.runs import fit, short


class Heavy(L.LightningModule):
    """A few long kernels per step, so that the gaps between them do not count."""

    def __init__(self, device):
        super().__init__()
        self.width = 4096 if device == "cuda" else 512
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(self.width, self.width) for _ in range(4)))

    def training_step(self, batch, batch_idx):
        value = batch[0].float().mean().tanh()
        return self.layers(value.repeat(self.width, self.width)).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.0)


def measure(device, data, folder):
    """Busy and starved fractions: the callbacks', and the trace's."""
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if device == "cuda" else [ProfilerActivity.CPU]
    with profile(activities=activities) as profiled:
        latency = fit(Heavy(device), data, accelerator=device, profiler=Annotator(), limit_val_batches=0)
    figures = short(latency.history[0])
    ours = figures["device_busy_fraction"], figures["device_starved_fraction"]
    return ours, device_fractions(read_events(profiled, folder), device)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kind", ["plain", "ours"])
def test_a_slow_loader_is_measured_within_three_points(kind, device, tmp_path):
    dataset = Delayed(12 if device == "cuda" else 7, 0.1)
    workers = 1 if device == "cuda" else 0
    data = DataLoader(dataset) if kind == "plain" else DatasetDataModule(dataset, batch_size=1, num_workers=workers)
    ours, truth = measure(device, data, tmp_path)
    assert ours == pytest.approx(truth, abs=0.03)


@pytest.mark.gpu
def test_a_heavy_model_on_synthetic_is_not_starved(photos, tmp_path):
    ours, truth = measure("cuda", ImageDataModule(photos, backend="synthetic", batch_size=1), tmp_path)
    assert ours == pytest.approx(truth, abs=0.03)
    assert ours[1] < 0.02


def event(category, name, start, end, correlation=None):
    return {"cat": category, "name": name, "ts": start, "dur": end - start, "args": {"correlation": correlation}}


def scripted(wait, kernels, copy=0):
    """Five turns. The host queues a copy and, within 10 µs, two kernels. The device does them in order."""
    events, free = [{"ph": "M", "name": "process_name"}], 0
    for turn in range(5):
        received = turn * (wait + 10) + wait
        events += [event("user_annotation", "test: wait", received - wait, received)]
        events += [event("user_annotation", "test: step", received, received + 10)]
        free = max(free, received) + copy
        events += [event("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", free - copy, free)]
        for number, category in enumerate(("cuda_runtime", "cuda_driver"), 2 * turn):
            events += [event(category, "launch", received + 1, received + 2, number)]
            events += [event("kernel", "gemm", free, free := free + kernels / 2, number)]
        # A kernel of the loader's, on another stream, and the device's copy of the annotation.
        events += [event("cuda_runtime", "launch", received - 2, received - 1, 100 + turn)]
        events += [event("kernel", "resize", received - 1, received, 100 + turn)]
        events += [event("gpu_user_annotation", "test: step", free - kernels, free)]
    return events


@pytest.mark.parametrize(
    ("timeline", "busy", "starved"),
    [
        ({"wait": 90, "kernels": 60}, 0.6, 0.4),
        ({"wait": 90, "kernels": 1000}, 1.0, 0.0),
        ({"wait": 90, "kernels": 4}, 0.04, 0.9),
        ({"wait": 10, "kernels": 75, "copy": 25}, 0.75, 0.25),
    ],
)
def test_the_arithmetic_on_a_gpus_trace(timeline, busy, starved):
    assert device_fractions(scripted(**timeline), "cuda") == pytest.approx((busy, starved))
