"""A race between streams shows as corrupt batches once the consumer's stream is far behind the loader's."""

import pytest
import torch

from lightning_fastload import ImageDataModule, ImageRecipe
from lightning_fastload.runtime.workers.memory.slots import MOST_LEASES

RECIPE = ImageRecipe(128, auto_augment="rand-m9", re_prob=0.5)
ON_A_GPU = [
    *(pytest.param(backend, "cuda", marks=pytest.mark.gpu) for backend in ("cpu", "pytorch", "torch-gpu")),
    pytest.param("dali-gpu", "cuda", marks=[pytest.mark.gpu, pytest.mark.dali]),
]


@pytest.fixture
def make(photos):
    made = []

    def make(backend, device, **options):
        made.append(ImageDataModule(photos, backend=backend, device=device, recipe=RECIPE, batch_size=4, **options))
        return made[-1].train_dataloader()

    yield make
    for data in made:
        data.teardown()


def late_copies(loader, device, epochs):
    """Each batch is read only after a long kernel, by when the host has dropped it and asked for several more."""
    load, copies = torch.ones((4096 if device == "cuda" else 64,) * 2, device=device), []
    for _ in range(epochs):
        for batch in loader:
            for _ in range(4):
                torch.mm(load, load)
            copies.append((batch.images.clone(), batch.ids.clone()))
    return copies


@pytest.mark.parametrize(("backend", "device"), [("torch-gpu", "cpu"), *ON_A_GPU])
@pytest.mark.parametrize("side_stream", [True, False])
@pytest.mark.usefixtures("shared_workers")
def test_pixels_survive_a_consumer_that_lags(make, backend, device, side_stream):
    epochs = 12 if device == "cuda" else 2
    calm = make(backend, device, num_workers=0, side_stream=False, pin_memory=False)
    expected = [(batch.images.cpu(), batch.ids.cpu()) for _ in range(epochs) for batch in calm]
    assert len(expected) > MOST_LEASES
    seen = late_copies(make(backend, device, num_workers=2, side_stream=side_stream), device, epochs)
    torch.testing.assert_close(seen, expected, check_device=False)


@pytest.mark.parametrize(("backend", "device"), ON_A_GPU)
def test_device_memory_and_streams_stay_flat(make, backend, device):
    loader, usage = make(backend, device, num_workers=2), []
    for _ in range(3):
        late_copies(loader, device, epochs=8)
        torch.cuda.synchronize()
        streams = {segment["stream"] for segment in torch.cuda.memory_snapshot()}
        usage.append((torch.cuda.memory_reserved(), streams))
    assert usage[2][0] <= 1.05 * usage[1][0]
    assert usage[2][1] == usage[0][1]


@pytest.mark.gpu
def test_batches_are_copied_from_buffers_that_are_pinned_in_place(make, monkeypatch):
    staged, pin = [], torch.Tensor.pin_memory
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda self: (self.is_pinned() or staged.append(self.ndim), pin(self))[1]
    )
    loader, traces = make("cpu", "cuda", num_workers=1), []
    loader.telemetry.listeners.append(traces.append)
    assert all(batch.images.is_cuda and batch.targets.is_cuda for batch in loader)
    assert all(trace.copy.pinned_bytes == trace.copy.nbytes > 0 for trace in traces)
    assert 4 not in staged  # Only targets and ids need a pinned copy.
