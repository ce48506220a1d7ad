"""What a source format implements.

Another package adds one with an entry point in the group `lightning_fastload.source_formats`, which names a subclass of
`SourceFormat`. It needs these names:

- `SourceFormat` and `Source`, from here.
- `Part` (`sources.part`): one split. `Part.of(files, names, labels)` makes it.
- `Files` (`sources.files`): the samples' bytes. `source.files(names)` gives whole files. For samples within a file, a
  subclass has `__len__`, `path` and `read`, which can use `source.storage.read(path, start, size)`.
- `Labels` (`tables.labels`), only for targets other than one class per sample.
- `DataError` for a bad source, and `BadFileError` for one bad sample (`core.errors`).
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from lightning_fastload.sources.containers.zip_index import resolve_within
from lightning_fastload.sources.files import Files
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage import LOCAL, Stat, resolve
from lightning_fastload.sources.storage.paths import is_pattern
from lightning_fastload.sources.strings import StringTable


class Source:
    """One thing that a user passed as a source, and what is wanted of it.

    Attributes:
        given: As it was passed: a path, a URL or any object.
        path: The absolute path or the URL. "" for an object, such as a DataFrame.
        storage: Where `path` lies. A zip file counts as a folder.
        suffixes: Those of the files that count as samples, in lower case, such as ".jpg".
        split: The split that it was passed as. None where its own layout decides.
        classes: The class names that the user gave, if any.
        fields: The names of what is wanted beside each sample, as `Part.fields`.
        options: The `Manifest` that it was passed in, or an empty one.
    """

    def __init__(
        self,
        given: Any,
        suffixes: Collection[str],
        split: str | None = None,
        classes: list[str] | None = None,
        fields: Sequence[str] = (),
        options: Manifest | None = None,
    ) -> None:
        self.given, self.suffixes, self.split, self.classes = given, tuple(suffixes), split, classes
        self.fields, self.options = tuple(fields), options or Manifest("")
        self.storage, self.path = resolve_within(given) if isinstance(given, str | os.PathLike) else (LOCAL, "")

    @cached_property
    def paths(self) -> list[str]:
        """Of a list of paths or URLs. Empty for anything else."""
        are_paths = isinstance(self.given, list | tuple) and all(
            isinstance(one, str | os.PathLike) for one in self.given
        )
        return [resolve(one)[1] for one in self.given] if are_paths else []

    @cached_property
    def status(self) -> Stat | None:
        """None where nothing goes by this path. All formats share the one request that it takes."""
        # A server may answer a pattern of shards with a refusal instead of "not found".
        if not self.path or (
            self.storage.is_remote and is_pattern(self.path) and self.path.endswith((".tar", ".parquet"))
        ):
            return None
        return self.storage.find(self.path)

    @property
    def is_folder(self) -> bool:
        return self.status is not None and self.status.is_folder

    @property
    def is_file(self) -> bool:
        return self.status is not None and not self.status.is_folder

    def files(self, names: Iterable[str]) -> Files:
        """Whole files, by their paths from this folder, or from the folder of this file."""
        root = self.path if self.is_folder else os.path.dirname(self.path)
        return self.storage.files(root, StringTable.of(names))


class SourceFormat(ABC):
    """One way in which datasets are stored. It is made without arguments."""

    @abstractmethod
    def recognises(self, source: Source) -> bool:
        """Whether `source` is of this format. It is asked about every source, so it looks at little."""

    @abstractmethod
    def read(self, source: Source) -> Mapping[str, Part]:
        """The samples by split, as "train" where the source has no splits.

        The caller picks `source.split` from them, numbers the classes and applies `val_split`.
        """
