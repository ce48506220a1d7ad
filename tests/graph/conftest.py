import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Tensors this small gain nothing from more, and lose much on a busy machine.
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
