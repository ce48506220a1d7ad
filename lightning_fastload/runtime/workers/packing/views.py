"""Pickling arrays and tensors by the memory that they look at, where a copy of their values would be wrong or huge.

Shared memory is mapped again by the other process. Overlapping views get one copy of their base between them.
"""

import ctypes
import mmap
import os
import pickle
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_fastload.runtime.host.mappings import MappedFiles
from lightning_fastload.runtime.workers.memory import arena
from lightning_fastload.runtime.workers.memory.arena import Memory

# Smaller arrays are copied into the stream. Labels and ids are among them, so keeping those holds no buffer.
SMALLEST_SHARED_BYTES = 1 << 16

Reduced = tuple[Any, ...] | None
_Place = tuple[Any, int]
"""What unpickles as a buffer, and the address at which that buffer begins in this process."""


def is_plain(tensor: Any, torch: Any) -> bool:
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.__dict__
    return not special and tensor.is_cpu and tensor.layout == torch.strided and tensor.numel() > 0


@dataclass(eq=False)
class _Base:
    """Memory that views look at. It unpickles as a buffer."""

    memory: Memory
    viewed_bytes: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _same, (pickle.PickleBuffer(self.memory.bytes().data),)


class Views:
    """Serves the pickles that travel together."""

    def __init__(self) -> None:
        # Our own batch buffers are reused once the batch is dropped.
        self.files = MappedFiles(ignored=f"/memfd:{arena.NAME} ")
        self.holders: list[Any] = []
        """What keeps those files open in this process. It must last for as long as the pickle may be loaded."""
        self.unshared: list[Any] = []
        """Shared memory that had to be copied, because no file leads to it."""
        self._bases: dict[tuple[int, int], _Base] = {}

    def reduce(self, value: Any) -> Reduced:
        if type(value) in (np.ndarray, np.memmap):
            return self._reduce_array(value)
        if (torch := sys.modules.get("torch")) is not None:
            if type(value) is torch.Tensor:
                return self._reduce_tensor(value) if is_plain(value, torch) else None
            if type(value) is torch.TypedStorage:  # Of parameters and other subclasses, which torch itself pickles.
                return self._reduce_storage(value._untyped_storage, value.dtype)
        if isinstance(value, ctypes.Array | ctypes._SimpleCData):
            place = self.shared(value, address := ctypes.addressof(value), address + ctypes.sizeof(value))
            kind = (value._type_, len(value)) if isinstance(value, ctypes.Array) else (type(value), None)
            return place and (_c_data_over, (place[0], address - place[1], *kind))
        return None

    def shared(self, holder: Any, low: int, high: int) -> _Place | None:
        file, start = self.files.at(low) or (None, 0)
        if file is None:
            return None
        file.needed_bytes = max(file.needed_bytes, high - start)
        self.holders.append(holder)
        return file, start

    def _reduce_array(self, array: np.ndarray) -> Reduced:
        if array.dtype.hasobject or array.nbytes == 0 or (array.base is None and array.nbytes < SMALLEST_SHARED_BYTES):
            return None
        whole, (address, low, high) = _whole_of(array), _bounds(array)
        place = self._by_filename(whole, high, trusted_only=True) or self.shared(whole, low, high)
        if place is None and self.files.at(low) is None:  # There is no /proc to ask.
            place = self._by_filename(whole, high, trusted_only=False)
        if place is not None and type(array) is np.memmap:
            return _memmap_over, (array.filename, array.offset, array.mode, *_layout(array, address, place))
        if place is None:
            if self.files.at(low) and array.flags.writeable and isinstance(whole.base, mmap.mmap | memoryview):
                self.unshared.append(array)
            _, whole_low, whole_high = _bounds(whole)
            if not whole_low <= low <= high <= whole_high:
                whole_low, whole_high = low, high
            place = self._in_base(whole, whole_low, whole_high - whole_low, array.nbytes)
        return place and (_array_over, _layout(array, address, place))

    def _by_filename(self, whole: Any, high: int, trusted_only: bool) -> _Place | None:
        """Our cache gives its arrays a `filename` that finds the file by itself, also after it was deleted."""
        if not isinstance(whole, np.memmap) or not isinstance(whole.base, mmap.mmap) or whole.mode == "c":
            return None
        name = whole.filename
        if name is None or (trusted_only and type(name).__module__.startswith(("builtins", "pathlib"))):
            return None
        file, start = self.files.named(name, whole.mode != "r"), _bounds(whole)[0] - whole.offset
        file.needed_bytes = max(file.needed_bytes, high - start)
        self.holders.append(whole)
        return file, start

    def _reduce_tensor(self, tensor: Any) -> Reduced:
        if tensor.is_conj() or tensor.is_neg():
            return None
        address, shape, strides, storage = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.untyped_storage()
        last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
        span = (last + 1) * tensor.element_size()
        place = self.shared(storage, address, address + span)
        place = place or self._in_base(storage, storage.data_ptr(), storage.nbytes(), tensor.nbytes)
        return place and (_tensor_over, (place[0], address - place[1], span, tensor.dtype, tuple(shape), strides))

    def _reduce_storage(self, storage: Any, dtype: Any) -> Reduced:
        if storage.device.type != "cpu" or not storage.nbytes():
            return None
        address, nbytes = storage.data_ptr(), storage.nbytes()
        place = self.shared(storage, address, address + nbytes) or self._in_base(storage, address, nbytes, nbytes)
        return place and (_storage_over, (place[0], address - place[1], nbytes, dtype))

    def _in_base(self, owner: Any, address: int, nbytes: int, viewed_bytes: int) -> _Place | None:
        """Views are copied until they add up to half of their base. From then on, they share one copy of it."""
        if max(nbytes, viewed_bytes) < SMALLEST_SHARED_BYTES:
            return None
        if (base := self._bases.get((address, nbytes))) is None:
            base = self._bases[address, nbytes] = _Base(Memory(address, nbytes, owner))
        base.viewed_bytes += viewed_bytes
        return (base, address) if 2 * base.viewed_bytes > nbytes else None


def _whole_of(array: np.ndarray) -> np.ndarray:
    """The outermost array that this is a view of. `as_strided` puts an object of its own between the two."""
    link: Any = array
    while (link := getattr(link, "base", None)) is not None:
        if isinstance(link, np.ndarray):
            array = link
    return array


def _bounds(array: np.ndarray) -> tuple[int, int, int]:
    """The address of its first element, and the lowest and one past the highest that it touches."""
    address = array.__array_interface__["data"][0]
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    low = address + sum(reach for reach in reaches if reach < 0)
    return address, low, low + sum(map(abs, reaches)) + array.itemsize


def _layout(array: np.ndarray, address: int, place: _Place) -> tuple[Any, ...]:
    return array.flags.writeable, array.shape, array.dtype, place[0], address - place[1], array.strides


def _same(buffer: Any) -> Any:
    return buffer


def _array_over(writeable: bool, *layout: Any) -> np.ndarray:
    array = np.ndarray(*layout)
    array.flags.writeable &= writeable
    return array


def _memmap_over(filename: Any, offset: int, mode: str, writeable: bool, *layout: Any) -> np.ndarray:
    array: Any = np.ndarray.__new__(np.memmap, *layout)
    array.flags.writeable &= writeable
    array._mmap, array.filename, array.mode = array.base, filename and os.fspath(filename), mode
    array.offset = layout[3] if array.flags.forc else offset
    return array


def _bytes_over(buffer: Any, offset: int, nbytes: int) -> Any:
    import torch

    # Through `Memory`, since torch has no read-only tensors and would warn of a read-only file.
    raw = np.frombuffer(buffer, np.uint8, nbytes, offset)
    return torch.from_numpy(Memory(raw.__array_interface__["data"][0], nbytes, raw).bytes())


def _tensor_over(buffer: Any, offset: int, span: int, dtype: Any, shape: Any, strides: Any) -> Any:
    return _bytes_over(buffer, offset, span).view(dtype).as_strided(shape, strides)


def _storage_over(buffer: Any, offset: int, nbytes: int, dtype: Any) -> Any:
    return _bytes_over(buffer, offset, nbytes).view(dtype)._typed_storage()


def _c_data_over(buffer: Any, offset: int, kind: Any, length: int | None) -> Any:
    return (kind if length is None else kind * length).from_buffer(buffer, offset)
