"""Text files of `path label` lines, where both may hold spaces: the path ends with its suffix."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import pandas as pd

from lightning_fastload.core.errors import DataError
from lightning_fastload.core.splits import split_named
from lightning_fastload.sources.formats.manifests.columns import names_several_splits
from lightning_fastload.sources.formats.manifests.names import LABEL_NAMES, PATH_NAMES, SPLIT_NAMES
from lightning_fastload.tables.table import Table
from lightning_fastload.tables.text import PADDING

LIST_SUFFIXES = (".txt", ".lst", ".list", "")

# A first row that must not pass for a title, such as "a.heic 3".
_OTHER_FILE = re.compile(r"[^\s,;|]+\.[A-Za-z][A-Za-z0-9]{1,3} +[^\s,;|]+$")
_NUMBERS = r"[-+0-9.eE ]*"
_LONGEST_TITLE_LINES = 99
_ROWS_AT_ONCE = 1 << 16

_Line = tuple[int, str]


def read_list(
    pieces: Iterable[bytes], path: str, endings: tuple[str, ...], exists: Callable[[str], bool]
) -> Iterator[Table] | None:
    """Pieces with the columns "path" and "label". None for any other table."""
    ending = "|".join(map(re.escape, endings))
    pattern = re.compile(rf'(?i)"?([^\t"]+?(?:{ending})(?:\?[^\s"]*)?)"?(?:\s+"?([^\t,;|][^\t]*?)"?)?')
    lines, title = _lines(pieces), list[str]()
    for number, line in lines:
        if (match := pattern.fullmatch(line)) and not re.search("[,;|]", match[1].partition("?")[0]):
            values = (match[2] or "").split()
            fits_title = len(values) > 1 and len(values) in (len(title), len(title) - 1)
            names_columns = fits_title and re.fullmatch(_NUMBERS, match[2])
            is_numbered = re.match(r"[0-9]+ ", match[1]) and not exists(match[1])
            if names_columns or is_numbered:
                return None
            return _tables(chain([(number, line)], lines), pattern, path, endings)
        if _OTHER_FILE.match(line):
            raise _no_path(path, number, line, endings)
        title = re.split(r"[\s,;|]+", line.lower())
        is_header = not set(title).isdisjoint(PATH_NAMES) and not set(title).isdisjoint(LABEL_NAMES + SPLIT_NAMES)
        has_path = re.search(f"({ending})\\b", line, re.IGNORECASE)
        if (is_header and title[1:] != ["label"]) or has_path or number > _LONGEST_TITLE_LINES:
            break
    return None


def with_columns(table: Table) -> Table:
    """What follows the paths, once all of it is known: a split, a label or several numbers."""
    frame = table.frame.copy()
    if all(split_named(rest.rpartition(" ")[2]) and " " in rest for rest in frame["label"]):
        frame[["label", "split"]] = frame["label"].str.rsplit(n=1, expand=True)
    if frame["label"].str.contains(" ").any() and frame["label"].str.fullmatch(_NUMBERS).all():
        frame["label"] = frame["label"].str.split()
    if (frame["label"] == "").all():
        del frame["label"]
    elif "split" not in frame and names_several_splits(frame["label"]):
        frame = frame.rename(columns={"label": "split"})
    return replace(table, frame=frame)


def _lines(pieces: Iterable[bytes]) -> Iterator[_Line]:
    every = (line for piece in pieces for line in piece.decode().removesuffix("\n").split("\n"))
    stripped = ((number, line.strip(PADDING)) for number, line in enumerate(every, 1))
    return ((number, line) for number, line in stripped if line and not line.startswith("# "))


def _tables(lines: Iterator[_Line], pattern: re.Pattern[str], path: str, endings: tuple[str, ...]) -> Iterator[Table]:
    while some := dict(islice(lines, _ROWS_AT_ONCE)):
        rows = []
        for number, line in some.items():
            if (match := pattern.fullmatch(line)) is None:
                raise _no_path(path, number, line, endings)
            rows.append(match.groups(""))
        yield Table(pd.DataFrame(rows, pd.Index(list(some), name="line"), ["path", "label"]), path)


def _no_path(path: str, number: int, line: str, endings: tuple[str, ...]) -> DataError:
    return DataError(f"{path}, line {number}: {line[:80]!r} is not a path that ends in {', '.join(endings)}.")
