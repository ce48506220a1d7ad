"""A user's Dataset in a plain DataLoader."""

from lightning_fastload.dataset.backends.cpu import CpuBackend
from lightning_fastload.runtime.executors.torch_workers import in_torch_workers


class PytorchBackend(CpuBackend):
    executor = staticmethod(in_torch_workers)
