"""Pickling that leaves large arrays and tensors out of the stream, so that they can travel in shared memory."""

import io
import mmap
import pickle
import sys
from typing import Any

import cloudpickle
import numpy as np

# Smaller arrays are copied into the stream. Labels and ids are among them, so keeping those holds no buffer.
SMALLEST_SHARED_BYTES = 1 << 16


def dumps(value: Any) -> tuple[bytes, list[memoryview]]:
    """The stream, and the buffers that `pickle.loads` needs beside it."""
    buffers = []

    def stays_in_stream(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= SMALLEST_SHARED_BYTES:
            buffers.append(raw)
        return raw.nbytes < SMALLEST_SHARED_BYTES

    stream = io.BytesIO()
    _Pickler(stream, protocol=5, buffer_callback=stays_in_stream).dump(value)
    return stream.getvalue(), buffers


class _Pickler(cloudpickle.Pickler):
    """cloudpickle also takes lambdas and classes of `__main__`, which a fresh process could not import."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and (reduced := _reduce_array(value)):
            return reduced
        if type(value) is np.memmap and (reduced := _reduce_memmap(value)):
            return reduced
        torch = sys.modules.get("torch")
        if torch is not None and type(value) is torch.Tensor and (reduced := _reduce_tensor(value, torch)):
            return reduced
        return super().reducer_override(value)


def _reduce_array(array: np.ndarray) -> tuple[Any, ...] | None:
    """Before 2.3, NumPy copies a transposed array into the stream. Its own way also takes longer to load."""
    if array.dtype.kind not in "biufc" or array.dtype.metadata or array.size == 0:
        return None
    in_memory_order = array.transpose(sorted(range(array.ndim), key=array.strides.__getitem__, reverse=True))
    if not in_memory_order.flags.c_contiguous:
        return None
    return np.ndarray, (array.shape, array.dtype.str, pickle.PickleBuffer(in_memory_order.data), 0, array.strides)


def _reduce_memmap(array: np.memmap) -> tuple[Any, ...] | None:
    """Reopen the file instead of copying what may be larger than memory."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole.base, mmap.mmap) or whole.filename is None or whole.mode == "c":
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return _open_memmap, (whole.filename, array.shape, array.dtype, offset, array.strides)


def _open_memmap(path: str, shape: tuple[int, ...], dtype: Any, offset: int, strides: tuple[int, ...]) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


def _reduce_tensor(tensor: Any, torch: Any) -> tuple[Any, ...] | None:
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.__dict__
    if special or not tensor.is_cpu or tensor.layout != torch.strided or tensor.numel() == 0:
        return None
    # Axes in memory order, so that channels-last and transposed tensors keep their layout without a copy.
    order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    dense = tensor.resolve_conj().resolve_neg().permute(order).contiguous()
    raw = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy()
    return _rebuild_tensor, (raw, tensor.dtype, tuple(dense.shape), [order.index(axis) for axis in range(len(order))])


def _rebuild_tensor(raw: np.ndarray, dtype: Any, shape: tuple[int, ...], axes: list[int]) -> Any:
    import torch

    tensor = torch.from_numpy(raw).view(dtype).view(shape).permute(axes)
    # Small tensors get storage of their own, which unlike NumPy's can be resized.
    return tensor.clone() if raw.nbytes < SMALLEST_SHARED_BYTES else tensor
