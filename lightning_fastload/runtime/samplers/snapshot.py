"""A sampler's state at one moment, from which copies are made. The user's own object is never iterated."""

import io
import pickle
import random
from collections.abc import Sequence
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

# By name, which also finds Hugging Face's Dataset and both of Lightning's packages.
_SURROUNDINGS = ("Dataset", "DataLoader", "DataModule", "Module", "Trainer", "Callback", "memmap")


class Snapshot:
    """Copies refer to the same dataset, model and code as the sampler. Equal snapshots hold the same state.

    Args:
        shared: Further objects that are not the sampler's own.
    """

    def __init__(self, sampler: Any, shared: Sequence[Any] = ()) -> None:
        stream = io.BytesIO()
        global_generators = random.random.__self__, np.random.rand.__self__, torch.default_generator  # type: ignore[attr-defined]
        writer = _Writer(stream, sampler, [*shared, *global_generators])
        writer.dump(sampler)
        self._state, self._references = stream.getvalue(), writer.references

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Snapshot)
            and self._state == other._state
            and all(ours is theirs for ours, theirs in zip(self._references, other._references, strict=True))
        )

    def copy(self) -> Any:
        return _Reader(self._state, self._references).load()


class _Reference:
    def __init__(self, value: Any) -> None:
        self.value = value


class _Writer(pickle.Pickler):
    """Several times faster than `deepcopy` on lists of indices, and its result can be compared."""

    def __init__(self, stream: io.BytesIO, sampler: Any, shared: Sequence[Any]) -> None:
        super().__init__(stream, protocol=4)  # From 5 on, copies of read-only arrays would be read-only.
        self.references: list[Any] = []
        self._sampler, self._shared = sampler, {id(each) for each in shared}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is int or value is self._sampler:
            return None
        if id(value) not in self._shared and not _is_shared(type(value)):  # type: ignore[arg-type]
            return None
        self.references.append(value.value if type(value) is _Reference else value)
        return len(self.references) - 1

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return NotImplemented
        try:
            if isinstance(value, torch.Tensor):  # Its own pickle is slow, and holds its address.
                return torch.from_numpy, (value.detach().numpy(),)
            reduced = value.__reduce_ex__(4)
        except Exception:  # A file, a lock, a running generator, a tensor on a GPU.
            reduced = None
        return reduced if isinstance(reduced, tuple) else (_itself, (_Reference(value),))


class _Reader(pickle.Unpickler):
    def __init__(self, state: bytes, references: list[Any]) -> None:
        super().__init__(io.BytesIO(state))
        self._references = references

    def persistent_load(self, index: int) -> Any:
        return self._references[index]


@lru_cache
def _is_shared(kind: type) -> bool:
    code = issubclass(kind, type | FunctionType | ModuleType | _Reference)
    return code or any(base.__name__.endswith(_SURROUNDINGS) for base in kind.__mro__)


def _itself(value: Any) -> Any:
    return value
