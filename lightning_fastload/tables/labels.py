"""Labels as a source gives them, before a class map numbers them. Needs no pandas."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.core.targets import UNLABELLED, TargetKind

PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
"""Text that loses nothing as an int64."""
ZERO_PADDED = re.compile(r"0[0-9]+")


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

    @property
    def are_numbered(self) -> bool:
        """Whether the names are class indices. "007" is a name, and makes names of all the others."""
        return self.integers_are_indices and all(map(PLAIN_INTEGER.fullmatch, self.names))

    def missing(self) -> NDArray[np.bool_]:
        return self.values == UNLABELLED if self.kind == "class" else np.isnan(self.values).any(axis=1)


def kind_of(*matrices: np.ndarray) -> TargetKind:
    """The kind of targets that are numbers, where nobody has stated it."""
    are_flags = all(((matrix == 0) | (matrix == 1) | np.isnan(matrix)).all() for matrix in matrices)
    return "multilabel" if are_flags else "regression"


def look_of(text: str) -> str:
    """The same for texts that differ only in their spaces, or in how an accent is encoded, as between systems."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def warn_of_slips(names: Iterable[str], first_use: Callable[[str], str]) -> None:
    """Mention classes whose names differ by no more than a slip in typing."""
    seen: dict[str, str] = {}
    for name in names:
        essence = re.sub(r"^0+(?=\d)|[\s_\0]+|\.+$", "", unicodedata.normalize("NFKC", name).casefold())
        if (other := seen.setdefault(essence, name)) != name and len(name) > 1:
            message = f"{first_use(name)}: {name!r} and {other!r} are taken as two classes."
            warnings.warn(message, FastloadWarning, stacklevel=2)
