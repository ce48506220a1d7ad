"""Bringing along what the script has set in the user's own modules and classes, which a fresh import would undo."""

import pickle
import warnings
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_64

from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.runtime.user_code import reach
from lightning_fastload.runtime.workers.packing.pickling import Pickled, Pickler
from lightning_fastload.runtime.workers.packing.views import Views

_Places = list[tuple[Any, str]]
"""The modules or classes that hold one value, with its name in each."""


@dataclass
class _Packed:
    """Unpickling it sets the variables. The value is a pickle of its own, so that its failure harms nothing else."""

    places: _Places
    value: Pickled

    def __reduce__(self) -> tuple[Any, ...]:
        stream, buffers = self.value
        return _set, (self.places, _digest(self.value), pickle.PickleBuffer(stream), *map(pickle.PickleBuffer, buffers))


def packed_variables(roots: reach.Roots, views: Views) -> list[_Packed]:
    """What cannot be pickled, such as a connection, is left to the import."""
    places, values = defaultdict[int, _Places](list), {}
    for holder, name, value in reach.variables(roots):
        places[id(value)].append((holder, name))
        values[id(value)] = value
    return [_Packed(places[key], packed) for key, value in values.items() if (packed := pickled(value, views))]


def pickled(value: Any, views: Views | None = None) -> Pickled | None:
    try:
        return Pickler(views).dumps(value)
    except Exception:
        return None


def _set(places: _Places, digest: int, stream: Any, *buffers: Any) -> None:
    # An equal value stays, since other code may know it by its identity.
    outdated = [
        (holder, name)
        for holder, name in places
        if name not in vars(holder) or (own := pickled(vars(holder)[name])) is None or _digest(own) != digest
    ]
    try:
        value = pickle.loads(stream, buffers=buffers) if outdated else None
    except Exception as error:
        holder, name = outdated[0]
        message = f"Workers have {holder.__name__}.{name} as an import leaves it. Unpickling it failed: {error!r}"
        warnings.warn(message, FastloadWarning, stacklevel=2)
        return
    for holder, name in outdated:
        with suppress(AttributeError, TypeError):
            setattr(holder, name, value)


def _digest(value: Pickled) -> int:
    digest = xxh3_64(value[0])
    for buffer in value[1]:
        digest.update(buffer)
    return digest.intdigest()
