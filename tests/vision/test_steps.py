"""A recipe as a list of steps: whoever does which part of it, the batch is the same."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from lightning_fastload import ImageDataModule, ImageRecipe
from lightning_fastload.core.keys import keys_at, uniforms
from lightning_fastload.vision.kernels.torch.steps import KERNELS
from lightning_fastload.vision.steps.base import Step
from lightning_fastload.vision.steps.erasing import Boxes, Erase
from lightning_fastload.vision.steps.geometric import CentreCrop
from lightning_fastload.vision.steps.sequence import Steps
from tests.support.images import IMAGE_BACKENDS, grey_level_errors, joined, load_all
from tests.support.trainers import device_for


@dataclass(frozen=True)
class Lighten(Step):
    def draw(self, keys, batch_key, sizes):
        return torch.from_numpy(uniforms(keys, "lighten", 1)).float().view(-1, 1, 1, 1)


class Lightened(ImageDataModule):
    def make_task(self, split):
        task = super().make_task(split)
        *before, last = task.views[0].parts
        return replace(task, views=(Steps.of([*before, Lighten(), last]),))


@pytest.mark.parametrize("backend", IMAGE_BACKENDS)
def test_a_new_step_needs_only_its_definition_and_one_kernel(photos, backend, monkeypatch):
    monkeypatch.setitem(KERNELS, Lighten, lambda step, steps, device: lambda pixels, drawn: pixels + drawn.to(device))
    options = {"recipe": ImageRecipe(32), "batch_size": 64, "seed": 1, "num_workers": 0}
    loader = Lightened(photos, backend=backend, **options | device_for(backend)).train_dataloader()
    (batch,), (planned,) = list(loader), loader.plan.batches(0)
    expected = joined(load_all(photos, **options)) + Lighten().draw(planned.keys, 0, None)
    assert grey_level_errors(batch.images.cpu(), expected, ImageRecipe.std).max() < 2


def test_a_second_step_of_one_type_draws_on_its_own_and_leaves_the_first_as_it_was():
    keys, erase = keys_at(1, np.arange(200)), Erase(Boxes(0.5))
    (alone,), (first, second) = (
        Steps.of([CentreCrop((32, 32)), *[erase] * count]).draw(keys, 0)[1:] for count in (1, 2)
    )
    assert np.array_equal(alone.rows, first.rows)
    assert len(np.intersect1d(first.rows, second.rows)) == pytest.approx(50, abs=20)


@pytest.mark.parametrize(
    ("backend", "dtype", "timed"), [("cpu", "float32", False), ("cpu", "float16", True), ("pytorch", "float32", True)]
)
def test_the_finisher_is_timed_when_a_backend_has_left_it_steps(photos, backend, dtype, timed):
    data, traces = ImageDataModule(photos, backend=backend, recipe=ImageRecipe(16, dtype=dtype), num_workers=0), []
    loader = data.train_dataloader()
    loader.telemetry.listeners.append(traces.append)
    next(iter(loader))
    assert [list(span.phases) for span in traces[0].spans[1:]] == [["augment"]] * timed
