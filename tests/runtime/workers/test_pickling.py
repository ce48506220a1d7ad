import gc
import pickle

import numpy as np
import pytest
import torch

from lightning_fastload import FastloadError
from lightning_fastload.runtime.workers.packing.pickling import dumps, dumps_batch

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
GRID = np.arange(24).reshape(2, 3, 4)
ARRAYS = {
    "scalar": np.array(3.5),
    "empty": GRID[:0],
    "transposed": GRID.transpose(1, 2, 0),
    "reversed": GRID[::-1],
    "one reversed row": GRID[:1][::-1],
    "slice": GRID[:, ::2],
    "broadcast": np.broadcast_to(GRID[:1], (5, 3, 4)),
    "big-endian": GRID.astype(">u2"),
    "half": GRID.astype(np.float16),
    "text": np.array(["a", "bc"]),
    "objects": np.array([None, "a"]),
    "dates": GRID.astype("datetime64[D]"),
    "records": np.zeros(2, [("a", "i4"), ("b", "f8")]),
}


@pytest.fixture(params=[dumps, dumps_batch])
def round_trip(request):
    def round_trip(value):
        stream, buffers = request.param(value)
        return pickle.loads(stream, buffers=buffers)

    return round_trip


@pytest.mark.parametrize("name", TENSORS)
def test_tensors_arrive_unchanged(name, round_trip):
    copy = round_trip(TENSORS[name])
    torch.testing.assert_close(copy, TENSORS[name], rtol=0, atol=0)
    assert copy.requires_grad == TENSORS[name].requires_grad
    if name in ("transposed", "channels-last"):
        assert copy.stride() == TENSORS[name].stride()


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_arrive_unchanged(name, round_trip):
    copy = round_trip(ARRAYS[name])
    np.testing.assert_array_equal(copy, ARRAYS[name], strict=True)
    assert copy.flags.writeable or not ARRAYS[name].flags.writeable


def test_a_transposed_batch_is_not_copied(round_trip):
    batch = np.zeros((8, 3, 64, 64), np.float32).transpose(0, 2, 3, 1)
    assert np.shares_memory(copy := round_trip(batch), batch)
    assert copy.strides == batch.strides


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


SERIES = np.arange(50_000, dtype=np.float32)
VIEWS = {
    "windows": lambda: np.lib.stride_tricks.sliding_window_view(SERIES, 256)[::-1],
    "broadcast": lambda: np.broadcast_to(np.arange(3.0), (100_000, 3)),
    "slices": lambda: [SERIES[start : start + 2000] for start in range(0, 48_000, 100)],
    "unfolded": lambda: torch.from_numpy(SERIES)[7:].unfold(0, 256, 1),
    "expanded": lambda: torch.arange(3).expand(100_000, 3),
    "tensor slices": lambda: list(torch.from_numpy(SERIES).bfloat16().unfold(0, 2000, 100)),
    "a little of much": lambda: (np.ones(1_000_000)[::100], torch.ones(1_000_000)[:10_000]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_take_no_more_room_than_what_they_look_at(name):
    stream, buffers = dumps(views := VIEWS[name]())
    assert len(stream) + sum(map(len, buffers)) < 2 * SERIES.nbytes
    copy = pickle.loads(stream, buffers=buffers)
    (np.testing.assert_array_equal if type(views) is np.ndarray else torch.testing.assert_close)(copy, views)


def test_a_batch_has_the_values_of_a_mapped_file_and_not_the_file(tmp_path):
    table = np.memmap(tmp_path / "table", np.int32, "w+", shape=(4, 3))
    stream, _ = dumps_batch([table[1], torch.from_numpy(table)[2]])
    table[:] = 1
    assert [row.tolist() for row in pickle.loads(stream)] == [[0] * 3] * 2


def test_a_writable_memory_map_stays_one(tmp_path):
    table = np.memmap(tmp_path / "table", np.int32, "w+", 12, (4, 3))
    copy = pickle.loads(dumps(table)[0])
    copy[2] = 5
    copy.flush()
    assert (table.sum(), copy.filename, copy.offset) == (15, str(table.filename), 12)


def test_a_file_that_is_no_longer_held_is_not_mistaken_for_its_successor(tmp_path):
    for name in ("old", "new"):
        np.save(tmp_path / f"{name}.npy", np.ones(10))
    stream, _ = dumps(np.load(tmp_path / "old.npy", mmap_mode="r"))
    gc.collect()
    (tmp_path / "new.npy").replace(tmp_path / "old.npy")
    with pytest.raises(FastloadError, match=r"old\.npy was replaced"):
        pickle.loads(stream)
