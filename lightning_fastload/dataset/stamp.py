"""Noticing that a Dataset has changed since the workers got their copy of it, without pickling it again."""

import gc
import logging
import mmap
from collections import deque
from collections.abc import Iterable
from itertools import islice
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
import xxhash

_MOST_OBJECTS = 5_000
_MOST_ITEMS = 64
"""Of a longer container, every item counts by its identity, and this many by their content."""
_MOST_BYTES = 128 << 20
"""Of arrays that are read whole. Of those beyond it, `_SPOT_CHECKS` values are."""
_SPOT_CHECKS = 4096

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
_OPAQUE = (type, ModuleType, BuiltinFunctionType, logging.Logger)


def stamp(*roots: Any) -> str:
    """Changes when an attribute is assigned, a container edited or an array written to."""
    digest, waiting, bytes_left = xxhash.xxh3_128(), deque(roots), _MOST_BYTES
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_OBJECTS:
        value = waiting.popleft()
        if isinstance(value, _PLAIN):
            digest.update(f"{hash(value) if isinstance(value, str | bytes) else value!r},".encode())
            continue
        digest.update(id(value).to_bytes(8, "little"))
        if id(value) in seen or isinstance(value, _OPAQUE):
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray | torch.Tensor):
            content = _content(value, bytes_left)
            digest.update(content)
            bytes_left -= len(content)
            continue
        parts = _parts(value)
        if len(parts) > _MOST_ITEMS:
            digest.update(np.fromiter(map(id, parts), np.uint64, len(parts)).data)
        named = not isinstance(value, list | tuple | set | frozenset | deque) and len(parts) <= 16 * _MOST_ITEMS
        waiting.extend(parts if named else islice(parts, 0, None, max(1, len(parts) // _MOST_ITEMS)))
        digest.update(len(parts).to_bytes(8, "little"))
    return digest.hexdigest()


def _parts(value: Any) -> Any:
    attributes = getattr(value, "__dict__", None) if not isinstance(value, FunctionType) else None
    if isinstance(value, dict):
        return [*value, *dict.values(value), *(attributes or {}).values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [*value, *attributes.values()] if attributes else value
    if isinstance(value, FunctionType):
        return value.__closure__ or ()
    if not attributes:
        return gc.get_referents(value)  # Slots, methods, partials and cells.
    return list(_users_own(type(value), attributes))


def _users_own(kind: type, attributes: dict[str, Any]) -> Iterable[Any]:
    """A `collate_fn` may be a method of a DataModule, whose Trainer and workers change with every step."""
    names = {base.__name__ for base in kind.__mro__}
    if "Trainer" in names:
        return ()
    if "LightningDataModule" in names:
        return (value for name, value in attributes.items() if not name.startswith("_"))
    return attributes.values()


def _content(array: Any, most_bytes: int) -> Any:
    """Nothing for memory that the workers share. A view such as a sliding window counts by what lies under it."""
    if isinstance(array, torch.Tensor):
        if array.layout != torch.strided or array.is_nested or not array.is_cpu:
            return b"" if array.is_inference() else array._version.to_bytes(8, "little")
        if array.is_shared():
            return b""
        array = torch.empty(0, dtype=torch.uint8, device="cpu").set_(array.untyped_storage()).numpy()
    owner = array
    while (owner := getattr(owner, "base", None)) is not None:
        if isinstance(owner, mmap.mmap):
            return b""
        if isinstance(owner, np.ndarray) and owner.nbytes < array.nbytes:
            array = owner
    array = np.asarray(array)
    if array.nbytes > most_bytes and array.size > _SPOT_CHECKS:
        array = array.flat[np.linspace(0, array.size - 1, _SPOT_CHECKS, dtype=np.int64)]
    plain = array.dtype.kind in "biufc" and array.flags.c_contiguous
    return array.reshape(-1).view(np.uint8).data if plain else array.tobytes()
