from datetime import datetime, timezone

import pandas as pd
import pytest

from lightning_fastload import FastloadError
from lightning_fastload.tables.dates import parse_dates

MOMENTS = [
    datetime(*parts, tzinfo=timezone.utc) for parts in ((1872, 11, 30, 15, 4), (2024, 2, 1, 0, 0), (2024, 2, 1, 0, 0))
]


def parsed(*cells):
    return parse_dates(pd.Series(cells), "line {}".format).tolist()


@pytest.mark.parametrize(
    "form",
    [
        *(
            "%Y-%m-%d %H:%M",
            "%Y-%m-%dT%H:%M:%SZ",
            "%Y-%m-%dT%H:%M:%S.000+00:00",
            "%Y/%-m/%-d %H:%M",
            "%Y-%m-%d %H:%M UTC",
        ),
        *("%d.%m.%Y %H:%M", "%d/%m/%Y %H:%M", "%-m/%-d/%Y %-I:%M %p", "%m-%d-%Y  %H:%M:%S", "%d/%m/%Y, %H:%M"),
        *("%d %b %Y %H:%M", "%B %d, %Y %H:%M", "%d-%b-%Y %H:%M", "%a, %d %b %Y %H:%M:%S GMT"),
    ],
)
def test_every_usual_spelling_gives_the_same_seconds(form):
    assert parsed(*(moment.strftime(form) for moment in MOMENTS)) == [moment.timestamp() for moment in MOMENTS]


def test_zones_fractions_months_and_full_stops():
    assert parsed("1970-01-01T02:00:00+02:00", "1970-01-01 00:00:01.25", "1970-02") == [0, 1.25, 31 * 86_400]
    assert parsed("02.01.1970") == [86_400]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "line 1: '01/02/2024' could have its day or its month first"),
        (["13/01/2024", "01/13/2024"], "line 0: .* has its day first, but line 1: .* its month"),
        (["2024-01-01", "2024-01-01", "N/A"], "line 2: the time is missing"),
        (["2024-01-01", None], "line 1: the time is missing"),
        (["2024-02-30"], "'2024-02-30' is not a valid date"),
        (["2024-13-01"], "'2024-13-01' is not a valid date"),
        *(
            ([cell], "neither a number nor a date with its full year")
            for cell in ("1/13/24", "now", "12:30", "March 2024")
        ),
    ],
)
def test_what_is_no_clear_date_is_refused_with_its_place(cells, message):
    with pytest.raises(FastloadError, match=message):
        parsed(*cells)
