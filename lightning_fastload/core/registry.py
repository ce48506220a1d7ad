"""The kinds of data, and the backends of each.

Another package adds a kind with an entry point in the group `lightning_fastload.kinds`, and a backend for any kind with
one in `lightning_fastload.<kind>_backends`.
"""

import warnings
from collections.abc import Mapping
from typing import Any

from lightning_fastload.core.entries import Entries
from lightning_fastload.core.errors import BackendUnavailableError, ConfigError, FastloadError, FastloadWarning
from lightning_fastload.core.kind import Kind

# A path is offered to the last first, so a kind that is a special case of another comes after it.
_BUILT_IN = {
    "image": "image.kind:KIND",
    "segmentation": "dense.kind:SEGMENTATION",
    "detection": "dense.kind:DETECTION",
    "video": "video.kind:KIND",
    "graph": "graph.kind:KIND",
    "dataset": "dataset.kind:KIND",
}
KINDS = Entries("kinds", "Kind", {name: f"lightning_fastload.{target}" for name, target in _BUILT_IN.items()})


def load_kind(name: str) -> Kind:
    kind = KINDS.load(name)
    if not isinstance(kind, Kind):
        raise BackendUnavailableError(f"The entry point of kind {name!r} names {kind!r}, which is not a Kind")
    return kind


def usable_kinds() -> dict[str, Kind]:
    """All kinds but those of broken packages, which get a warning."""
    kinds = {}
    for name in KINDS.names():
        try:
            kinds[name] = load_kind(name)
        except BackendUnavailableError as error:
            warnings.warn(f"{error}. It is left out.", FastloadWarning, stacklevel=2)
    return kinds


def recognise(source: str, kinds: Mapping[str, Kind]) -> tuple[Kind, Mapping[str, Any]]:
    """Which of `kinds` a path or URL holds, and its DataModule's further arguments."""
    for name, kind in reversed(list(kinds.items())):
        try:
            arguments = kind.recognise(source) if kind.recognise else None
            if isinstance(arguments, Mapping):
                return kind, arguments
            if arguments is not None:
                raise TypeError(f"recognise must return a mapping or None, not {arguments!r}")
        except Exception as error:
            if isinstance(error, FastloadError) or name in KINDS.built_in:
                raise
            warnings.warn(f"Kind {name!r} fails on {source}: {error!r}. It is left out.", FastloadWarning, stacklevel=2)
    raise ConfigError(f"{source} holds none of these kinds of data: {', '.join(kinds)}.")


def backend_names(kind: str) -> list[str]:
    return _backends(kind).names()


def check_backend_name(kind: str, name: object) -> None:
    if name in ["auto", *load_kind(kind).backends]:  # The others are found by reading every package's metadata.
        return
    if name not in (valid := ["auto", *backend_names(kind)]):
        raise ConfigError(f"Unknown {kind} backend {name!r}. Valid backends: {', '.join(valid)}.")


def load_backend(kind: str, name: str) -> Any:
    """Import the class that is registered under `name`."""
    check_backend_name(kind, name)
    return _backends(kind).load(name)


def _backends(kind: str) -> Entries:
    declared = {name: entry.target for name, entry in load_kind(kind).backends.items()}
    return Entries(f"{kind}_backends", "Backend", declared)
