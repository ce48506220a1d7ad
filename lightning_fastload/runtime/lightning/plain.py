"""Options as plain data, which a checkpoint holds without pickling a class, and back.

An object becomes `{"class_path": ..., "init_args": ...}`, as in LightningCLI's files, or has "attributes" in the place
of its arguments. Only the classes of a `Vocabulary` are ever built, whatever a checkpoint names.
"""

import inspect
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from importlib import import_module
from typing import Any

import numpy as np
import torch

from lightning_fastload.core.errors import ConfigError

MOST_ITEMS = 100_000
"""Anything longer is data, which has no place in every checkpoint."""

_SCALARS = frozenset({type(None), bool, int, float, str, torch.dtype})
_OWN_PACKAGE = __name__.partition(".")[0]
_CLASS_AS_KEY = re.compile(r"<class ([\w.]+)>")
_URL_WITH_SECRET = re.compile(r"://[^/]*:[^/]*@|://.*\?.*=")
_CONTAINERS_NAMES = frozenset({*dir(list), *dir(dict)})
_MODULE_STATE = frozenset(vars(torch.nn.Module()))


class NotPlainError(Exception):
    """Its text says what kind of value was met."""


def builtin_containers(value: Any) -> Any:
    """The value with dicts and lists in the place of other mappings and sequences, such as Hydra's."""
    if isinstance(value, str | bytes | bytearray | memoryview | range) or not _only_contains(value):
        return value
    if isinstance(value, Mapping):
        return {key: builtin_containers(item) for key, item in value.items()}
    items = value if _only_scalars(value) else map(builtin_containers, value)
    return tuple(items) if isinstance(value, tuple) else list(items)


class Vocabulary:
    """The classes that one option may hold.

    Args:
        own: This package's dataclasses. A mapping of a class's arguments also stands for it.
        libraries: Public modules of other packages, whose objects are stored by their attributes.
    """

    def __init__(self, own: Collection[type], libraries: Sequence[str]) -> None:
        self._own, self._libraries = {f"{_OWN_PACKAGE}.{each.__name__}": each for each in own}, libraries

    def to_plain(self, value: Any) -> Any:
        """Raises `NotPlainError` for what cannot be rebuilt from plain data, and for what should not be stored."""
        if isinstance(value, os.PathLike | torch.device):
            value = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
        if isinstance(value, str) and _URL_WITH_SECRET.search(value):
            raise NotPlainError("a URL that may hold a secret")
        if type(value) in _SCALARS:
            return value
        if isinstance(value, np.generic):
            return self.to_plain(value.item())
        if isinstance(value, np.ndarray | torch.Tensor):
            return self._plain_array(value)
        if isinstance(value, dict | list | tuple | range) and len(value) > MOST_ITEMS:
            raise NotPlainError(f"more than {MOST_ITEMS:,} values")
        if isinstance(value, dict):
            return {self._plain_key(key): self.to_plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple | range | torch.nn.ModuleList):
            return (tuple if isinstance(value, tuple) else list)(map(self.to_plain, value))
        if inspect.isroutine(value):
            raise NotPlainError("a function")
        return self._plain_object(value)

    def from_plain(self, value: Any) -> Any:
        """Whatever describes no class of ours is left as it is, for the option's own check."""
        if type(value) in (list, tuple):
            return value if _only_scalars(value) else type(value)(map(self.from_plain, value))
        if type(value) is not dict:
            return value
        if "class_path" in value:
            kind = self._class_at(value["class_path"])
            # A library's class with `init_args` was written by hand, and the option knows how to read those.
            is_stored = kind and ("attributes" in value or issubclass(kind, Enum) or is_dataclass(kind))
            return self._built(kind, value) if is_stored else value
        for kind in self._own.values():
            required = {
                each.name for each in fields(kind) if each.default is MISSING and each.default_factory is MISSING
            }
            if required <= value.keys() <= {each.name for each in fields(kind)}:
                return kind(**value)
        return {self._key_from_plain(key): self.from_plain(item) for key, item in value.items()}

    def _plain_array(self, array: np.ndarray | torch.Tensor) -> Any:
        if np.prod(array.shape) > MOST_ITEMS:
            raise NotPlainError(f"more than {MOST_ITEMS:,} values")
        if isinstance(array, torch.Tensor):
            return array.detach().as_subclass(torch.Tensor).to("cpu", copy=True)
        is_numeric = array.dtype.kind in "biuf" and array.dtype.isnative and array.itemsize <= 8
        return torch.from_numpy(np.array(array)) if is_numeric else self.to_plain(array.tolist())

    def _plain_key(self, key: Any) -> Any:
        if inspect.isclass(key):
            return f"<class {self._path_of(key)}>"
        if isinstance(plain := self.to_plain(key), dict):
            raise NotPlainError(f"a {type(key).__name__}")
        return plain

    def _key_from_plain(self, key: Any) -> Any:
        match = _CLASS_AS_KEY.fullmatch(key) if isinstance(key, str) else None
        return (match and self._class_at(match[1])) or key

    def _plain_object(self, value: Any) -> dict[str, Any]:
        path = self._path_of(type(value))
        if isinstance(value, Enum):
            return {"class_path": path, "init_args": {"value": self.to_plain(value.value)}}
        if is_dataclass(value):
            given = {each.name: getattr(value, each.name) for each in fields(value) if each.init}
            return {"class_path": path, "init_args": self.to_plain(given)}
        # Not its arguments, which torchvision's classes keep in forms that their constructors refuse or misread.
        children = dict(value.named_children()) if isinstance(value, torch.nn.Module) else {}
        attributes = {name: item for name, item in vars(value).items() if name not in _MODULE_STATE}
        return {"class_path": path, "attributes": self.to_plain(attributes | children)}

    def _built(self, kind: Any, description: dict[str, Any]) -> Any:
        inner = Vocabulary((), self._libraries)
        if "attributes" in description:
            built = kind.__new__(kind)
            if isinstance(built, torch.nn.Module):
                torch.nn.Module.__init__(built)
            vars(built).update(inner.from_plain(description["attributes"]))
            return built
        try:
            return kind(**inner.from_plain(description.get("init_args") or {}))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"Cannot make the {kind.__name__}: {error}") from error

    def _path_of(self, kind: type) -> str:
        modules = (_OWN_PACKAGE, *(name for name in self._libraries if kind.__module__.startswith(name)))
        for path in (f"{module}.{kind.__name__}" for module in modules):
            if self._class_at(path) is kind:
                return path
        raise NotPlainError(f"a {kind.__name__}")

    def _class_at(self, path: Any) -> type | None:
        if not isinstance(path, str):
            return None
        module, _, name = path.rpartition(".")
        if module not in self._libraries:
            return self._own.get(path)
        kind = getattr(import_module(module), name, None)
        return kind if inspect.isclass(kind) and kind.__module__.startswith(tuple(self._libraries)) else None


def _only_contains(value: Any) -> bool:
    """A sequence with methods or attributes of its own, such as a graph library's dataset, is more than a list."""
    if not isinstance(value, Mapping | Sequence) or callable(value):
        return False
    if type(value).__module__.partition(".")[0] in ("builtins", "collections", "omegaconf"):
        return True
    return {name for name in dir(value) if not name.startswith("_")} <= _CONTAINERS_NAMES


def _only_scalars(values: Sequence[Any]) -> bool:
    return set(map(type, values)) <= _SCALARS
