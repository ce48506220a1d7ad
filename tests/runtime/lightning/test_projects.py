"""What Lightning projects do as they are: either package, combined loaders, requeues, batches as lists."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from types import SimpleNamespace

import lightning as L
import pytest
import pytorch_lightning as pl
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities import CombinedLoader
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from lightning_fastload import DatasetDataModule, DeviceOverlap, ImageBatch, LoaderLatency, PredictionWriter
from lightning_fastload.models.classifier import ImageClassifier
from tests.support.datasets import Noisy
from tests.support.kinds import IMAGES
from tests.support.trainers import Recorder, quiet_trainer

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def noisy(size, **options):
    return DatasetDataModule(Noisy(size), batch_size=2, num_workers=0, **options)


def test_the_older_package_trains_resumes_measures_and_predicts(photos, tmp_path, monkeypatch):
    class Older(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(3)), []

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return batch if self.trainer.predicting else IMAGES.note(batch)

        def training_step(self, batch):
            self.seen.append(batch)
            return self.weight.sum()

        def predict_step(self, batch):
            return self.weight.expand(len(batch.ids), 3)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    # As if the two packages had other versions: the model's hook must still be the one that runs.
    monkeypatch.setattr(pl.core.hooks.DataHooks, "on_after_batch_transfer", lambda self, batch, index: batch)
    whole, resumed, newer, latency = Older(), Older(), Recorder(IMAGES.note), LoaderLatency(verbose=False)
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=4, save_top_k=-1)
    trainer = pl.Trainer(
        max_epochs=2, callbacks=[saver, latency, DeviceOverlap(), PredictionWriter(tmp_path / "p.csv")], **QUIET
    )
    trainer.fit(whole, IMAGES.build(photos))
    assert trainer.callback_metrics["loader/train/samples_per_s"] > 0
    trainer.predict(whole, IMAGES.build(photos))
    assert len((tmp_path / "p.csv").read_text().splitlines()) == 15
    pl.Trainer(max_epochs=2, enable_checkpointing=False, **QUIET).fit(
        resumed, IMAGES.build(photos), ckpt_path=tmp_path / "step=4.ckpt"
    )
    quiet_trainer(max_epochs=2).fit(newer, IMAGES.build(photos))
    assert whole.seen == whole.seen[:4] + resumed.seen == newer.seen["train"]


def test_lightnings_messages_keep_the_logger_of_the_package_that_came_first(caplog):
    with caplog.at_level("INFO", "lightning.pytorch"):
        quiet_trainer()
    assert {record.name.partition(".")[0] for record in caplog.records} == {"lightning"}


def test_deepspeed_reads_the_batch_size():
    trainer, model = quiet_trainer(), L.LightningModule()
    trainer.strategy.connect(model)
    trainer._data_connector.attach_data(model, datamodule=noisy(8))
    assert L.pytorch.strategies.DeepSpeedStrategy._auto_select_batch_size(SimpleNamespace(lightning_module=model)) == 2


class WithLongerLoader(DatasetDataModule):
    def train_dataloader(self):
        return CombinedLoader(
            {"short": super().train_dataloader(), "long": noisy(14).train_dataloader()}, "max_size_cycle"
        )


@pytest.mark.parametrize("limit", [1.0, 0.8])
@pytest.mark.parametrize("attached", [False, True])
def test_a_cycled_loader_draws_anew_on_each_lap_and_resumes(attached, limit, tmp_path):
    def fit(checkpoint=None, **options):
        data = WithLongerLoader(Noisy(6), batch_size=2, num_workers=0)
        model = Recorder(lambda batch: [batch[name]["noise"].sum().item() for name in ("short", "long")])
        trainer = quiet_trainer(max_epochs=2, limit_train_batches=limit, **options)
        trainer.fit(model, data if attached else data.train_dataloader(), ckpt_path=checkpoint)
        return model.seen["train"]

    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    whole = fit(callbacks=[saver], enable_checkpointing=True)
    assert len({short for short, _ in whole}) == len(whole) == 2 * int(7 * limit)
    for step in (2, 3, 4, len(whole) // 2, 9):
        assert fit(tmp_path / f"step={step}.ckpt") == whole[step:], step


def test_an_epoch_that_the_user_set_is_replayed():
    loader = noisy(6).train_dataloader()
    loader.batch_sampler.sampler.set_epoch(1)
    first, second = ([batch["noise"].sum() for batch in loader] for _ in range(2))
    loader.set_epoch(1)
    assert [[batch["noise"].sum() for batch in loader] for _ in range(2)] == [first, first] != [first, second]


class RequeuedError(Exception):
    pass


MOMENTS = [
    "on_train_batch_start",
    "on_before_backward",
    "on_train_batch_end",
    "on_train_epoch_start",
    "on_validation_batch_start",
    "on_validation_batch_end",
    "on_train_epoch_end",
]


@pytest.mark.parametrize("length", [{"max_epochs": 4}, {"max_epochs": -1, "max_steps": 12}], ids=["epochs", "steps"])
@pytest.mark.parametrize("moment", MOMENTS)
def test_requeues_at_any_moment_and_the_checkpoints_after_them_resume_exactly(moment, length, tmp_path):
    def fit(checkpoint=None, requeue_after=None, callbacks=()):
        def handle_signal(trainer, model, *_):
            if requeue_after is not None and trainer.global_step >= requeue_after:
                trainer.save_checkpoint(tmp_path / "requeue.ckpt")
                del model.seen["train"][trainer.global_step - model.first_step :]  # An unfinished step is repeated.
                raise RequeuedError

        def note_start(trainer, model):
            model.first_step = trainer.global_step

        signal = L.pytorch.callbacks.LambdaCallback(on_train_start=note_start, **{moment: handle_signal})
        model = Recorder(lambda batch: batch["noise"].sum().item())
        data = DatasetDataModule({"train": Noisy(6), "val": Noisy(4)}, batch_size=2, num_workers=0)
        trainer = quiet_trainer(callbacks=[signal, *callbacks], enable_checkpointing=bool(callbacks), **length)
        with pytest.raises(RequeuedError) if requeue_after else nullcontext():
            trainer.fit(model, data, ckpt_path=checkpoint)
        return model.seen["train"]

    whole = fit()
    seen = fit(requeue_after=2) + fit(tmp_path / "requeue.ckpt", requeue_after=4)
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    assert seen + fit(tmp_path / "requeue.ckpt", callbacks=[saver]) == whole
    for step in (8, 9):
        assert fit(tmp_path / f"step={step}.ckpt") == whole[step:]

    # As a run left it that kept an unfinished step in its totals.
    checkpoint = torch.load(tmp_path / "step=8.ckpt")
    total = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]["total"]
    total.update(ready=total["ready"] + 1, started=total["started"] + 1)
    torch.save(checkpoint, tmp_path / "skewed.ckpt")
    assert fit(tmp_path / "skewed.ckpt") == whole[8:]


def test_a_batch_does_what_a_list_does():
    batch = ImageBatch(torch.rand(2, 3, 8, 8), torch.tensor([1, 0]), torch.tensor([5, 6]))
    batch.paths, plain = ["a", "b"], list(batch)
    for action in (
        v2.Compose([v2.Resize(4), v2.RandomHorizontalFlip(1.0)]),
        lambda each: pytree.tree_map(torch.add, each, each),
        lambda each: [leaf for _, leaf in pytree.tree_leaves_with_path(each)],
        lambda each: [torch.ones(1)] + each + [torch.ones(2)],  # noqa: RUF005
        lambda each: L.fabric.utilities.apply_func.apply_to_collection(each, torch.Tensor, torch.neg),
        lambda each: each.copy(),
        reversed,
    ):
        assert all(torch.equal(*pair) for pair in zip(action(batch), action(plain), strict=True))
    resized = v2.Resize(4)(batch)
    assert (resized.paths, resized.ids.tolist(), batch.images.shape[-1]) == (["a", "b"], [5, 6], 8)
    assert isinstance(batch, Sequence)
    batch[-1], batch[:1] = "targets", ["images"]
    assert (batch.images, batch.targets) == ("images", "targets")
    with pytest.raises(ValueError, match="always has 2 members"):
        batch[:] = [1]


def test_the_first_iterator_counts_towards_the_first_batch_inside_a_profiled_action():
    class Opening(DataLoader):
        def __iter__(self):
            with trainer.profiler.profile("setup_train_dataloader"):
                time.sleep(0.2)
                return super().__iter__()

    latency = LoaderLatency(verbose=False)
    trainer = quiet_trainer(max_epochs=2, callbacks=[latency])
    started = time.perf_counter()
    trainer.fit(Recorder(len), Opening(range(3)))
    first_batch_s = [figures["loader/train/first_batch_s"] for figures in latency.history]
    assert min(first_batch_s) >= 0.2
    assert sum(first_batch_s) < time.perf_counter() - started


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "test_efficientnet", "regnetx_002"])
def test_synchronised_batch_norm_gives_the_same_logits(name):
    model, images = ImageClassifier(3, name).eval(), torch.randn(2, 3, 32, 32)
    expected, layers = model(images), [type(layer) for layer in model.modules()]
    model.trainer = quiet_trainer(strategy="ddp", sync_batchnorm=True)
    model.setup("fit")
    converter = model.trainer.strategy._layer_sync  # DDP itself runs it only on GPUs.
    assert torch.equal(converter.apply(model)(images), expected)
    synchronised = [layer for layer in model.modules() if isinstance(layer, torch.nn.SyncBatchNorm)]
    synchronised[0].running_mean = synchronised[0].running_mean + 1
    trained = model(images)
    assert torch.equal(converter.revert(model)(images), trained)
    assert [type(layer) for layer in model.modules()] == layers
