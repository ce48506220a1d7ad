"""A graph's classes in the cache: what its entries are called, and how they are written down."""

import hashlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from lightning_fastload.cache import mapped
from lightning_fastload.cache.folder import CacheFolder
from lightning_fastload.cache.rules import GRAPHS
from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.graph.options import ReadOptions, Structure
from lightning_fastload.graph.structure.adjacency import Adjacency
from lightning_fastload.graph.structure.content import Content, Details, Edges, Nodes
from lightning_fastload.graph.tensors import as_array
from lightning_fastload.sources.strings import StringTable

T = TypeVar("T")

# Stored entries depend on the tags, and on the number and order of the fields. So never change those: a class or a
# field that is renamed keeps its place here. A new field needs a default and no line here. It is stored and hashed by
# name, and only where it differs from that default, so that older entries are still found and still open.
_CLASSES_BY_TAG: dict[str, type] = {
    "Adjacency": Adjacency,
    "Content": Content,
    "Details": Details,
    "Edges": Edges,
    "Nodes": Nodes,
    "StringTable": StringTable,
}
_POSITIONAL_FIELDS: dict[type, str] = {
    Adjacency: "starts sources data",
    Content: "nodes edges seeds class_names undirected",
    Edges: "src dst data kept",
    Nodes: "count ids data",
    StringTable: "data offsets",
    ReadOptions: "task features labels node_data edge_data edge_weights split split_seed src_column dst_column "
    "id_column class_names whole_split",
    Structure: "reverse_edges self_loops",
}


def digest(*values: Any) -> str:
    """A short text that changes with any part of `values`, which may nest arrays, collections and dataclasses."""
    state = hashlib.sha1(usedforsecurity=False)

    def add(value: Any) -> None:
        if isinstance(value, np.ndarray | torch.Tensor) or hasattr(value, "to_numpy"):
            array = as_array(value)
            array = array.astype(str) if array.dtype.kind in "OT" else array
            state.update(repr((array.dtype, array.shape)).encode())
            state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        elif is_dataclass(value):
            positional, named = _fields_of(value)
            add([*positional, *sorted(named.items())])
        elif isinstance(value, Mapping):
            add(list(value.items()))
        elif isinstance(value, list | tuple):
            state.update(f"[{len(value)}".encode())
            for item in value:
                add(item)
        else:
            state.update(f"{value!r},".encode(errors="backslashreplace"))

    add(values)
    return state.hexdigest()[:20]


def shared(name: str, stamp: str, build: Callable[[], T]) -> T:
    """What `build` returns, mapped from the entry `name`. One process builds it while the others wait.

    An entry that has another `stamp` or format version, or is damaged, is built anew.
    """
    folder = CacheFolder.of(GRAPHS)

    def find() -> tuple[T, list[str]] | None:
        if (found := mapped.load(folder.path / name, stamp)) is None:
            return None
        try:
            return _decode(found[0]), found[1]
        except (KeyError, TypeError, ValueError):  # A later release wrote it, with a class or field that is new.
            return None

    def build_and_store() -> tuple[T, list[str]]:
        with warnings.catch_warnings(record=True) as raised:
            warnings.simplefilter("always")
            value = build()
        notes = [str(each.message) for each in raised if each.category is FastloadWarning]
        try:
            mapped.store(folder, name, stamp, _encode(value), notes)
        except OSError as error:
            unshared = (
                f"Cannot keep the graph in {folder.path} ({error}), so each process builds and holds its own copy. "
                "Set FASTLOAD_CACHE_DIR to a writable folder with room."
            )
            return value, [unshared, *notes]
        return find() or (value, notes)

    value, notes = folder.build_once(folder.path / name, find, build_and_store, "preparing the graph")
    for note in notes:  # Every run hears what the reader had to say.
        warnings.warn(note, FastloadWarning, stacklevel=2)
    return value


def _encode(item: Any) -> Any:
    if isinstance(item, dict):
        return {"items": [[key, _encode(each)] for key, each in item.items()]}
    if not is_dataclass(item):
        return item
    tags = {kind: tag for tag, kind in _CLASSES_BY_TAG.items()}
    positional, named = _fields_of(item)
    encoded = {"class": tags[type(item)], "fields": [_encode(each) for each in positional]}
    return encoded | {"named": _encode(named)} if named else encoded


def _decode(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    if "items" in item:
        return {tuple(key) if isinstance(key, list) else key: _decode(each) for key, each in item["items"]}
    kind = _CLASSES_BY_TAG[item["class"]]
    positional = dict(zip(_POSITIONAL_FIELDS.get(kind, "").split(), map(_decode, item["fields"]), strict=True))
    return kind(**positional, **_decode(item["named"]) if "named" in item else {})


def _fields_of(item: Any) -> tuple[list[Any], dict[str, Any]]:
    """The values of the positional fields, and by name those of the others that differ from their default."""
    positional = _POSITIONAL_FIELDS.get(type(item), "").split()
    others = [(field, getattr(item, field.name)) for field in fields(item) if field.name not in positional]
    named = {field.name: value for field, value in others if not _is_default(field, value)}
    return [getattr(item, name) for name in positional], named


def _is_default(field: Field, value: Any) -> bool:
    default = field.default if field.default_factory is MISSING else field.default_factory()
    return type(value) is type(default) and value == default
