"""One split as a source describes it, before all splits agree on their classes."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.sources.catalog import UNLABELLED
from lightning_fastload.sources.files import Files, Selection


@dataclass(frozen=True, eq=False)
class Labels:
    values: np.ndarray
    """For "class", int64 (N,) positions in `names` or `UNLABELLED`. Otherwise (N, len(names)), NaN for gaps."""
    names: list[str] = field(default_factory=list)
    kind: str = "class"
    integers_are_indices: bool = False
    """Whether a name such as "3" means class number 3, as in a table, or is just a name, as for a folder."""
    are_columns: bool = False
    """Whether the names are a table's columns, which keep their order and count even where they are all zero."""

    @classmethod
    def none(cls, count: int) -> "Labels":
        return cls(np.full(count, UNLABELLED, np.int64))

    def missing(self) -> NDArray[np.bool_]:
        return self.values == UNLABELLED if self.kind == "class" else np.isnan(self.values).any(axis=1)


@dataclass(frozen=True, eq=False)
class Part:
    files: Files
    hashes: NDArray[np.uint32]
    """Of each sample's name, without the place where the dataset lies."""
    labels: Labels
    table: str = ""
    lines: NDArray[np.int64] | None = None
    """For a manifest: what to call it in messages, such as "a.csv, line", and each sample's line."""
    empty_classes: tuple[str, ...] = ()
    """Paths of class folders without a sample."""

    def __len__(self) -> int:
        return len(self.files)

    def where(self, index: int) -> str:
        return self.files.path(index) if self.lines is None else f"{self.table} {self.lines[index]}"

    def select(self, keep: NDArray[np.bool_]) -> "Part":
        if keep.all():
            return self
        indices = np.flatnonzero(keep)
        return replace(
            self,
            files=Selection(self.files, indices),
            hashes=self.hashes[indices],
            labels=replace(self.labels, values=self.labels.values[indices]),
            lines=None if self.lines is None else self.lines[indices],
        )
