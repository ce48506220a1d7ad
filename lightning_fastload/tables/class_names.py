"""Classes that people typed: which spellings are one name, and which names are probably slips."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.tables.labels import Labels, look_of, warn_of_compounds, warn_of_slips
from lightning_fastload.tables.numbers import GAP_WORDS, INTEGER, NUMERAL, Where

_FULL_WIDTH = str.maketrans({code: code - 0xFEE0 for code in range(0xFF0B, 0xFF1A)})  # Digits, signs and marks.
_MOST_SLIPS = 2


@dataclass(frozen=True)
class TargetRules:
    """What the user has said about the targets, and how their kind of data differs from a manifest."""

    kind: str | None = None
    separator: str | None = None
    """What separates several labels within one cell."""
    classes: tuple[str, ...] = ()
    """Those that are known already."""
    commas_separate: bool = False
    """Whether "1,5" is two numbers."""
    partly_labelled: bool = False
    """Whether gaps are usual, as among a graph's nodes. Words such as NA among numbers then mean no label."""
    settles_doubts: bool = False
    """For data whose user cannot state `kind`: whole numbers are classes, with -1 for none, a list is a row of numbers,
    and any other text is one name, in which a run of spaces counts as one."""


def parse_names(
    codes: np.ndarray, texts: list[str], where: Where, rules: TargetRules, why_names: DataError | None = None
) -> Labels:
    """The class of each row, whose text is `texts[code]`.

    `where` names the first use of a text, by its position. `why_names` is the error from reading the texts as numbers,
    which is raised if most of them are fractions.
    """
    if rules.settles_doubts:
        known, spellings = set(rules.classes), {look_of(name): name for name in rules.classes}
        texts = [
            text if text in known else spellings.setdefault(look_of(text), " ".join(text.split())) for text in texts
        ]
    else:
        texts = list(map(respelled, texts))
        if rules.kind == "class" and all(re.fullmatch(r"(-?[0-9]+([.,]0+)?)?", text) for text in texts):
            texts = [re.sub(r"[.,]0+$", "", text) for text in texts]
    firsts: dict[str, int] = {}
    for position, name in enumerate(texts):
        if name:
            firsts.setdefault(name, position)
    if rules.kind is None and not rules.classes:
        _check_words_among_numbers(firsts, where, rules, why_names)
        if rules.settles_doubts:
            warn_of_slips(firsts, lambda name: where(firsts[name]))
        else:
            refuse_compounds(firsts, where)
            warn_of_compounds(firsts, lambda name: where(firsts[name]))
    return Labels(*merged(codes, texts), integers_are_indices=not rules.settles_doubts)


def _check_words_among_numbers(
    names: Mapping[str, int], where: Where, rules: TargetRules, why_names: DataError | None
) -> None:
    """One slip would otherwise turn quantities into classes, or number all classes anew."""
    numerals = [name for name in names if NUMERAL.fullmatch(name)]
    words = [name for name in names if not NUMERAL.fullmatch(name)]

    def are_slips(odd: list[str]) -> bool:
        return 0 < len(odd) <= _MOST_SLIPS and len(odd) < len(names) - len(odd)

    def quote(name: str) -> str:
        return f"{where(names[name])}: {name!r}"

    if rules.settles_doubts:
        # A code such as 2e1 may be a name, so only digits and their marks are sure to be numbers.
        if are_slips(odd := [name for name in names if not re.fullmatch(r"[-+]?[0-9][0-9.,]*", name)]):
            raise DataError(
                f"{quote(odd[0])} stands among numbers. Correct it, or leave the cell empty. If it is a class, list "
                "all classes with classes=."
            )
    elif numerals:
        # A spreadsheet's errors start with #.
        gaps = [word for word in words if word.lower() in (*GAP_WORDS, "nan", "inf", "-inf") or word[0] == "#"]
        if gaps and len(words) <= _MOST_SLIPS:
            raise DataError(
                f"{quote(gaps[0])} stands among numbers. Leave the cell empty if there is no label, or pass "
                'Manifest(..., target_kind="class") if it is a class.'
            )
        if why_names and sum(not INTEGER.fullmatch(name) for name in numerals) > len(words):
            raise why_names
    if are_slips(words):
        message = f"{quote(words[0])} is no integer, so all labels are taken as names and numbered anew."
        warnings.warn(message, FastloadWarning, stacklevel=2)


def refuse_compounds(names: Mapping[str, int], where: Where) -> None:
    """`names` gives each name's position, for `where`."""
    known = set(names)
    for mark in ";|, ":
        compounds = {name: {piece.strip() for piece in name.split(mark)} for name in names if mark in name}
        uses = Counter(chain(known, *compounds.values()))
        for name, pieces in compounds.items():
            # Commas and spaces are at home in a name, so they need better evidence.
            if pieces <= known or (mark in ";|" and any(uses[piece] > 1 for piece in pieces)):
                raise DataError(
                    f"{where(names[name])}: {name!r} looks like several labels. Pass "
                    f'Manifest(..., label_separator={mark!r}), or target_kind="class" if it is one.'
                )
    if record := next((name for name in names if name.startswith("{") and name.endswith("}")), None):
        raise DataError(f"{where(names[record])}: {record!r} is a record. Give the label a column of its own.")


def respelled(name: str) -> str:
    """East Asian keyboards type wide digits, and macOS writes an accent as a character of its own."""
    if name.isascii():
        return name
    narrow = name.translate(_FULL_WIDTH)
    return narrow if NUMERAL.fullmatch(narrow) else unicodedata.normalize("NFC", name)


def merged(codes: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """One code for names that are the same, and `UNLABELLED` for the empty one."""
    numbers: dict[str, int] = {}
    kept = [numbers.setdefault(name, len(numbers)) if name else UNLABELLED for name in names]
    return np.array(kept, np.int64)[codes], list(numbers)
