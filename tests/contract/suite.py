"""The promises that every backend of every DataModule keeps.

A kind of data subclasses `LoaderContract`, and parametrises the `backend` fixture.
"""

import gc
import hashlib
import threading
from itertools import islice

import psutil
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from tests.support.trainers import Recorder, device_for, quiet_trainer


def digest(tensors):
    raw = (tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes() for tensor in tensors)
    return hashlib.sha1(b"".join(raw)).hexdigest()


def epoch_of(loader, epoch, note):
    loader.set_epoch(epoch)
    return [note(batch) for batch in loader]


def live_children():
    children = psutil.Process().children(recursive=True)
    return {child.pid for child in children if "resource_tracker" not in " ".join(child.cmdline())}


class LoaderContract:
    """Subclasses provide the fixtures `backend` and `build`, and the two methods below.

    `build(**options)` makes a DataModule whose train and val splits each have 13 to 60 samples, and not a multiple
    of 4.
    """

    reference_backend = "cpu"

    def ids(self, batch):
        """The batch's samples, as a list."""
        raise NotImplementedError

    def tensors(self, batch):
        """The batch's content."""
        raise NotImplementedError

    def content_is_planned(self, backend):
        """False if the backend draws from a generator of its own, so that only its samples repeat."""
        return True

    @pytest.fixture
    def make(self, build, backend):
        made = []

        def make(**options):
            options = {"backend": backend, "batch_size": 4, "num_workers": 1, "seed": 3} | options
            made.append(build(**device_for(options["backend"]) | options))
            return made[-1]

        yield make
        for data in made:
            data.teardown("fit")

    @pytest.fixture
    def note(self, backend):
        if self.content_is_planned(backend):
            return lambda batch: (self.ids(batch), digest(self.tensors(batch)))
        return self.ids

    def test_same_samples_in_the_same_order_as_the_reference(self, make):
        ours, reference = make(), make(backend=self.reference_backend, num_workers=0)
        for name in ("train_dataloader", "val_dataloader"):
            for epoch in (0, 1):
                expected = epoch_of(getattr(reference, name)(), epoch, self.ids)
                assert epoch_of(getattr(ours, name)(), epoch, self.ids) == expected

    def test_worker_count_changes_nothing(self, make, note):
        in_process = epoch_of(make(num_workers=0).train_dataloader(), 2, note)
        assert epoch_of(make(num_workers=2).train_dataloader(), 2, note) == in_process

    def test_each_epoch_is_a_new_order_of_all_samples(self, make):
        loader = make().train_dataloader()
        first, second = ([each for batch in loader for each in self.ids(batch)] for _ in range(2))
        assert first != second
        assert sorted(first) == sorted(second)
        assert len(first) == len(set(first)) == len(loader.dataset)

    def test_length_is_true_also_after_an_abandoned_pass(self, make, note):
        data = make()
        for loader in (data.train_dataloader(), data.val_dataloader()):
            complete = epoch_of(loader, 0, note)
            assert len(complete) == len(loader)
            abandoned = iter(loader)
            assert [note(batch) for batch in islice(abandoned, 2)] == complete[:2]
            assert epoch_of(loader, 0, note) == complete
            assert note(next(abandoned)) == complete[2]
            assert all(epoch_of(loader, 1, self.ids))

    def test_drop_last_gives_equal_batches(self, make):
        loader = make(drop_last=True).train_dataloader()
        assert [len(ids) for ids in epoch_of(loader, 0, self.ids)] == [4] * (len(loader.dataset) // 4)

    def test_a_kept_batch_stays_intact(self, make):
        data = make()
        loader = data.train_dataloader()
        kept = [(batch, digest(self.tensors(batch))) for _ in range(4) for batch in loader]
        data.teardown("fit")
        assert [digest(self.tensors(batch)) for batch, _ in kept] == [original for _, original in kept]

    def test_logged_averages_count_each_sample_once(self, make):
        ids = self.ids

        class LogsBatchSize(Recorder):
            def validation_step(self, batch, batch_idx):
                super().validation_step(batch, batch_idx)
                self.log("size", float(len(ids(batch))), on_epoch=True)

        model, data = LogsBatchSize(ids), make()
        (logged,) = quiet_trainer().validate(model, datamodule=data, verbose=False)
        sizes = [len(batch) for batch in model.seen["val"]]
        assert len(set(sizes)) > 1
        assert logged["size"] == pytest.approx(sum(size * size for size in sizes) / sum(sizes))

    def test_resume_in_mid_epoch_is_exact(self, make, note, tmp_path):
        every_step = ModelCheckpoint(tmp_path, filename="{step}", every_n_train_steps=1, save_top_k=-1)
        whole, resumed = Recorder(note), Recorder(note)
        quiet_trainer(max_epochs=2, enable_checkpointing=True, callbacks=[every_step]).fit(whole, datamodule=make())
        quiet_trainer(max_epochs=2).fit(resumed, datamodule=make(num_workers=0), ckpt_path=tmp_path / "step=2.ckpt")
        assert resumed.seen["train"] == whole.seen["train"][2:]

    def test_teardown_leaves_nothing_behind(self, make):
        gc.collect()
        threads, children = set(threading.enumerate()), live_children()
        data = make()
        data.setup("fit")
        unfinished = iter(data.train_dataloader())
        next(unfinished)
        data.teardown("fit")
        assert live_children() <= children
        assert set(threading.enumerate()) <= threads
