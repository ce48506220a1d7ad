import os
import shutil
import signal
import warnings

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint

from lightning_fastload import FastloadError, FastloadWarning, ImageDataModule
from tests.support.kinds import IMAGES, RECIPE, SAME_HELD_OUT, Kind, every_kind
from tests.support.trainers import Recorder, quiet_trainer

STEPS, EPOCHS = 6, 3


class OneCycle(Recorder):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        steps = self.trainer.estimated_stepping_batches + 20
        return [optimizer], [
            {"scheduler": torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, steps), "interval": "step"}
        ]


class SaveEverywhere(Callback):
    """Notes how many batches each checkpoint has behind it."""

    def __init__(self, folder):
        self.folder, self.saved = folder, {}

    def save(self, trainer, model, moment):
        done = len(model.seen["train"])
        trainer.save_checkpoint(path := self.folder / f"{moment}-{done}.ckpt")
        self.saved[moment, done] = path

    def on_train_batch_end(self, trainer, model, *_):
        self.save(trainer, model, "step")

    def on_validation_end(self, trainer, model):
        self.save(trainer, model, "validation")

    def on_train_epoch_end(self, trainer, model):
        self.save(trainer, model, "epoch")


def fit(kind, data, checkpoint=None, model=None, **options):
    model = model or OneCycle(kind.note)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FastloadWarning)
        warnings.filterwarnings("ignore", SAME_HELD_OUT)
        warnings.filterwarnings("error", ".*not resumable")
        quiet_trainer(**({"max_epochs": EPOCHS} | options)).fit(model, datamodule=data, ckpt_path=checkpoint)
    return model.seen["train"]


@every_kind
@pytest.mark.usefixtures("shared_workers")
def test_from_any_step_or_epoch_end_the_same_batches_follow(kind, photos, tmp_path):
    saver = SaveEverywhere(tmp_path)
    whole = fit(kind, kind.build(photos, num_workers=1), callbacks=[saver])
    assert len(whole) == STEPS * EPOCHS
    moments = [("step", 1), ("step", 9), ("step", 12), ("epoch", 6)]
    for moment, done in moments + [("validation", 12), ("step", 6)] * (kind == IMAGES):
        assert fit(kind, kind.build(photos), saver.saved[moment, done]) == whole[done:], (moment, done)


@pytest.mark.parametrize(
    "options",
    [
        {"accumulate_grad_batches": 4},
        {"limit_train_batches": 4},
        {"val_check_interval": 2},
        {"reload_dataloaders_every_n_epochs": 1},
        {"max_epochs": -1, "max_steps": 16},
    ],
    ids=str,
)
def test_under_other_trainer_flags_from_every_checkpoint(photos, tmp_path, options):
    saver = SaveEverywhere(tmp_path)
    whole = fit(IMAGES, IMAGES.build(photos), callbacks=[saver], **options)
    for (moment, done), path in saver.saved.items():
        if 3 <= done <= 8:
            assert fit(IMAGES, IMAGES.build(photos), path, **options) == whole[done:], (moment, done)


@pytest.mark.parametrize("backend", ["pytorch", pytest.param("dali-cpu", marks=pytest.mark.dali)])
def test_on_another_backend(photos, tmp_path, backend):
    saver, other = SaveEverywhere(tmp_path), Kind("image", backend)
    whole = fit(IMAGES, IMAGES.build(photos), callbacks=[saver])
    resumed = fit(other, other.build(photos), saver.saved["step", 8])
    assert resumed == fit(other, other.build(photos))[8:]
    assert [ids for ids, _ in resumed] == [ids for ids, _ in whole[8:]]


class Interrupted(OneCycle):
    def __init__(self, note, after, how):
        super().__init__(note)
        self.after, self.how = after, how

    def training_step(self, batch, batch_idx):
        if self.how == "exception" and len(self.seen["train"]) == self.after:
            raise InterruptedError
        if self.how == "sigterm" and len(self.seen["train"]) == self.after - 1:
            # As a scheduler does it: to every process of the job.
            for pid in (*self.trainer.train_dataloader.telemetry.worker_pids(), os.getpid()):
                os.kill(pid, signal.SIGTERM)
        return super().training_step(batch, batch_idx)


@pytest.mark.parametrize("how", ["sigterm", "exception"])
@pytest.mark.usefixtures("shared_workers")
def test_after_repeated_interruptions(photos, tmp_path, how):
    seen, checkpoint = [], None
    for after in (2, 4, 5):
        model = Interrupted(IMAGES.note, after, how)
        with pytest.raises((SystemExit, InterruptedError)):
            fit(
                IMAGES,
                IMAGES.build(photos, num_workers=1),
                checkpoint,
                model,
                callbacks=[OnExceptionCheckpoint(tmp_path)],
                enable_checkpointing=True,
                default_root_dir=tmp_path,
            )
        seen, checkpoint = seen + model.seen["train"], tmp_path / "on_exception.ckpt"
    assert seen + fit(IMAGES, IMAGES.build(photos), checkpoint) == fit(IMAGES, IMAGES.build(photos))


def test_a_checkpoint_saved_by_hand_after_max_steps(photos, tmp_path):
    trainer = quiet_trainer(max_steps=4)
    trainer.fit(OneCycle(IMAGES.note), datamodule=IMAGES.build(photos))
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    longer = {"max_epochs": -1, "max_steps": 15}
    assert (
        fit(IMAGES, IMAGES.build(photos), tmp_path / "last.ckpt", **longer)
        == fit(IMAGES, IMAGES.build(photos), **longer)[4:]
    )


@pytest.fixture(scope="module")
def checkpoint(photos, tmp_path_factory):
    saver = ModelCheckpoint(tmp_path_factory.mktemp("run"), every_n_train_steps=2)
    fit(IMAGES, IMAGES.build(photos), callbacks=[saver], enable_checkpointing=True, max_steps=2)
    return saver.best_model_path


def test_the_state_is_small_versioned_and_loads_without_code(checkpoint):
    state = torch.load(checkpoint, weights_only=True)["ImageDataModule"]
    assert (state["version"], state["classes"]) == (1, ["cat", "dog", "owl"])
    assert len(repr(state)) < 2000


def test_a_state_from_a_later_release_is_refused(photos):
    with pytest.raises(FastloadError, match=r"version 2.*Upgrade"):
        IMAGES.build(photos).load_state_dict({"version": 2})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 5}, r"global batch \(4, now 5\)"),
        ({"seed": 4}, r"seed \(3, now 4\)"),
        ({"repeats": 2}, "repeats"),
    ],
)
def test_a_changed_option_is_named(photos, checkpoint, change, message):
    with pytest.warns(FastloadWarning, match=message):
        quiet_trainer(max_epochs=1).fit(OneCycle(len), datamodule=IMAGES.build(photos, **change), ckpt_path=checkpoint)


def test_a_moved_dataset_is_the_same_but_a_changed_one_is_named(photos, checkpoint, tmp_path):
    moved = shutil.copytree(photos, tmp_path / "moved")
    assert len(fit(IMAGES, IMAGES.build(moved), checkpoint, max_epochs=1)) == STEPS - 2
    (moved / "train" / "cat" / "000.jpg").unlink()
    with pytest.raises(FastloadWarning, match=r"train dataset \(22 samples.*now 21 samples"):
        fit(IMAGES, IMAGES.build(moved), checkpoint)
    for split in ("train", "val"):
        (moved / split / "dog").rename(moved / split / "wolf")
    with pytest.raises(FastloadError, match="class 1 was 'dog' and is now 'owl'"):
        fit(IMAGES, IMAGES.build(moved), checkpoint)


def test_evaluation_takes_the_checkpoints_class_map(photos, checkpoint, tmp_path):
    shutil.copytree(photos / "val" / "owl", tmp_path / "owl")
    model, data = (
        Recorder(lambda batch: batch.targets.tolist()),
        ImageDataModule({"test": tmp_path}, recipe=RECIPE, num_workers=0),
    )
    quiet_trainer().test(model, datamodule=data, ckpt_path=checkpoint, verbose=False)
    assert model.seen["test"] == [[2, 2, 2, 2]]
