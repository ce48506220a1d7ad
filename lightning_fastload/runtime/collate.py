"""torch's default collation, stacking straight into a job's buffer."""

import math
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as torchs

from lightning_fastload.runtime.job import Job
from lightning_fastload.runtime.workers.packing.pickling import SMALLEST_SHARED_BYTES

_PLAIN_DTYPES = frozenset(map(np.dtype, ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"]))
_FORM = attrgetter("__class__", "dtype", "shape")


def collate_into(job: Job, samples: Sequence[Any]) -> Any:
    functions = dict(torchs.default_collate_fn_map)
    for kind, function in functions.items():  # What the user has registered there stays.
        if function in _OURS:
            functions[kind] = partial(_OURS[function], job)
    return torchs.collate(samples, collate_fn_map=functions)


def rows_into(job: Job, table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """What collating each of these rows would give."""
    return torch.index_select(table, 0, rows, out=_buffer(job, (len(rows), *table.shape[1:]), table.dtype))


def is_dense(tensor: Any) -> bool:
    plain = type(tensor) is torch.Tensor and tensor.is_cpu and tensor.layout == torch.strided
    return plain and not (tensor.requires_grad or tensor.is_nested or tensor.is_quantized)


def _buffer(job: Job, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor | None:
    if (nbytes := math.prod(shape) * dtype.itemsize) < SMALLEST_SHARED_BYTES:
        return None
    return torch.from_numpy(job.empty((nbytes,), np.uint8)).view(dtype).view(shape)


def _stack_tensors(job: Job, tensors: Sequence[torch.Tensor], *, collate_fn_map: Any) -> Any:
    first = tensors[0]
    large = is_dense(first) and first.nbytes * len(tensors) >= SMALLEST_SHARED_BYTES
    if large and set(map(attrgetter("__class__", "dtype", "requires_grad"), tensors)) == {
        (torch.Tensor, first.dtype, False)
    }:
        return torch.stack(list(tensors), out=_buffer(job, (len(tensors), *first.shape), first.dtype))
    return torchs.collate_tensor_fn(tensors, collate_fn_map=collate_fn_map)


def _stack_arrays(job: Job, arrays: Sequence[np.ndarray], *, collate_fn_map: Any) -> Any:
    """torch makes a tensor of each array first, which takes longer than loading a small sample does."""
    first = arrays[0]
    if type(first) not in (np.ndarray, np.memmap) or not _are_alike(arrays) or first.size == 0:
        return torchs.collate_numpy_array_fn(arrays, collate_fn_map=collate_fn_map)
    if first.nbytes * len(arrays) < SMALLEST_SHARED_BYTES or first.ndim == 0:
        return torch.from_numpy(np.array(arrays, first.dtype)).clone()  # A copy, for storage that can be resized.
    batch = job.empty((len(arrays), *first.shape), first.dtype)
    np.concatenate(arrays, out=batch.reshape(-1, *first.shape[1:]))
    return torch.from_numpy(batch)


def _stack_scalars(job: Job, scalars: Sequence[Any], *, collate_fn_map: Any) -> Any:
    if len(set(map(type, scalars))) > 1 or scalars[0].dtype not in _PLAIN_DTYPES:
        return torchs.collate_numpy_scalar_fn(scalars, collate_fn_map=collate_fn_map)
    return torch.from_numpy(np.array(scalars, scalars[0].dtype)).clone()


def _are_alike(arrays: Sequence[np.ndarray]) -> bool:
    try:
        return arrays[0].dtype in _PLAIN_DTYPES and len(set(map(_FORM, arrays))) == 1
    except AttributeError:  # Not all of them are arrays.
        return False


_OURS: dict[Any, Any] = {
    torchs.collate_tensor_fn: _stack_tensors,
    torchs.collate_numpy_array_fn: _stack_arrays,
    torchs.collate_numpy_scalar_fn: _stack_scalars,
}
