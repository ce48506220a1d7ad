"""Points in time: numbers, or dates as programs and spreadsheets write them."""

import warnings

import numpy as np
import pandas as pd

from lightning_fastload.core.errors import DataError
from lightning_fastload.tables.numbers import GAP_WORDS, Where

_YEAR_FIRST = r"^([0-9]{4})[-/.] ?([0-9]{1,2})[-/.] ?([0-9]{1,2})\.?((?:[T ].*)?)$"
_YEAR_LAST = r"^([0-9]{1,2})([-/.]) ?([0-9]{1,2})[-/.] ?([0-9]{4}),?((?:[T ].*)?)$"
_MONTH_ALONE = r"[0-9]{4}-[0-9]{2}"
_NAMED_MONTH = (
    r"(?i)(?=.*\b[0-9]{4}\b)(?=.*\b[0-9]{1,2}(st|nd|rd|th)?\b).*(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec).*"
)


def parse_dates(cells: pd.Series, where: Where) -> np.ndarray:
    """As `seconds_of` gives them, from text. A date without a zone is taken as UTC.

    Raises:
        DataError: A cell is empty or no date, or the cells do not tell whether the day or the month comes first.
    """
    codes, distinct = pd.factorize(cells.astype(object), use_na_sentinel=False)
    text = pd.Series(distinct, dtype=object).fillna("").astype(str).str.replace(r"\s+", " ", regex=True).str.strip()

    def place(chosen: pd.Series) -> str:
        return where(int((codes == chosen.argmax()).argmax()))

    def quote(chosen: pd.Series) -> str:
        return f"{place(chosen)}: {text[chosen.argmax()]!r:.80}"

    if (missing := text.str.lower().isin(["", "nan", "nat", *GAP_WORDS])).any():
        raise DataError(f"{place(missing)}: the time is missing.")
    first, mark, second, year, rest = (column for _, column in text.str.extract(_YEAR_LAST).items())
    days_first, months_first = first.astype(float) > 12, second.astype(float) > 12
    if days_first.any() and months_first.any():
        raise DataError(f"{quote(days_first)} has its day first, but {quote(months_first)} its month. Use YYYY-MM-DD.")
    # Nobody puts the month first between full stops.
    doubtful = mark.isin(["-", "/"]) & (first.astype(float) != second.astype(float))
    if doubtful.any() and not days_first.any() and not months_first.any():
        raise DataError(f"{quote(doubtful)} could have its day or its month first. Write dates as YYYY-MM-DD.")
    day, month = (second, first) if months_first.any() else (first, second)
    parts = text.str.extract(_YEAR_FIRST).fillna(pd.DataFrame({0: year, 1: month, 2: day, 3: rest}))
    is_numeric, parts = parts[0].notna(), parts.fillna("").astype(str)
    iso = text.mask(is_numeric, parts[0] + "-" + parts[1].str.zfill(2) + "-" + parts[2].str.zfill(2) + parts[3])
    # Only whole dates go on, since pandas would complete others from today's.
    if not (whole := is_numeric | text.str.fullmatch(_MONTH_ALONE) | text.str.fullmatch(_NAMED_MONTH)).all():
        raise DataError(f"{quote(~whole)} is neither a number nor a date with its full year, such as 2024-01-31.")
    seconds = _parsed(iso, "ISO8601")
    # The lenient parser is slow, and would take a month above 12 for the day.
    others = np.isnan(seconds) & (~is_numeric | parts[1].str.zfill(2).between("01", "12")).to_numpy()
    seconds[others] = _parsed(iso[others], "mixed")
    if (unread := pd.Series(np.isnan(seconds))).any():
        raise DataError(f"{quote(unread)} is not a valid date.")
    return _whole_if_possible(seconds)[codes]


def seconds_of(dates: np.ndarray, where: Where) -> np.ndarray:
    """The seconds since 1970 of NumPy's dates: int64, or float64 if any has a fraction."""
    if (missing := np.isnat(dates)).any():
        raise DataError(f"{where(int(missing.argmax()))}: the time is missing.")
    return _whole_if_possible(_seconds(dates))


def _parsed(text: pd.Series, form: str) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About zones that it does not know.
        dates = pd.to_datetime(text.astype(object), format=form, errors="coerce", utc=True)
    return _seconds(dates.dt.tz_localize(None).to_numpy())


def _seconds(dates: np.ndarray) -> np.ndarray:
    return (dates.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _whole_if_possible(seconds: np.ndarray) -> np.ndarray:
    return seconds if (seconds % 1).any() else seconds.astype(np.int64)
