"""Our collation gives what torch's does, value for value and error for error."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset, default_collate

from lightning_fastload import DatasetDataModule, FastloadError
from lightning_fastload.runtime.collate import collate_into
from lightning_fastload.runtime.job import Job

GRID = np.arange(3 * 200 * 100).reshape(3, 200, 100)
SAMPLES = {
    "small arrays": list(GRID[:, :2].astype(np.float16)),
    "large arrays": list(GRID.transpose(0, 2, 1)),
    "large tensors": list(torch.from_numpy(GRID).bfloat16()),
    "tensors of two types": [torch.ones(20_000), torch.ones(20_000).double()],
    "arrays of two types": [np.ones(2, np.int8), np.ones(2, np.float32)],
    "arrays without axes": [np.array(1.5), np.array(2.5)],
    "empty arrays": [np.ones((0, 4)), np.ones((0, 4))],
    "an array and a list": [np.ones(2, np.float32), [1.0, 2.0]],
    "scalars": [(np.float32(n), np.float64(n), np.uint8(n), np.bool_(n), np.int32(n)) for n in range(3)],
    "scalars of two types": [np.int8(1), np.float32(2)],
    "ragged": [np.ones(20_000), np.ones(20_001)],
    "texts": [np.array(["a"]), np.array(["b"])],
    "big-endian": [np.ones(2, ">i4")] * 2,
}


@pytest.mark.parametrize("name", SAMPLES)
def test_collation_is_torchs(name):
    try:
        expected = default_collate(SAMPLES[name])
    except Exception as error:
        with pytest.raises(type(error)):
            collate_into(Job(), SAMPLES[name])
    else:
        torch.testing.assert_close(collate_into(Job(), SAMPLES[name]), expected, rtol=0, atol=0)


def test_large_arrays_are_stacked_in_the_jobs_buffer():
    collate_into(job := Job(), list(GRID))
    assert job.used == GRID.nbytes


@pytest.mark.parametrize("indices", [[4, 0, 2], [-1, 0], np.array([3, 3, 1]), torch.tensor([1, 4]), range(1, 4)])
def test_parts_of_a_tensor_dataset_are_those_of_a_dataloader(indices):
    whole = TensorDataset(torch.randn(6, 100, 100).transpose(1, 2), torch.arange(6), torch.rand(6) > 0.5)
    dataset = Subset(Subset(whole, [5, 4, 3, 2, 1]), indices)
    data = DatasetDataModule(dataset, batch_size=2, shuffle=False, num_workers=0)
    torch.testing.assert_close(list(data.train_dataloader()), list(DataLoader(dataset, 2)), rtol=0, atol=0)


def test_a_row_that_a_tensor_dataset_lacks_is_named():
    data = DatasetDataModule(Subset(TensorDataset(torch.arange(3)), [0, 3]), num_workers=0)
    with pytest.raises(FastloadError, match="IndexError while loading sample 1"):
        list(data.train_dataloader())
