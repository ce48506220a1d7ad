"""Names that stand for objects: ours, and those that other packages add as entry points."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from lightning_fastload.core.errors import BackendUnavailableError, ConfigError


class Entries:
    """Nothing is imported before it is asked for. Ours come first, and another package cannot replace them.

    Args:
        group: The group of entry points, after "lightning_fastload.".
        noun: What an entry is, for messages.
        built_in: Our own, each as "module:attribute".
    """

    def __init__(self, group: str, noun: str, built_in: Mapping[str, str]) -> None:
        self.built_in = built_in
        self._group = f"lightning_fastload.{group}"
        self._noun = noun

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.built_in, *sorted(entry_points(group=self._group).names)]))

    def load(self, name: str) -> Any:
        entry = self._find(name)
        # Whatever another package raises means the same to the callers that go on without it.
        failure = ImportError if entry.module.startswith("lightning_fastload.") else Exception
        try:
            return entry.load()
        except failure as error:
            raise BackendUnavailableError(
                f"{self._noun} {name!r} ({entry.value}) cannot be imported: {error}"
            ) from error

    def _find(self, name: str) -> EntryPoint:
        if name in self.built_in:
            return EntryPoint(name, self.built_in[name], self._group)
        if name not in (added := entry_points(group=self._group)).names:
            raise ConfigError(
                f"{self._noun} {name!r} is unknown. There are: {', '.join(self.names())}. An installed package adds "
                f"one with an entry point in the group {self._group}."
            )
        return added[name]
