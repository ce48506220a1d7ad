"""Samplers, token budgets and further evaluation sets on any number of ranks: what each rank does, and the checks."""

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from timm.data.distributed_sampler import OrderedDistributedSampler, RepeatAugSampler
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, SubsetRandomSampler, WeightedRandomSampler
from torchmetrics import MeanMetric

from lightning_fastload import DatasetDataModule, FastloadError
from lightning_fastload.testing import digest
from tests.support.datasets import Noisy
from tests.support.samplers import ClassesTimesSamples, OwnShare
from tests.support.trainers import Recorder

SIZE, MAX_TOKENS = 23, 24
LENGTHS = 1 + np.arange(SIZE) * 7 % 12
EVALUATED = [range(SIZE), range(3, 20, 2)]


def ids_and_noise(batch):
    return [batch["id"].tolist(), digest([batch["noise"]])]


class Averages(Recorder):
    """Keeps every batch, and averages the ids of each validation set."""

    def __init__(self, checkpoint=None):
        super().__init__(ids_and_noise)
        self.means = torch.nn.ModuleList(MeanMetric() for _ in EVALUATED)
        self.kept, self.lengths, self.checkpoint = [], [], checkpoint

    def on_train_epoch_start(self):
        self.lengths.append(len(self.trainer.train_dataloader))

    def on_train_batch_end(self, outputs, batch, batch_idx):
        self.kept.append(batch)
        if self.checkpoint and (self.current_epoch, batch_idx) == (1, 0):
            self.trainer.save_checkpoint(self.checkpoint)

    def validation_step(self, batch, batch_idx, dataloader_idx):
        self.means[dataloader_idx].update(batch["id"].float())
        self.log("metric", self.means[dataloader_idx])
        self.log("logged", batch["id"].float().mean(), sync_dist=True)


def data_for(name, rank, ranks, **options):
    train, val = Noisy(SIZE, 20_000), Noisy(SIZE)
    shards = {"num_replicas": ranks, "rank": rank}
    source = {"train": train, "val": val, "val_odd": DataLoader(val, 2, sampler=SubsetRandomSampler(EVALUATED[1]))}
    if name == "sampler":
        generator = torch.Generator().manual_seed(1)
        options |= {"sampler": WeightedRandomSampler(np.arange(SIZE) % 2, 17, generator=generator), "batch_size": 2}
    elif name == "batch sampler":
        options["batch_sampler"] = ClassesTimesSamples(np.arange(SIZE) % 4, 2, 2, batches=7)
    elif name == "tokens":
        options |= {"lengths": {"train": LENGTHS, "val": LENGTHS}, "max_tokens": MAX_TOKENS}
    elif name == "distributed":
        source["train"] = DataLoader(train, 2, sampler=DistributedSampler(train, **shards))
        source["val"] = DataLoader(val, batch_sampler=BatchSampler(DistributedSampler(val, **shards), 4, False))
    elif name == "own share":
        source["train"] = DataLoader(train, 2, sampler=RepeatAugSampler(train, selected_round=0, **shards))
        source["val"] = DataLoader(val, 4, sampler=OrderedDistributedSampler(val, **shards))
    else:
        options["batch_sampler"] = BatchSampler(OwnShare(SIZE, rank, ranks), 3, False)
    return DatasetDataModule(source, **{"seed": 3, "num_workers": 0} | options)


NAMES = ("sampler", "batch sampler", "tokens", "distributed", "own share", "own batches")


def run_all(folder, make_trainer, rank, ranks):
    results = {}
    for name in NAMES:
        whole, resumed = Averages(folder / f"{name}.ckpt"), Averages()
        trainer = make_trainer(max_epochs=2, check_val_every_n_epoch=2)
        trainer.fit(whole, datamodule=data_for(name, rank, ranks, num_workers=int(name == "tokens")))
        make_trainer(max_epochs=2, limit_val_batches=0).fit(
            resumed, datamodule=data_for(name, rank, ranks), ckpt_path=whole.checkpoint
        )
        results[name] = {
            "train": whole.seen["train"],
            "kept": [ids_and_noise(batch) for batch in whole.kept],
            "lengths": whole.lengths,
            "resumed": resumed.seen["train"],
            "means": {key: float(value) for key, value in trainer.callback_metrics.items()},
        }
    if ranks > 1:
        results["refusals"] = [_refusal(make_trainer, rank, epoch) for epoch in (0, 1)]
    return results


def _refusal(make_trainer, rank, from_epoch):
    sampler = list(range(6))

    def part_ways():
        sampler[0] = rank

    class Mines(Callback):
        def on_train_epoch_end(self, *_):
            part_ways()

    if from_epoch == 0:
        part_ways()
    try:
        data = DatasetDataModule(Noisy(6), sampler=sampler, num_workers=0, seed=0)
        make_trainer(max_epochs=2, callbacks=[Mines()]).fit(Recorder(len), datamodule=data)
    except FastloadError as error:
        return str(error)


def check_all(ranks):
    """`ranks` holds what `run_all` gave on each."""
    count, first_epochs = len(ranks), {}
    for name in NAMES:
        results = [rank[name] for rank in ranks]
        steps = results[0]["lengths"][0]
        for each in results:
            assert each["lengths"] == [steps, steps], name
            assert len(each["train"]) == 2 * steps, name
            assert each["kept"] == each["train"], name
            assert each["resumed"] == each["train"][steps + 1 :], name
            means = {
                f"{key}/dataloader_idx_{number}": np.mean(ids)
                for key in ("metric", "logged")
                for number, ids in enumerate(EVALUATED)
            }
            assert each["means"] == pytest.approx(means), name
        first_epochs[name] = [[ids for ids, _ in each["train"][:steps]] for each in results]

    def dealt(name):
        return [ids for step in zip(*first_epochs[name], strict=True) for ids in step]

    def flat(batches):
        return [index for ids in batches for index in ids]

    assert sorted(flat(dealt("sampler"))) == sorted(data_for("sampler", 0, 1).sampler)
    alone = [batch["id"].tolist() for batch in data_for("batch sampler", 0, 1).train_dataloader()]
    assert dealt("batch sampler") == (alone * 2)[: -(-7 // count) * count]
    assert sorted(flat(dealt("tokens"))) == sorted(flat(dealt("distributed"))) == list(range(SIZE))
    assert max(len(ids) * LENGTHS[ids].max() for ids in dealt("tokens")) <= MAX_TOKENS
    for rank in range(count):
        share = flat(first_epochs["distributed"][rank])
        assert share == list(data_for("distributed", rank, count).sampler)[: len(share)]
        assert flat(first_epochs["own share"][rank]) == list(data_for("own share", rank, count).sampler)
        assert first_epochs["own batches"][rank] == list(data_for("own batches", rank, count).batch_sampler)
    for rank in ranks if count > 1 else ():
        at_setup, later = rank["refusals"]
        assert "train sampler is 6 indices" in at_setup
        assert "epoch 1 of the train sampler" in later
        assert "A sampler must draw alike" in later
