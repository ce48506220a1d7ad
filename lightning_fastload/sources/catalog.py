"""The index of a dataset of files: its splits, their targets and one class map."""

from dataclasses import dataclass

import numpy as np

from lightning_fastload.core.targets import UNLABELLED as UNLABELLED
from lightning_fastload.sources.files import Files


@dataclass(frozen=True, eq=False)
class Split:
    files: Files
    targets: np.ndarray
    """int64 (N,) for classes, `UNLABELLED` where there is none; float32 (N, K) for several labels or numbers."""
    fingerprint: str
    """Changes with the samples' names and targets, but not with where the dataset lies."""

    def __len__(self) -> int:
        return len(self.files)


@dataclass(frozen=True, eq=False)
class Catalog:
    splits: dict[str, Split]
    classes: list[str]
    """The name of each class index or target column. Empty for unlabelled data."""
    target_kind: str = "class"
    """One of "class", "multilabel" and "regression"."""
