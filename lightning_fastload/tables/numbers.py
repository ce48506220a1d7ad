"""The one parser of numbers: from text, whichever way a spreadsheet's locale wrote them."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_fastload.core.errors import DataError

Where = Callable[[int], str]
"""Names the place of the value at a position, for messages."""

FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
GAP_WORDS = ("na", "n/a", "#n/a", "null", "none", "?", "-")
BRACKETS = "[]() ,"

_SPACES = "[ \u00a0\u2009\u202f'\u2019]"
_EXPONENT = "([eE][-+]?[0-9]+)?"
_SPACED = f"[1-9][0-9]{{0,2}}({_SPACES}[0-9]{{3}})+"
_WITH_POINT = rf"^[-+]?(([0-9]+|[1-9][0-9]{{0,2}}(,[0-9]{{3}})+|{_SPACED})(\.[0-9]*)?|\.[0-9]+){_EXPONENT}$"
_WITH_COMMA = rf"^[-+]?([0-9]+|[1-9][0-9]{{0,2}}(\.[0-9]{{3}})+|{_SPACED})(,[0-9]+)?{_EXPONENT}$"
_PLAIN = rf"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}|nan|inf)$"
_DOUBTFUL_MARKS = {True: "[.]", False: ",", None: "[.,]"}

INTEGER = re.compile(r"-?[0-9]+")
NOT_FINITE = "[-+]?(nan|inf|infinity)"
NUMERAL = re.compile(rf"[-+\u2212]?([0-9]([0-9.,]|[\s'\u2019](?=[0-9]{{3}}))*|\.[0-9]+){_EXPONENT}")
"""What looks like a number, even if its marks fit no locale."""


class NotNumbersError(DataError):
    """The column holds text that is no number in any locale."""


def parse_numbers(cells: pd.Series, where: Where, decimal_comma: bool | None = False) -> np.ndarray:
    """int64 if every cell is an integer, else float64 with NaN for the empty ones.

    `decimal_comma` says that other columns of the table have one; None that the table's locale might.
    """
    original = pa.array(cells, pa.large_string())

    def quote(position: int) -> str:
        return f"{where(position)}: {original[position].as_py()!r}"

    text = pc.replace_substring(original, "\u2212", "-")
    if not _are_integers(text):
        text = _without_locale(text, quote, decimal_comma)
        if not _are_integers(text):
            return _floats(pc.if_else(pc.equal(text, ""), "nan", text))
    try:
        return pc.cast(text, pa.int64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        raise NotNumbersError(f"{quote(int(np.argmax(pc.utf8_length(text))))} does not fit 64 bits.") from None


def parse_vectors(cells: pd.Series, where: Where) -> np.ndarray:
    """float64 (N, K) from cells such as "[1, 2.5]" or "1 2.5". As commas and spaces separate, no locale applies."""
    lists = pc.split_pattern_regex(pc.utf8_trim(pa.array(cells, pa.large_string()), BRACKETS), r"[\s,;|]+")
    items = lists.flatten()
    if not (plain := _matches(items, _PLAIN)).all():
        row = pc.list_parent_indices(lists)[int(plain.argmin())].as_py()
        raise NotNumbersError(f"{where(row)}: {cells.iloc[row]!r:.80} is not a list of numbers.")
    lengths = pc.list_value_length(lists).to_numpy()
    if (uneven := lengths != lengths[0]).any():
        row = int(uneven.argmax())
        raise DataError(f"{where(row)}: {lengths[row]} numbers, where the first row has {lengths[0]}.")
    return _floats(items).reshape(len(cells), -1)


def _without_locale(text: pa.Array, quote: Where, decimal_comma: bool | None) -> pa.Array:
    """With a decimal point, and without thousands separators."""
    special = _matches(text, f"(?i)^({NOT_FINITE})?$")
    point, comma = _matches(text, _WITH_POINT) | special, _matches(text, _WITH_COMMA) | special
    if not (either := point | comma).all():
        raise NotNumbersError(f"{quote(int(either.argmin()))} is not a number.")
    if not point.all() and not comma.all():
        raise DataError(
            f"{quote(int(point.argmin()))} has a decimal comma, but {quote(int(comma.argmin()))} a point. "
            "Use one of the two."
        )
    if point.all() and comma.all() and (doubtful := _matches(text, _DOUBTFUL_MARKS[decimal_comma])).any():
        raise DataError(
            f"{quote(int(doubtful.argmax()))} could have a decimal mark or a thousands separator. "
            "Remove the thousands separators, or add a zero to the decimals."
        )
    if not point.all() or (decimal_comma and comma.all()):
        text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    return pc.replace_substring_regex(text, rf"^\+|,|{_SPACES}", "")


def has_decimal_comma(cells: pd.Series) -> bool:
    """Whether the cells are numbers that make sense only with a decimal comma."""
    return _fit_only(cells, _WITH_COMMA, _WITH_POINT)


def has_decimal_point(cells: pd.Series) -> bool:
    return _fit_only(cells, _WITH_POINT, _WITH_COMMA)


def _fit_only(cells: pd.Series, pattern: str, rival: str) -> bool:
    if not len(cells) or not _matches(pa.array(cells[:20], pa.large_string()), f"{pattern}|^$").all():
        return False
    text = pa.array(cells, pa.large_string())
    return bool(_matches(text, f"{pattern}|^$").all() and not _matches(text, f"{rival}|^$").all())


def _are_integers(text: pa.Array) -> bool:
    return bool(_matches(text, f"^{INTEGER.pattern}$").all())


def _floats(plain: pa.Array) -> np.ndarray:
    return pc.cast(plain, pa.float64()).to_numpy(zero_copy_only=False)


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)
