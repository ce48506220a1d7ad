import warnings

import pytest
import torch
from lightning.pytorch.tuner import Tuner

from lightning_fastload import ImageDataModule
from lightning_fastload.testing import live_children
from tests.support.kinds import IMAGES, RECIPE, SAME_HELD_OUT, every_kind
from tests.support.trainers import Recorder, quiet_trainer


@pytest.fixture(autouse=True)
def no_spurious_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.filterwarnings("ignore", "GPU available but not used")
        warnings.filterwarnings("ignore", SAME_HELD_OUT)
        yield


def fit(kind, photos, **options):
    model = Recorder(kind.note)
    quiet_trainer(**({"max_epochs": 2} | options)).fit(model, datamodule=kind.build(photos))
    return model.seen


@every_kind
def test_flags_shorten_or_repeat_passes_without_changing_them(kind, photos):
    plain = fit(kind, photos)
    train, val = plain["train"], plain["val"][:4]
    assert (len(train), plain["val"]) == (12, val * 2)

    def seen(**options):
        result = fit(kind, photos, **options)
        return result["train"], result["val"]

    assert seen(num_sanity_val_steps=2) == (train, val[:2] + val * 2)
    assert seen(fast_dev_run=2) == (train[:2], val[:2])
    assert seen(limit_train_batches=0.5, limit_val_batches=3) == (train[:3] + train[6:9], val[:3] * 2)
    assert seen(overfit_batches=2) == (train[:2] * 2, val[:2] * 2)
    assert seen(val_check_interval=2) == (train, val * 6)
    assert seen(reload_dataloaders_every_n_epochs=1) == (train, val * 2)


@every_kind
@pytest.mark.parametrize(("precision", "dtype"), [("bf16-mixed", torch.float32), ("bf16-true", torch.bfloat16)])
def test_bfloat16(kind, photos, precision, dtype):
    model = Recorder(lambda batch: batch)
    quiet_trainer(max_steps=1, precision=precision).fit(model, datamodule=kind.build(photos))
    (batch,) = model.seen["train"]
    if kind.has_files:
        assert (batch[0].dtype, batch.targets.dtype, len(batch.paths)) == (dtype, torch.int64, 4)
    else:
        assert (batch["noise"] if kind.name == "dataset" else batch.features).dtype == dtype


@every_kind
def test_fit_twice_then_test_then_predict(kind, photos):
    before = live_children()
    model, data, trainer = Recorder(kind.note), kind.build(photos), quiet_trainer(max_epochs=1)
    trainer.fit(model, datamodule=data)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(model, datamodule=data)
    trainer.test(model, datamodule=data, verbose=False)
    trainer.predict(model, datamodule=data)
    quiet_trainer(max_epochs=1).fit(model, datamodule=data)
    plain = fit(kind, photos)
    assert model.seen["train"] == plain["train"] + plain["train"][:6]
    assert model.seen["test"] == plain["val"][:4]
    assert len(model.seen["predict"]) >= 4
    assert trainer.callbacks == []
    assert live_children() <= before


@every_kind
def test_the_tuner_finds_a_batch_size_and_training_starts_afresh(kind, photos, tmp_path):
    model, data = Recorder(kind.ids), kind.build(photos)
    trainer = quiet_trainer(max_epochs=1, default_root_dir=tmp_path)
    size = Tuner(trainer).scale_batch_size(model, datamodule=data, max_trials=2, steps_per_trial=2)
    model.seen["train"].clear()
    trainer.fit(model, datamodule=data)
    assert data.batch_size == size > 2
    assert model.seen["train"] == [kind.ids(batch) for batch in kind.build(photos, batch_size=size).train_dataloader()]


def test_fitting_without_a_validation_split(photos):
    model = Recorder(IMAGES.ids)
    data = ImageDataModule(photos / "train", recipe=RECIPE, num_workers=0)
    quiet_trainer(max_epochs=2, num_sanity_val_steps=2).fit(model, datamodule=data)
    assert (len(model.seen["train"]), model.seen["val"]) == (2, [])


def test_loaders_passed_by_hand_follow_lightnings_epochs(photos):
    model = Recorder(IMAGES.note)
    quiet_trainer(max_epochs=2).fit(
        model, IMAGES.build(photos).train_dataloader(), IMAGES.build(photos).val_dataloader()
    )
    assert model.seen == fit(IMAGES, photos)


@pytest.mark.usefixtures("shared_workers")
def test_peeking_from_a_hook_does_not_disturb_the_run(photos):
    class Peeks(Recorder):
        def on_train_batch_end(self, *_):
            next(iter(self.trainer.datamodule.train_dataloader()))

    model = Peeks(IMAGES.note)
    quiet_trainer(max_epochs=2).fit(model, datamodule=IMAGES.build(photos, num_workers=1))
    assert model.seen == fit(IMAGES, photos)
