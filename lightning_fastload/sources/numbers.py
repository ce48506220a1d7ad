"""Reads a column of text as numbers, whichever way a spreadsheet's locale wrote them."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_fastload.core.errors import DataError

_GAPS = "[ \u00a0\u2009\u202f'\u2019]"
_EXPONENT = "([eE][-+]?[0-9]+)?"
_SPACED = f"[1-9][0-9]{{0,2}}({_GAPS}[0-9]{{3}})+"
_WITH_POINT = rf"^[-+]?(([0-9]+|[1-9][0-9]{{0,2}}(,[0-9]{{3}})+|{_SPACED})(\.[0-9]*)?|\.[0-9]+){_EXPONENT}$"
_WITH_COMMA = rf"^[-+]?([0-9]+|[1-9][0-9]{{0,2}}(\.[0-9]{{3}})+|{_SPACED})(,[0-9]+)?{_EXPONENT}$"
_NOT_FINITE = r"(?i)^([-+]?(nan|inf|infinity))?$"
_DOUBTFUL_MARKS = {True: "[.]", False: ",", None: "[.,]"}


class NotNumbersError(DataError):
    """The column holds text that is no number in any locale."""


def parse_numbers(cells: pd.Series, where: Callable[[int], str], decimal_comma: bool | None = False) -> np.ndarray:
    """int64 if every cell is an integer, else float64 with NaN for the empty ones.

    `where` names the cell at a position. `decimal_comma` says that other columns of the table have one; None that
    the table's locale might.
    """
    original = pa.array(cells, pa.large_string())
    text = pc.replace_substring(original, "\u2212", "-")
    if not _all(_matches(text, r"^-?[0-9]+$")):
        special = _matches(text, _NOT_FINITE)
        point, comma = _matches(text, _WITH_POINT) | special, _matches(text, _WITH_COMMA) | special

        def quote(mask: np.ndarray) -> str:
            position = int(mask.argmax())
            return f"{where(position)}: {original[position].as_py()!r}"

        if not _all(point | comma):
            raise NotNumbersError(f"{quote(~(point | comma))} is not a number.")
        if not _all(point) and not _all(comma):
            raise DataError(f"{quote(~point)} has a decimal comma, but {quote(~comma)} a point. Use one of the two.")
        if _all(point) and _all(comma) and (open_to_doubt := _matches(text, _DOUBTFUL_MARKS[decimal_comma])).any():
            raise DataError(
                f"{quote(open_to_doubt)} could have a decimal mark or a thousands separator. "
                "Remove the thousands separators, or add a zero to the decimals."
            )
        if not _all(point) or (decimal_comma and _all(comma)):
            text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
        text = pc.replace_substring_regex(text, rf"^\+|,|{_GAPS}", "")
        if not _all(_matches(text, r"^-?[0-9]+$")):
            return pc.cast(pc.if_else(pc.equal(text, ""), "nan", text), pa.float64()).to_numpy(zero_copy_only=False)
    try:
        return pc.cast(text, pa.int64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        position = int(np.argmax(pc.utf8_length(text)))
        raise NotNumbersError(f"{where(position)}: {original[position].as_py()!r} does not fit 64 bits.") from None


def has_decimal_comma(cells: pd.Series) -> bool:
    """Whether the cells are numbers that make sense only with a decimal comma."""
    return _fit_only(cells, _WITH_COMMA, _WITH_POINT)


def has_decimal_point(cells: pd.Series) -> bool:
    return _fit_only(cells, _WITH_POINT, _WITH_COMMA)


def _fit_only(cells: pd.Series, pattern: str, rival: str) -> bool:
    if not len(cells) or not _all(_matches(pa.array(cells[:20], pa.large_string()), f"{pattern}|^$")):
        return False
    text = pa.array(cells, pa.large_string())
    return _all(_matches(text, f"{pattern}|^$")) and not _all(_matches(text, f"{rival}|^$"))


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def _all(mask: np.ndarray) -> bool:
    return bool(mask.all())
