"""Classes and functions that a worker cannot import, such as a script's or a notebook's. They travel by value."""

import marshal
import weakref
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from lightning_fastload.runtime.user_code.reach import is_importable

Reduced = tuple[Any, ...] | None

_CACHED = type(lru_cache(len))

_sent: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
_received: "weakref.WeakKeyDictionary[type, int]" = weakref.WeakKeyDictionary()
_namespaces: dict[int, dict[str, Any]] = {}


class Definitions:
    """Serves one pickle, and must be the last object in it. It keeps the classes alive that batches may refer to.

    Args:
        namespaces: cloudpickle's stand-ins for the globals of functions, by the `id` of the real ones.
    """

    def __init__(self, namespaces: dict[int, Any]) -> None:
        self._namespaces = namespaces
        self._classes: dict[int, type] = {}

    def note(self, value: type | FunctionType) -> None:
        if isinstance(value, type):
            self._classes[id(value)] = _sent[id(value)] = value
        else:
            self._namespaces.setdefault(id(value.__globals__), _Namespace(id(value.__globals__)))

    def reduce(self, value: Any) -> Reduced:
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, _CACHED) and not is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (dict(self._classes),)


def reduce_to_original(kind: type) -> Reduced:
    """For a batch. A copy would replace the methods of the script's class with ones whose globals are old."""
    return (_original, (_received[kind],)) if kind in _received else None


class _Namespace(dict[str, Any]):
    """Unpickles as one dict for all splits, so that a global which `worker_init_fn` sets is the one that is read."""

    def __init__(self, key: int) -> None:
        self._key = key

    def __reduce__(self) -> tuple[Any, ...]:
        return _namespace, (self._key,), None, None, iter(self.items())


def _namespace(key: int) -> dict[str, Any]:
    return _namespaces.setdefault(key, {})


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _receive(classes: dict[int, type]) -> None:
    _received.update({kind: key for key, kind in classes.items()})


def _original(key: int) -> type:
    return _sent[key]
