"""Names that stand for objects: ours, and those that other packages add as entry points."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from lightning_fastload.core.errors import BackendUnavailableError


class Entries:
    """Nothing is imported before it is asked for. Ours come first, and another package cannot replace them.

    Args:
        group: The group of entry points, after "lightning_fastload.".
        noun: What an entry is, for messages.
        built_in: Our own, each as "module:attribute".
    """

    def __init__(self, group: str, noun: str, built_in: Mapping[str, str]) -> None:
        self._group = f"lightning_fastload.{group}"
        self._noun = noun
        self._built_in = built_in

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self._built_in, *(entry.name for entry in entry_points(group=self._group))]))

    def load(self, name: str) -> Any:
        if name in self._built_in:
            entry = EntryPoint(name, self._built_in[name], self._group)
        else:
            entry = entry_points(group=self._group)[name]
        try:
            return entry.load()
        except ImportError as error:
            raise BackendUnavailableError(
                f"{self._noun} {name!r} ({entry.value}) cannot be imported: {error}"
            ) from error
