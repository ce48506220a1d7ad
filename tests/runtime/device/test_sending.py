import threading

import numpy as np
import pytest
import torch

from lightning_fastload import DatasetDataModule
from lightning_fastload.runtime import feed
from lightning_fastload.runtime.device.transfer import Transfer
from lightning_fastload.runtime.device.upload import Upload

ROWS = torch.utils.data.TensorDataset(torch.arange(40.0).view(10, 4))


def test_arrays_of_any_type_and_layout_arrive_aligned():
    arrays, upload = (
        [np.arange(3, dtype=np.uint8), np.arange(6.0).reshape(2, 3).T, np.int32([[7]])],
        Upload(torch.device("cpu")),
    )
    sent = list(map(upload.add, arrays))
    upload.send()
    for array, tensor in zip(arrays, sent, strict=True):
        np.testing.assert_array_equal(tensor().numpy(), array, strict=True)
        assert (tensor().data_ptr() - sent[0]().data_ptr()) % 16 == 0


def test_a_thread_sends_batches_in_order_and_ends_with_the_loader(monkeypatch):
    threads = set()

    class Ahead(Transfer):
        lookahead = 1

        def copy(self, payload):
            threads.add(threading.current_thread())
            return payload, None

    monkeypatch.setattr(feed, "transfer_for", lambda settings: Ahead(settings.device, in_thread=True))
    data = DatasetDataModule(ROWS, batch_size=3, shuffle=False, num_workers=0)
    next(iter(loader := data.train_dataloader()))
    assert torch.equal(torch.cat([rows for (rows,) in loader]), ROWS.tensors[0])
    data.teardown()
    assert [thread.is_alive() for thread in threads] == [False]


@pytest.mark.gpu
def test_a_datasets_batches_are_not_pinned_by_the_training_thread(monkeypatch):
    threads, pin = set(), torch.Tensor.pin_memory
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: threads.add(threading.current_thread()) or pin(self))
    data = DatasetDataModule(ROWS, batch_size=3, shuffle=False, num_workers=1, device="cuda")
    assert torch.equal(torch.cat([rows for (rows,) in data.train_dataloader()]).cpu(), ROWS.tensors[0])
    data.teardown()
    assert len(threads - {threading.current_thread()}) == len(threads) == 1
