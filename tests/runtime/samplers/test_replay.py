import itertools
import pickle
import random
import threading

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from lightning_fastload import DatasetDataModule, FastloadError, FastloadWarning, ImageDataModule, ImageRecipe
from tests.support import samplers
from tests.support.sampled_ranks import check_all, run_all
from tests.support.trainers import Recorder, quiet_trainer

pytestmark = pytest.mark.filterwarnings("error::lightning_fastload.FastloadWarning")

SIZE = 12
SELF_SEEDED = {
    "set_epoch": lambda: samplers.ByEpoch(SIZE),
    "counter": lambda: samplers.CountsItsPasses(SIZE),
    "stateful set_epoch": lambda: samplers.ShufflesInSetEpoch(SIZE),
    "helpers": lambda: samplers.ThroughHelpers(SIZE),
    "generator": lambda: RandomSampler(range(SIZE), generator=torch.Generator().manual_seed(4)),
    "distributed": lambda: DistributedSampler(range(SIZE), 1, 0),
}
SEEDED_BY_US = {
    "globals": lambda: samplers.FromGlobals(SIZE),
    "weighted": lambda: WeightedRandomSampler(torch.arange(SIZE), 9),
    "subset": lambda: SubsetRandomSampler(torch.arange(2, 11)),
}


def module(**options):
    return DatasetDataModule(range(SIZE), **{"batch_size": 4, "num_workers": 0, "seed": 1} | options)


def epochs_of(data, *epochs):
    loader = data.train_dataloader()
    return [loader.set_epoch(epoch) or torch.cat(list(loader)).tolist() for epoch in epochs]


def fit(data, checkpoint=None, **options):
    model = Recorder(torch.Tensor.tolist)
    quiet_trainer(**{"max_epochs": 3} | options).fit(model, datamodule=data, ckpt_path=checkpoint)
    return model.seen["train"]


def saving_every_step(folder):
    return ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)


@pytest.mark.usefixtures("shared_workers")
def test_the_promises_hold_on_one_rank(tmp_path):
    check_all([run_all(tmp_path, quiet_trainer, 0, 1)])


@pytest.mark.parametrize("make", SELF_SEEDED.values(), ids=SELF_SEEDED)
def test_a_sampler_with_its_own_state_gives_what_it_gives_a_dataloader(make):
    sampler, expected = make(), []
    for epoch in range(4):
        (getattr(sampler, "set_epoch", None) or int)(epoch)
        expected.append(torch.cat(list(DataLoader(range(SIZE), 4, sampler=sampler))).tolist())
    assert epochs_of(module(sampler=make()), 0, 1, 2, 3) == expected
    assert epochs_of(module(batch_sampler=BatchSampler(make(), 5, False)), 3, 1, 1, 2) == [
        expected[n] for n in (3, 1, 1, 2)
    ]


@pytest.mark.parametrize("make", SEEDED_BY_US.values(), ids=SEEDED_BY_US)
def test_global_generators_follow_the_seed_and_the_epoch_and_are_left_alone(make):
    def state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before, sampler = state(), make()
    first, second = epochs_of(module(sampler=sampler), 0, 1)
    assert state() == before
    assert first != second
    assert epochs_of(module(sampler=sampler), 1, 0) == [second, first]
    assert epochs_of(module(sampler=sampler, seed=2), 0) != [first]


@pytest.mark.parametrize("sampler", [[3, 1, 1], np.array([3, 1, 1], np.uint8), torch.tensor([3, 1, 1])], ids=type)
def test_a_sequence_is_a_sampler(sampler):
    assert epochs_of(module(sampler=sampler), 0) == epochs_of(module(batch_sampler=[sampler]), 0) == [[3, 1, 1]]


def test_a_sampler_that_remembers_nothing_is_not_run_through_earlier_epochs():
    class Counted(samplers.ByEpoch):
        def __iter__(self):
            passes.append(self.epoch)
            return super().__iter__()

    passes = []
    epochs_of(module(sampler=Counted(SIZE)), 500)
    assert set(passes) <= {0, 1, 500}


def test_the_dataset_the_model_and_what_cannot_be_copied_are_shared():
    class Holder(samplers.ByEpoch):
        def __iter__(self):
            assert all(ours is theirs for ours, theirs in zip(self.held, held, strict=True))
            return super().__iter__()

    dataset, sampler = list(range(SIZE)), Holder(SIZE)
    sampler.held = held = [dataset, torch.nn.Linear(1, 1), threading.Lock(), (n for n in dataset), lambda: 0, np.random]
    assert sorted(*epochs_of(DatasetDataModule(dataset, sampler=sampler, num_workers=0, seed=0), 2)) == dataset


@pytest.mark.parametrize("hook", ["on_train_epoch_start", "on_train_epoch_end"])
def test_a_sampler_that_is_changed_between_epochs_takes_effect_at_once(hook):
    sampler = WeightedRandomSampler(torch.eye(SIZE)[0], 8)

    def mine(_, trainer, model):
        sampler.weights.copy_(torch.eye(SIZE)[trainer.current_epoch + hook.endswith("end")])

    seen = fit(
        module(sampler=sampler, num_workers=1, backend="pytorch"),
        callbacks=[type("Mines", (Callback,), {hook: mine})()],
    )
    assert seen == [[epoch] * 4 for epoch in (0, 0, 1, 1, 2, 2)]


class Growing(samplers.ByEpoch):
    def __len__(self):
        return 4 + 4 * self.epoch

    def __iter__(self):
        return iter(range(len(self)))


def test_epochs_of_other_lengths_need_a_reload_and_then_resume_from_any_step(tmp_path):
    with pytest.warns(FastloadWarning, match="counted 1 train batches.*reload_dataloaders_every_n_epochs=1"):
        fit(module(sampler=Growing(SIZE)))
    options = {"reload_dataloaders_every_n_epochs": 1}
    whole = fit(
        module(sampler=Growing(SIZE)), callbacks=[saving_every_step(tmp_path)], enable_checkpointing=True, **options
    )
    assert [batch[0] for batch in whole] == [0, 0, 4, 0, 4, 8]
    for step in range(1, 6):
        assert fit(module(sampler=Growing(SIZE)), tmp_path / f"step={step}.ckpt", **options) == whole[step:], step


def test_resuming_with_another_sampler_is_mentioned(tmp_path):
    class OtherFromEpochOne(samplers.ByEpoch):
        def set_epoch(self, epoch):
            self.epoch = 7 * epoch

    fit(module(sampler=samplers.ByEpoch(SIZE)), callbacks=[saving_every_step(tmp_path)], enable_checkpointing=True)
    for sampler, change in (
        (samplers.FromGlobals(SIZE), r"train sampler \(12 indices"),
        (None, "train sampler .*now none"),
        (OtherFromEpochOne(SIZE), "what the sampler draws in epoch 1"),
    ):
        with pytest.warns(FastloadWarning, match=change):
            fit(module(sampler=sampler), tmp_path / "step=4.ckpt", max_epochs=2)


def test_a_cycled_loader_goes_on_through_its_sampler():
    small, large = module(sampler=samplers.CountsItsPasses(4)), module()
    model = Recorder(lambda batch: batch[0].tolist())
    quiet_trainer(max_epochs=1).fit(model, [small.train_dataloader(), large.train_dataloader()])
    sampler = samplers.CountsItsPasses(4)
    assert model.seen["train"] == [list(sampler) for _ in range(3)]


def test_a_distributed_sampler_for_other_ranks_is_not_a_shard():
    with pytest.warns(FastloadWarning, match="made for 5 ranks, but the run has 1"):
        (order,) = epochs_of(module(sampler=DistributedSampler(range(SIZE), 5, 2)), 0)
    assert order == list(DistributedSampler(range(SIZE), 1, 0))


def test_repeats_follow_a_sampler():
    (order,) = epochs_of(module(sampler=samplers.ByEpoch(SIZE), repeats=3), 0)
    assert order == np.repeat(list(samplers.ByEpoch(SIZE))[:4], 3).tolist()


class Says(samplers.OfSize):
    def __init__(self, size, items):
        super().__init__(size)
        self.items = items

    def __iter__(self):
        return iter(self.items())


class WithoutLength(torch.utils.data.Sampler):
    def __iter__(self):
        yield 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0, SIZE]}, "index 12, which is out of range: the split has 12"),
        ({"sampler": [-1]}, "index -1, which is out of range"),
        ({"batch_sampler": [[0], [1 << 70]]}, "batch_sampler yields the index 1180591620717411303424"),
        ({"sampler": WithoutLength()}, "has no length"),
        ({"sampler": iter([0])}, "has no length"),
        ({"batch_sampler": BatchSampler(WithoutLength(), 2, False)}, "has no length"),
        ({"sampler": Says(3, lambda: [0, 1])}, "length is 3, but yields 2"),
        ({"sampler": Says(3, lambda: [0] * 4)}, "length is 3, but yields 4"),
        ({"batch_sampler": Says(3, lambda: itertools.repeat([0]))}, "length is 3, but yields more than"),
        ({"sampler": []}, "yields nothing"),
        ({"sampler": RandomSampler}, "must be a torch Sampler"),
        ({"sampler": [0.0]}, "0.0, which is no integer index"),
        ({"sampler": np.ones(SIZE, bool)}, "no integer index"),
        ({"sampler": [[0, 1]]}, "goes into batch_sampler="),
        ({"batch_sampler": [0, 1]}, "Did you mean sampler="),
        ({"batch_sampler": [[0], []]}, "empty batch, at position 1"),
        ({"batch_sampler": [[(0, 224)]]}, "no integer index.*attach LoaderLatency"),
        ({"sampler": [0], "sample_weights": [1] * SIZE}, "sampler and sample_weights both"),
        ({"sampler": [0], "batch_sampler": [[0]]}, "sampler and batch_sampler both"),
        ({"batch_sampler": [[0]], "repeats": 2}, "would break up the batches"),
        ({"sampler": range(SIZE), "repeats": 2}, "never get past the first samples"),
        ({"sampler": samplers.OwnShare(SIZE, 0, 2)}, "made for 2 ranks, but the run has 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_sampler_is_refused_at_setup(options, message):
    with pytest.raises(FastloadError, match=message):
        module(**options).setup("fit")


def test_a_datamodule_in_use_can_be_sent_to_spawned_ranks():
    data = module(sampler=samplers.CountsItsPasses(SIZE))
    expected = epochs_of(data, 0, 1)
    assert epochs_of(pickle.loads(pickle.dumps(data)), 0, 1) == expected


def test_a_fault_of_a_later_epoch_names_it():
    with pytest.raises(FastloadError, match="in epoch 3, yields the index 15"):
        epochs_of(module(sampler=Growing(SIZE)), 3)


def test_a_sampler_is_built_from_the_targets_and_bad_files_are_replaced_by_its_own_samples(photos, tmp_path):
    for path in sorted((photos / "train").glob("*/*")):
        (copy := tmp_path / path.relative_to(photos / "train")).parent.mkdir(exist_ok=True)
        copy.write_bytes(path.read_bytes())
    data = ImageDataModule(tmp_path, recipe=ImageRecipe(8), on_error="skip", batch_size=2, num_workers=0, seed=0)
    targets = data.targets("train")
    owls = np.flatnonzero(targets == 2)
    with open(data.sample_names("train", owls[:1])[0], "wb"):
        data.sampler = SubsetRandomSampler(owls)
    loader = data.train_dataloader()
    batches = [batch for _ in range(8) for batch in loader]
    assert all(batch.targets.tolist() == targets[batch.ids.tolist()].tolist() for batch in batches)
    assert {index for batch in batches for index in batch.ids.tolist()} == set(owls[1:])
    data.sampler, data.batch_sampler = None, [[0, 1, *owls[:2]]]
    assert [batch.ids.tolist() for _ in range(4) for batch in data.train_dataloader()] == [[0, 1, owls[1], owls[1]]] * 4
    with pytest.raises(FastloadError, match="no val split"):
        data.targets("val")
