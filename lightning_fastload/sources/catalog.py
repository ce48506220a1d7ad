"""The index of a dataset of files: its splits, their targets and one class map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from lightning_fastload.core.targets import UNLABELLED as UNLABELLED
from lightning_fastload.sources.fields import Field
from lightning_fastload.sources.files import Files

if TYPE_CHECKING:
    from lightning_fastload.sources.containers.streaming import Stream


@dataclass(frozen=True, eq=False)
class Split:
    files: Files
    targets: np.ndarray
    """int64 (N,) for classes, `UNLABELLED` where there is none; float32 (N, K) for several labels or numbers."""
    fingerprint: str
    """Changes with the samples' names and targets, but not with where the dataset lies."""
    fields: Mapping[str, Field] = field(default_factory=dict)
    stream: "Stream | None" = None
    """Set if the plan's order lets the files be fetched ahead."""

    def __len__(self) -> int:
        return len(self.files)

    def freeze(self, at: float | None) -> None:
        """As `Files.freeze`, for all that a sample is read from."""
        self.files.freeze(at)
        for each in self.fields.values():
            each.freeze(at)

    def fields_of(self, ids: Sequence[int]) -> dict[str, list[Any]]:
        return {name: each.take(ids) for name, each in self.fields.items()}


@dataclass(frozen=True, eq=False)
class Catalog:
    splits: dict[str, Split]
    classes: list[str]
    """The name of each class index or target column. Empty for unlabelled data."""
    target_kind: str = "class"
    """One of "class", "multilabel" and "regression"."""
