"""Many small arrays, sent to a device in one copy."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 16


class Upload:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._pieces: list[np.ndarray] = []
        self._size = 0
        self._sent: Tensor

    def add(self, array: np.ndarray) -> Callable[[], Tensor]:
        """What gives the array on the device, once it has been sent."""
        start, dtype = self._size, getattr(torch, array.dtype.name)
        padding = np.zeros(-array.nbytes % _ALIGNMENT, np.uint8)
        self._pieces += [np.ascontiguousarray(array).reshape(-1).view(np.uint8), padding]
        self._size += array.nbytes + len(padding)
        return lambda: self._sent[start : start + array.nbytes].view(dtype).view(array.shape)

    def send(self) -> None:
        """On the current stream, without waiting for it."""
        if self._pieces:
            joined = torch.from_numpy(np.concatenate(self._pieces))
            # torch keeps pinned memory from reuse until the copy from it is done.
            self._sent = (joined.pin_memory() if self.device.type == "cuda" else joined).to(
                self.device, non_blocking=True
            )
