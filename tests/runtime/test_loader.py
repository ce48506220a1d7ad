"""The loader and the DataModule in plain loops, and when users change or extend them."""

import os

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from lightning_fastload import DatasetDataModule, FastloadError, FastloadWarning, ImageDataModule, ImageRecipe
from tests.support.datasets import Noisy
from tests.support.plans import GrowingOrder, UnevenBatches
from tests.support.trainers import Recorder, quiet_trainer


def test_each_pass_is_a_new_epoch_also_with_new_loaders_and_early_exits():
    explicit, fresh, abandoned = (DatasetDataModule(Noisy(40), batch_size=8, num_workers=0) for _ in range(3))
    loader, kept = explicit.train_dataloader(), abandoned.train_dataloader()
    for epoch in range(3):
        loader.set_epoch(epoch)
        expected = [batch["id"].tolist() for batch in loader]
        assert [batch["id"].tolist() for batch in fresh.train_dataloader()] == expected
        assert next(iter(kept))["id"].tolist() == expected[0]


def test_a_new_recipe_takes_effect_when_the_loaders_are_reloaded(photos):
    class Grows(Recorder):
        def on_train_epoch_end(self):
            data.recipe = ImageRecipe(24)

    data, model = ImageDataModule(photos, recipe=ImageRecipe(16), num_workers=0), Grows(lambda b: b.images.shape[-1])
    quiet_trainer(max_epochs=2, reload_dataloaders_every_n_epochs=1).fit(model, datamodule=data)
    assert model.seen["train"] == model.seen["val"] == [16, 24]


def test_a_subclass_can_bring_its_own_validation():
    class Own(DatasetDataModule):
        def val_dataloader(self):
            return DataLoader(Noisy(2))

    model = Recorder(len)
    quiet_trainer(max_epochs=1).fit(model, datamodule=Own(Noisy(4), num_workers=0))
    assert len(model.seen["val"]) == 2


def test_repeats_without_shuffling_are_refused():
    with pytest.raises(FastloadError, match="repeats=2 with shuffle=False"):
        DatasetDataModule(Noisy(8), repeats=2, shuffle=False, num_workers=0).train_dataloader()


def test_weights_without_shuffling_get_a_warning(photos):
    with pytest.warns(FastloadWarning, match="shuffle=False has no effect with sample_weights"):
        DatasetDataModule(Noisy(2), sample_weights=[1, 2], shuffle=False)
    with pytest.warns(FastloadWarning, match="shuffle=False has no effect with sample_weights"):
        ImageDataModule(photos, sample_weights="balanced", shuffle=False)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.usefixtures("shared_workers")
def test_epochs_may_differ_in_length_and_batches_in_size(workers):
    class Curriculum(DatasetDataModule):
        def make_order(self, split):
            return GrowingOrder(10)

        def make_batcher(self, split):
            return UnevenBatches()

    data = Curriculum(range(30), num_workers=workers)
    loader = data.train_dataloader()
    for epoch in range(4):
        steps, batches = len(loader), list(loader)
        assert len(batches) == steps
        assert torch.cat(batches).tolist() == list(range(10 + 3 * epoch))
        assert len(set(map(len, batches))) > 1
    data.teardown()


class Large:
    def __init__(self):
        self.rows = np.ones((64, 1 << 16), np.float32)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index], torch.zeros(1)


def test_a_kept_batch_keeps_no_other_shared_memory_and_workers_have_the_default_dtype():
    data = DatasetDataModule(Large(), batch_size=4, num_workers=1)
    torch.set_default_dtype(torch.float64)
    try:
        rows, zeros = next(iter(data.train_dataloader()))
    finally:
        torch.set_default_dtype(torch.float32)
    with open(os.dup(data._settings.pool()._arena.descriptor), "rb") as arena:
        data.teardown()
        assert 512 * os.fstat(arena.fileno()).st_blocks < 3 * rows.nbytes + (4 << 20)
    assert (rows.sum(), zeros.dtype) == (4 << 16, torch.float64)


def test_synthetic_does_not_hand_back_what_a_step_has_edited(photos):
    data = ImageDataModule(photos, backend="synthetic", recipe=ImageRecipe(8), batch_size=2)
    with torch.inference_mode():
        assert len({batch.images.mul_(2).sum().item() for batch in data.val_dataloader()}) == 1
