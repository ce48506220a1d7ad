"""Pickling that leaves large arrays and tensors out of the stream, so that they can travel in shared memory."""

import io
import pickle
import sys
from typing import Any

import cloudpickle
import numpy as np

from lightning_fastload.runtime.user_code.definitions import reduce_to_original
from lightning_fastload.runtime.workers.packing.views import SMALLEST_SHARED_BYTES, Views, is_plain

__all__ = ["SMALLEST_SHARED_BYTES", "BatchPickler", "Pickler", "dumps", "dumps_batch"]

Pickled = tuple[bytes, list[memoryview]]
"""The stream, and the buffers that `pickle.loads` needs beside it."""


def dumps(value: Any) -> Pickled:
    """For what both processes go on using: shared memory stays shared, and a view stays a view."""
    return Pickler().dumps(value)


def dumps_batch(value: Any) -> Pickled:
    """For what is handed over: each array arrives dense, with the values that it has now."""
    return BatchPickler().dumps(value)


class _Buffers(list[memoryview]):
    def stays_in_stream(self, buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= SMALLEST_SHARED_BYTES:
            self.append(raw)
        return raw.nbytes < SMALLEST_SHARED_BYTES


class BatchPickler(cloudpickle.Pickler):
    """cloudpickle also takes lambdas and classes of `__main__`, which a fresh process could not import."""

    def __init__(self) -> None:
        self._stream, self._buffers = io.BytesIO(), _Buffers()
        super().__init__(self._stream, protocol=5, buffer_callback=self._buffers.stays_in_stream)

    def dumps(self, value: Any) -> Pickled:
        self.dump(value)
        return self._stream.getvalue(), self._buffers

    def reducer_override(self, value: Any) -> Any:
        if type(value) in (np.ndarray, np.memmap) and (reduced := _reduce_array(value)):
            return reduced
        torch = sys.modules.get("torch")
        if torch is not None and type(value) is torch.Tensor and is_plain(value, torch):
            return _reduce_tensor(value, torch)
        if isinstance(value, type) and (reduced := reduce_to_original(value)):
            return reduced
        return super().reducer_override(value)


class Pickler(BatchPickler):
    def __init__(self, views: Views | None = None) -> None:
        super().__init__()
        self.views = views or Views()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
            # cloudpickle would read all of it into a StringIO, where the offsets of its bytes lead elsewhere.
            raise pickle.PicklingError("cannot pickle a text file that is closed, written to or not on a disk")
        return self.views.reduce(value) or super().reducer_override(value)


def _reduce_array(array: np.ndarray) -> tuple[Any, ...] | None:
    """Before 2.3, NumPy copies a transposed array into the stream. Its own way also takes longer to load."""
    if array.dtype.kind not in "biufc" or array.dtype.metadata or array.size == 0:
        return None
    in_memory_order = array.transpose(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))
    if not in_memory_order.flags.c_contiguous:
        array = in_memory_order = np.array(array, order="C")
    elif type(array) is np.memmap:  # A slice of a read-only file would arrive read-only.
        return _reduce_array(np.array(array))
    return np.ndarray, (array.shape, array.dtype.str, pickle.PickleBuffer(in_memory_order.data), 0, array.strides)


def _reduce_tensor(tensor: Any, torch: Any) -> tuple[Any, ...]:
    tensor, axes = tensor.resolve_conj().resolve_neg(), None
    if not tensor.is_contiguous():
        # Axes in memory order, so that channels-last and transposed tensors keep their layout without a copy.
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        tensor, axes = tensor.permute(order).contiguous(), [order.index(axis) for axis in range(len(order))]
    raw = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return _rebuild_tensor, (pickle.PickleBuffer(raw.data), dtype, tuple(tensor.shape), axes)


def _rebuild_tensor(raw: bytearray | memoryview, dtype: str, shape: tuple[int, ...], axes: list[int] | None) -> Any:
    import torch

    tensor = torch.frombuffer(raw, dtype=getattr(torch, dtype)).view(shape)
    # Small tensors get storage of their own, which unlike a buffer's can be resized.
    if len(raw) < SMALLEST_SHARED_BYTES:
        tensor = tensor.clone()
    return tensor if axes is None else tensor.permute(axes)
