import pickle

import numpy as np
import pytest
import torch

from lightning_fastload.runtime.pickling import dumps

TENSORS = {
    "scalar": torch.tensor(3),
    "bool": torch.tensor([True, False]),
    "empty": torch.empty(0, 3),
    "bfloat16": torch.randn(300, 300).bfloat16(),
    "transposed": torch.randn(200, 300).T,
    "channels-last": torch.randn(4, 3, 64, 64).contiguous(memory_format=torch.channels_last),
    "slice": torch.randn(400, 300)[::2, 5:],
    "expanded": torch.randn(1, 5).expand(4, 5),
    "conjugate": torch.randn(3, dtype=torch.complex64).conj(),
    "sparse": torch.eye(3).to_sparse(),
    "with grad": torch.ones(2, requires_grad=True),
}


def round_trip(value):
    stream, buffers = dumps(value)
    return pickle.loads(stream, buffers=buffers)


@pytest.mark.parametrize("name", TENSORS)
def test_tensors_arrive_unchanged(name):
    copy = round_trip(TENSORS[name])
    torch.testing.assert_close(copy, TENSORS[name], rtol=0, atol=0)
    assert copy.requires_grad == TENSORS[name].requires_grad
    if name in ("transposed", "channels-last"):
        assert copy.stride() == TENSORS[name].stride()


def test_only_large_arrays_leave_the_stream():
    stream, buffers = dumps([np.zeros(10), np.zeros(100_000), torch.zeros(10), torch.zeros(100_000)])
    assert [len(buffer) for buffer in buffers] == [800_000, 400_000]
    assert len(stream) < 2000


def test_a_view_of_a_memory_mapped_file_is_reopened_instead_of_copied(tmp_path):
    np.save(tmp_path / "table.npy", np.arange(1_000_000).reshape(1000, 1000))
    view = np.load(tmp_path / "table.npy", mmap_mode="r")[900:10:-3, 7:]
    stream, buffers = dumps(view)
    assert len(stream) + sum(map(len, buffers)) < 2000
    np.testing.assert_array_equal(pickle.loads(stream), view)
