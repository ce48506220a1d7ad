"""Further evaluation sets, `val_split`, targets and lengths."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, WeightedRandomSampler

from lightning_fastload import DatasetDataModule, FastloadError
from tests.support.datasets import Noisy
from tests.support.trainers import Recorder, quiet_trainer


def module(source, **options):
    return DatasetDataModule(source, **{"num_workers": 0, "seed": 0} | options)


def flat(loader):
    return [index for batch in loader for index in batch[0].tolist()]


def numbers(*bounds, classes=2):
    return TensorDataset(torch.arange(*bounds), torch.arange(*bounds) % classes)


class Means(Recorder):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("mean", batch[0].float().mean())

    test_step = validation_step


def test_further_sets_are_evaluated_and_logged_apart_in_the_order_of_splits():
    source = {"val_far": numbers(100, 105), "test_b": numbers(2), "validation_near": numbers(10, 13), "val": numbers(7)}
    data, trainer = module(source | {"train": numbers(4)}, batch_size=2), quiet_trainer(max_epochs=1)
    assert data.splits == ["train", "val", "val_far", "val_near", "test_b"]
    trainer.fit(Means(len), datamodule=data)
    assert [trainer.callback_metrics[f"mean/dataloader_idx_{n}"] for n in range(3)] == [3, 102, 11]
    assert trainer.test(Means(len), datamodule=data, verbose=False) == [{"mean": 0.5}]


@pytest.mark.parametrize(
    ("several", "names"),
    [
        ([numbers(2), numbers(3)], ["val_0", "val_1"]),
        ((DataLoader(numbers(2)), range(3)), ["val_0", "val_1"]),
        ([Noisy(2), Noisy(3)], ["val_0", "val_1"]),
        ({"clean": numbers(2), "noisy": numbers(3)}, ["val_clean", "val_noisy"]),
    ],
)
def test_several_datasets_are_never_samples(several, names):
    data = module({"val": several}, batch_size=1)
    assert (data.splits, [len(loader) for loader in data.val_dataloader()]) == (names, [2, 3])
    with pytest.raises(FastloadError, match=r"not of samples.*ConcatDataset"):
        module({"train": several})
    with pytest.raises(FastloadError, match="several Datasets, not samples"):
        module(DataLoader(several))


def test_samples_that_have_a_length_stay_samples():
    from torch_geometric.data import Data

    for sample in ("text", [1], {"a": 1}, np.ones(2), torch.ones(2), Data(x=torch.ones(2)), bytearray(2)):
        assert list(module([sample] * 3, collate_fn=len).train_dataloader()) == [3]


def test_val_split_holds_out_a_share_of_each_class_whatever_the_seed():
    dataset = TensorDataset(torch.arange(100), (torch.arange(100) < 10).long())
    data = module(DataLoader(dataset, 7, shuffle=True, drop_last=True), val_split=0.2, drop_last=False)
    train, val = flat(data.train_dataloader()), flat(data.val_dataloader())
    assert sorted(train + val) == list(range(100))
    assert np.bincount(data.targets("val")).tolist() == [18, 2]
    assert data.targets("val").tolist() == [index < 10 for index in val]
    assert flat(module(dataset, val_split=0.2, seed=9).val_dataloader()) == val


def test_the_samples_that_val_split_holds_out_stay_the_same():
    assert flat(module(numbers(12, classes=3), val_split=0.25).val_dataloader()) == [0, 7, 8]


def test_weights_and_lengths_are_given_for_the_whole_dataset():
    lengths, odd = np.arange(1, 41), np.arange(40) % 2
    data = module(numbers(40), val_split=0.25, lengths=lengths, max_tokens=60, sample_weights=odd)
    train, val = data.train_dataloader(), data.val_dataloader()
    assert all(len(ids) * lengths[ids.numpy()].max() <= 60 for loader in (train, val) for ids, _ in loader)
    assert len(flat(val)) == 10
    assert set(flat(train)) <= set(range(1, 40, 2)) - set(flat(val))


def test_a_token_budget_regroups_a_samplers_draws_also_when_they_become_more():
    lengths, sampler = np.arange(1, 41), WeightedRandomSampler(np.arange(40) % 2, 30)
    loader = module(numbers(40), lengths=lengths, max_tokens=80, sampler=sampler).train_dataloader()
    assert len({len(list(loader)) for _ in range(5)}) == 1
    sampler.num_samples = 90
    assert np.bincount(np.array(flat(loader)) % 2).tolist() == [0, 90]


def test_batch_size_limits_a_token_budget_only_where_it_is_given():
    def sizes(**options):
        data = module(dict.fromkeys(("train", "val"), numbers(100)), lengths=[1] * 100, **options)
        return [max(len(ids) for ids, _ in loader) for loader in (data.train_dataloader(), data.val_dataloader())]

    assert sizes(max_tokens=50) == [50, 32]
    assert sizes(max_tokens=50, batch_size=32, eval_batch_size=7) == [32, 7]
    assert sizes() == [32, 32]


def test_targets_come_from_what_the_dataset_keeps(photos):
    import datasets
    from torchvision.datasets import ImageFolder

    folder, table = ImageFolder(photos / "val", loader=None), datasets.Dataset.from_dict({"label": [2, 0, 1]})
    assert module(folder).targets().tolist() == folder.targets
    joined = ConcatDataset([Subset(numbers(9, classes=5), [8, 4]), table.select([2, 0]), [("a", 7)]])
    assert module({"test": joined}).targets("test").tolist() == [3, 4, 1, 2, 7]
    with pytest.raises(FastloadError, match=r"does not show its targets.*targets, labels"):
        module(Noisy(3)).targets()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (range(3), {"lengths": [1, 2]}, r"shape \(2,\), but the train split has 3 samples"),
        (range(3), {"lengths": [1, -2, 3]}, r"lengths\[1\] is -2"),
        (range(3), {"lengths": ["a"] * 3}, "lengths must be numbers"),
        (range(3), {"lengths": [1, 9, 12], "max_tokens": 8}, "Sample 1 .* length 9, .* max_tokens=8. 2 sample"),
        (range(3), {"max_tokens": 8}, "needs lengths="),
        (range(3), {"lengths": [1] * 3, "max_tokens": 0}, "max_tokens must be"),
        (range(3), {"lengths": {"test": [1]}}, "given for the test split, but the source has: train"),
        (range(3), {"lengths": [1] * 3, "batch_sampler": [[0]]}, "both make the batches"),
        (range(1), {"val_split": 0.5}, "at least two samples"),
        (range(3), {"val_split": 1}, "val_split must be"),
        ({"train": range(3), "val": range(3)}, {"val_split": 0.5}, "and no val split"),
        ({"train_more": range(3)}, {}, "Unknown split 'train_more'.*val_NAME"),
        ({"train": range(3), "val": [numbers(2)], "val_0": range(3)}, {}, "val_0 split is given twice"),
    ],
)
def test_bad_input_is_refused_at_setup(source, options, message):
    with pytest.raises(FastloadError, match=message):
        module(source, **options).setup("fit")
