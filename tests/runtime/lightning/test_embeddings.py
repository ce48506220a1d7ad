"""On one rank. tests/graph/test_sharing.py writes embeddings from two."""

import lightning as L
import numpy as np
import pytest
import torch

from lightning_fastload import DatasetDataModule, EmbeddingWriter, FastloadError, FastloadWarning
from tests.support.trainers import quiet_trainer

ROWS = torch.arange(42.0).view(7, 3, 2)


class Returns(L.LightningModule):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def predict_step(self, batch, batch_idx):
        return self.function(batch)


def write(path, function=torch.clone, **options):
    data = DatasetDataModule({"predict": list(ROWS)}, batch_size=3, num_workers=0)
    quiet_trainer(callbacks=[EmbeddingWriter(path)], **options).predict(
        Returns(function), data, return_predictions=False
    )
    return np.load(path)


@pytest.mark.parametrize(("dtype", "stored"), [(torch.float16, "float16"), (torch.bfloat16, "float32")])
def test_rows_are_written_in_index_order(tmp_path, dtype, stored):
    rows = write(path := tmp_path / "new" / "rows.npy", lambda batch: batch.to(dtype))
    assert (rows.dtype, rows.tolist(), list(path.parent.iterdir())) == (stored, ROWS.tolist(), [path])


def test_samples_that_were_not_predicted_are_nan(tmp_path):
    with pytest.warns(FastloadWarning, match="4 of 7 samples were not predicted"):
        rows = write(tmp_path / "rows.npy", limit_predict_batches=1)
    assert (rows[:3].tolist(), np.isnan(rows[3:]).all()) == (ROWS[:3].tolist(), True)


def test_the_views_of_a_sample_are_averaged(tmp_path):
    writer = EmbeddingWriter(tmp_path / "rows.npy")
    writer._counts = np.zeros(2, np.int32)
    writer._add(np.array([1, 0, 1]), np.array([[1.0], [5], [2]]))
    writer._add(np.array([1]), np.array([[6.0]]))
    assert writer._rows.tolist() == [[5], [3]]


def test_a_failure_names_its_cause_and_keeps_the_earlier_file(tmp_path):
    write(path := tmp_path / "rows.npy")
    for target, function, message in (
        (tmp_path, torch.clone, "it is a folder"),
        (path / "below.npy", torch.clone, "cannot write"),
        (path, lambda batch: batch[:2], r"tensor with 3 rows, not shape \(2, 3, 2\)"),
        (path, lambda batch: batch[:, : len(batch)], r"rows of shape \(3, 2\), and then \(1, 2\)"),
    ):
        with pytest.raises(FastloadError, match=message):
            write(target, function)
    assert (np.load(path).tolist(), list(tmp_path.iterdir())) == (ROWS.tolist(), [path])


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert EmbeddingWriter("~/rows.npy").path == tmp_path / "rows.npy"
