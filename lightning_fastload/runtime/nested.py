"""Reaching the tensors in a batch of any structure without damaging the structure."""

import copy
import dataclasses
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np
import torch


def map_movable(value: Any, function: Callable[[Any], Any]) -> Any:
    """Apply `function` to dense tensors and to whatever else has `record_stream`, such as DGL graphs and PyG data.

    Containers are copied only if something in them changed. Anything else stays as it is, for Lightning to move.
    """
    if isinstance(value, torch.Tensor):
        return function(value) if value.layout == torch.strided and not value.is_nested else value
    if hasattr(type(value), "record_stream"):
        return function(value)
    if isinstance(value, list | tuple):
        if hasattr(value, "to"):  # Such as PackedSequence, a part of which must stay on the host.
            return value
        return _rebuilt_sequence(value, [map_movable(item, function) for item in value])
    if isinstance(value, MutableMapping):
        parts, assign = value.items(), type(value).__setitem__
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        named = {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
        parts, assign = named.items(), object.__setattr__
    else:
        return value
    changed = {key: new for key, old in parts if (new := map_movable(old, function)) is not old}
    result = copy.copy(value) if changed else value
    for key, new in changed.items():
        assign(result, key, new)
    return result


def payload_bytes(value: Any) -> int:
    """About how much host memory a batch takes, in its tensors, arrays, bytes, texts and pictures."""
    total, queue, seen = 0, [value], set()
    for item in queue:
        if isinstance(item, int | float | type) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, torch.Tensor):
            total += item.nbytes if item.is_cpu and item.layout == torch.strided and not item.is_nested else 0
        elif isinstance(item, np.ndarray | memoryview):
            total += item.nbytes
        elif isinstance(item, bytes | bytearray | str):
            total += len(item)
        elif isinstance(item, list | tuple | dict):
            total += 8 * len(item)
            queue += item.values() if isinstance(item, dict) else item
        elif hasattr(type(item), "getbands"):  # Pillow's
            total += item.width * item.height * len(item.getbands())
        elif not callable(item) or hasattr(type(item), "record_stream"):
            queue += getattr(item, "__dict__", {}).values()
    return total


def _rebuilt_sequence(original: Any, items: list[Any]) -> Any:
    if all(new is old for new, old in zip(items, original, strict=True)):
        return original
    if isinstance(original, list):
        result = copy.copy(original)
        result[:] = items
        return result
    return original._make(items) if hasattr(original, "_make") else type(original)(items)
