"""The promises that every backend of every DataModule keeps."""

import gc
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import psutil
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from lightning_fastload.core.registry import load_backend
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule
from lightning_fastload.runtime.lightning.sampling import SamplingDataModule
from lightning_fastload.runtime.loader import Loader
from lightning_fastload.testing.trainers import Recorder, quiet_trainer

Make = Callable[..., BaseDataModule]
Note = Callable[[Any], Any]


def digest(tensors: Iterable[torch.Tensor]) -> str:
    raw = (tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes() for tensor in tensors)
    return hashlib.sha1(b"".join(raw)).hexdigest()


def live_children() -> set[int]:
    return {child.pid for child in psutil.Process().children(recursive=True) if _is_left_behind(child)}


def _is_left_behind(child: psutil.Process) -> bool:
    try:
        return "resource_tracker" not in " ".join(child.cmdline())
    except psutil.ZombieProcess:  # It has ended, and nobody has waited for it.
        return True
    except psutil.NoSuchProcess:
        return False


def _epoch_of(loader: Loader, epoch: int, note: Note) -> list[Any]:
    loader.set_epoch(epoch)
    return [note(batch) for batch in loader]


class LoaderContract:
    """A subclass whose name starts with `Test` gives the methods `ids` and `tensors`, and two fixtures.

    - `backend`: the name of the backend under test.
    - `build`: a function from the options of every DataModule to a DataModule, whose train and val splits each have 13
      to 60 samples, and not a multiple of 4.
    """

    reference_backend = "cpu"
    """The backend whose samples and order the one under test must match."""

    def ids(self, batch: Any) -> list[Any]:
        """The batch's samples, each as something that can be hashed and sorted."""
        raise NotImplementedError(f"{type(self).__name__} must define ids(batch).")

    def tensors(self, batch: Any) -> Iterable[torch.Tensor]:
        """The batch's content."""
        raise NotImplementedError(f"{type(self).__name__} must define tensors(batch).")

    def content_is_planned(self, backend: str) -> bool:
        """False if the backend draws from a generator of its own, so that only its samples repeat."""
        return True

    @pytest.fixture
    def make(self, build: Make, backend: str) -> Iterator[Make]:
        """`build` with the suite's options. It tears down what it made."""
        made = []

        def make(**options: Any) -> BaseDataModule:
            options = {"backend": backend, "batch_size": 4, "num_workers": 1, "seed": 3} | options
            data = build(**options)
            chosen = load_backend(data.kind, data.backend)
            if chosen.needs_gpu:
                on_cpu = chosen.runs_on_any_device and not torch.cuda.is_available()
                data = build(**{"device": "cpu" if on_cpu else "cuda"} | options)
            made.append(data)
            return data

        yield make
        for data in made:
            data.teardown("fit")

    @pytest.fixture
    def note(self, backend: str) -> Note:
        """What of a batch must repeat."""
        if self.content_is_planned(backend):
            return lambda batch: (self.ids(batch), digest(self.tensors(batch)))
        return self.ids

    def test_same_samples_in_the_same_order_as_the_reference(self, make: Make) -> None:
        ours, reference = make(), make(backend=self.reference_backend, num_workers=0)
        for name in ("train_dataloader", "val_dataloader"):
            for epoch in (0, 1):
                expected = _epoch_of(getattr(reference, name)(), epoch, self.ids)
                assert _epoch_of(getattr(ours, name)(), epoch, self.ids) == expected

    def test_worker_count_changes_nothing(self, make: Make, note: Note) -> None:
        in_process = _epoch_of(make(num_workers=0).train_dataloader(), 2, note)
        assert _epoch_of(make(num_workers=2).train_dataloader(), 2, note) == in_process

    def test_each_epoch_is_a_new_order_of_all_samples(self, make: Make) -> None:
        loader = make().train_dataloader()
        first, second = ([each for batch in loader for each in self.ids(batch)] for _ in range(2))
        assert first != second
        assert sorted(first) == sorted(second)
        assert len(first) == len(set(first)) == len(loader.dataset)

    def test_length_is_true_also_after_an_abandoned_pass(self, make: Make, note: Note) -> None:
        data = make()
        for loader in (data.train_dataloader(), data.val_dataloader()):
            complete = _epoch_of(loader, 0, note)
            assert len(complete) == len(loader)
            abandoned = iter(loader)
            assert [note(batch) for batch in islice(abandoned, 2)] == complete[:2]
            assert _epoch_of(loader, 0, note) == complete
            assert note(next(abandoned)) == complete[2]
            assert all(_epoch_of(loader, 1, self.ids))

    def test_drop_last_gives_equal_batches(self, make: Make) -> None:
        loader = make(drop_last=True).train_dataloader()
        assert [len(ids) for ids in _epoch_of(loader, 0, self.ids)] == [4] * (len(loader.dataset) // 4)

    def test_a_batch_sampler_decides_the_batches(self, make: Make) -> None:
        data = make(num_workers=0, shuffle=False)
        if not isinstance(data, SamplingDataModule):
            pytest.skip(f"{type(data).__name__} takes no sampler")
        in_order = [each for ids in _epoch_of(data.train_dataloader(), 0, self.ids) for each in ids]
        data.batch_sampler = batches = [[12, 3], [7], [0, 5, 5, 9, 1, 11]]
        expected = [[in_order[index] for index in batch] for batch in batches]
        assert _epoch_of(data.train_dataloader(), 0, self.ids) == expected

    def test_a_kept_batch_stays_intact(self, make: Make) -> None:
        data = make()
        loader = data.train_dataloader()
        kept = [(batch, digest(self.tensors(batch))) for _ in range(4) for batch in loader]
        data.teardown("fit")
        assert [digest(self.tensors(batch)) for batch, _ in kept] == [original for _, original in kept]

    def test_logged_averages_count_each_sample_once(self, make: Make) -> None:
        ids = self.ids

        class LogsBatchSize(Recorder):
            def validation_step(self, batch: Any, batch_idx: int) -> None:
                super().validation_step(batch, batch_idx)
                self.log("size", float(len(ids(batch))), on_epoch=True)

        model, data = LogsBatchSize(ids), make()
        (logged,) = quiet_trainer().validate(model, datamodule=data, verbose=False)
        sizes = [len(batch) for batch in model.seen["val"]]
        assert len(set(sizes)) > 1
        assert logged["size"] == pytest.approx(sum(size * size for size in sizes) / sum(sizes))

    def test_resume_in_mid_epoch_is_exact(self, make: Make, note: Note, tmp_path: Path) -> None:
        saver = ModelCheckpoint(tmp_path, filename="{step}", every_n_train_steps=2, save_top_k=-1)
        whole, resumed = Recorder(note), Recorder(note)
        quiet_trainer(max_epochs=2, enable_checkpointing=True, callbacks=[saver]).fit(whole, datamodule=make())
        quiet_trainer(max_epochs=2).fit(resumed, datamodule=make(num_workers=0), ckpt_path=tmp_path / "step=2.ckpt")
        assert resumed.seen["train"] == whole.seen["train"][2:]

    def test_teardown_leaves_nothing_behind(self, make: Make) -> None:
        gc.collect()
        threads, children = set(threading.enumerate()), live_children()
        data = make()
        data.setup("fit")
        unfinished = iter(data.train_dataloader())
        original = digest(self.tensors(kept := next(unfinished)))
        data.teardown("fit")
        assert digest(self.tensors(kept)) == original
        assert live_children() <= children
        assert set(threading.enumerate()) <= threads
