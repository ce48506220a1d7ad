"""Labels as a source gives them, before a class map numbers them. Needs no pandas."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.targets import UNLABELLED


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
