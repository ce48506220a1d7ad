"""One split as a source describes it, before all splits agree on their classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import DataError
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.fields import Field, SelectedField
from lightning_fastload.sources.files import Files, Selection
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.tables.labels import Labels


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
    fields: Mapping[str, Field] = field(default_factory=dict)
    """Those of `Source.fields`."""
    unused_columns: Sequence[str] = ()

    @classmethod
    def of(
        cls, files: Files, names: Iterable[str], labels: Iterable[str | int | None] | Labels | None = None
    ) -> "Part":
        """The samples in `files`, with a name and a label each.

        Args:
            names: The same wherever the dataset lies, such as relative paths. They decide `val_split`, and tell a
                checkpoint whether the data has changed.
            labels: Class names or indices, None where there is none; `Labels` for other kinds of target.
        """
        if labels is None:
            labels = Labels.none(len(files))
        elif not isinstance(labels, Labels):
            numbers: dict[str, int] = {}
            given = list(labels)
            values = [UNLABELLED if one is None else numbers.setdefault(str(one), len(numbers)) for one in given]
            are_indices = not any(isinstance(one, str) for one in given)
            labels = Labels(np.array(values, np.int64), list(numbers), integers_are_indices=are_indices)
        hashes = StringTable.of(names).hashes()
        if not len(files) == len(hashes) == len(labels.values):
            raise DataError(f"{len(files):,} files come with {len(hashes):,} names and {len(labels.values):,} labels.")
        return cls(files, hashes, labels)

    def __len__(self) -> int:
        return len(self.files)

    def where(self, index: int) -> str:
        return self.files.path(index) if self.lines is None else f"{self.table} {self.lines[index]}"

    def select(self, keep: NDArray[np.bool_]) -> "Part":
        if keep.all():
            return self
        indices: np.ndarray = np.flatnonzero(keep).astype(np.int32 if len(keep) < 1 << 31 else np.int64)
        return replace(
            self,
            files=Selection(self.files, indices),
            hashes=self.hashes[indices],
            labels=replace(self.labels, values=self.labels.values[indices]),
            lines=None if self.lines is None else self.lines[indices],
            fields={name: SelectedField(each, indices) for name, each in self.fields.items()},
        )

    def by_split(self, codes: np.ndarray, splits: Sequence[str]) -> dict[str, "Part"]:
        """`codes` has each sample's position in `splits`."""
        masks = ((split, codes == code) for code, split in enumerate(splits))
        return {split: self.select(mask) for split, mask in masks if mask.any()}
