"""Between tensors and NumPy arrays, without copies. NumPy holds the graph, because it can map files."""

import warnings
from typing import Any

import numpy as np
import torch

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""Stands in for the one type of features that NumPy lacks."""


def as_array(value: Any) -> np.ndarray:
    """A dense array on the host. A mapped file stays an `np.memmap`, which is sent to workers by its path."""
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu().to_dense()
        return tensor.view(torch.int16).numpy().view(BFLOAT16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
    if hasattr(value, "toarray"):
        value = value.toarray()
    return value if isinstance(value, np.memmap) else np.asarray(value)


def as_table(array: np.ndarray) -> np.ndarray:
    """`array` with its rows contiguous and in this machine's byte order."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def as_tensor(array: np.ndarray | torch.Tensor) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    if array.dtype == BFLOAT16:
        return as_tensor(array.view(np.int16)).view(torch.bfloat16)
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # We only read it.
        return torch.from_numpy(array)
