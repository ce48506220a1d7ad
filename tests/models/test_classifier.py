import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lightning_fastload import FastloadError, FastloadWarning
from lightning_fastload.models.classifier import ImageClassifier
from tests.support.trainers import quiet_trainer


def test_a_run_that_only_the_clock_ends_has_the_full_learning_rate():
    trainer = quiet_trainer(max_epochs=-1, max_time={"seconds": 0})
    samples = TensorDataset(torch.rand(2, 3, 16, 16), torch.arange(2))
    trainer.fit(ImageClassifier(2, "test_resnet", lr=0.01), DataLoader(samples, 2))
    assert trainer.optimizers[0].param_groups[0]["lr"] == 0.01


@pytest.mark.parametrize(("stage", "kind"), [("validate", "class"), ("test", "multilabel")])
def test_a_split_without_labels_is_not_evaluated(stage, kind):
    loader = DataLoader(TensorDataset(torch.rand(2, 3, 16, 16), torch.full((2,), -1)), 2)
    with pytest.raises(FastloadError, match="no labels to evaluate against"):
        getattr(quiet_trainer(), stage)(ImageClassifier(2, "test_resnet", target_kind=kind), loader)


def test_smoothing_a_regression_gets_a_warning():
    with pytest.warns(FastloadWarning, match="label_smoothing has no effect"):
        ImageClassifier(1, "test_resnet", label_smoothing=0.1, target_kind="regression")
