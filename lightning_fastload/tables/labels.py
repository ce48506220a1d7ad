"""Labels as a source gives them, before a class map numbers them. Needs no pandas."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import FastloadWarning
from lightning_fastload.core.targets import UNLABELLED, TargetKind

PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
"""Text that loses nothing as an int64."""
ZERO_PADDED = re.compile(r"0[0-9]+")

_SIGNS_WITHIN_NAMES = ("", "_", "-", ".", ",", "'", "(", ")")
_MOST_SIGNS = 8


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
    are_stated: bool = False
    """Whether the names are the source's own list of classes, which keeps its order and those without a sample."""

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


def warn_of_compounds(names: Collection[str], first_use: Callable[[str], str]) -> None:
    """Mention names that seem to be several labels, whichever sign joins them."""
    known = set(names)
    signs = Counter(sign for name in names for sign in set(re.findall(r"(?<=\w)(?:\s*[^\w\s]+\s*|[\s_]+)(?=\w)", name)))
    for sign, _ in signs.most_common(_MOST_SIGNS):
        compounds = {name: name.split(sign) for name in names if sign in name}
        pieces = [piece for each in compounds.values() for piece in each]
        of_known = [name for name, each in compounds.items() if known.issuperset(each)]
        firsts, lasts = ({each[at] for each in compounds.values()} for at in (0, -1))
        # The same label stands first in one set and later in another, or alone, unlike the parts of "tomato/blight".
        wanders = firsts & lasts or len(known & set(pieces)) > 1
        if sign.strip() in _SIGNS_WITHIN_NAMES:
            is_likely = 2 * len(of_known) > len(compounds) or (wanders and len(set(pieces)) < len(compounds))
        else:
            is_likely = bool(of_known or wanders)
        if is_likely and not any(map(str.isdigit, pieces if sign.strip() in (".", "-") else ())):
            name = next(iter(of_known or compounds))
            message = (
                f"{first_use(name)}: {name!r} is taken as one class, but looks like several labels. Pass "
                f'Manifest(..., label_separator={sign.strip() or sign!r}), or target_kind="class" if it is one.'
            )
            warnings.warn(message, FastloadWarning, stacklevel=2)
            return
