"""Finds the delimiter, the header and the first row of data in the top of a text table."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.tables.text import PADDING

BLANKS = " "
"""The delimiter that stands for any run of spaces and tabs."""
NO_DELIMITER = "\x1f"

_DELIMITERS = ("\t", ";", ",", "|")
_LONGEST_TITLE_ROWS = 30
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")
_FILE_NAME = re.compile(
    r"(?i).+\.(jpe?g|jfif|jp2|png|webp|avif|heic|bmp|tiff?|gif|p[pgbn]m|mp4|m4v|mkv|webm|avi|mov|mpe?g|flv|wmv)|https?://\S+"
)
_MOST_FULL_TITLE_ROWS = 2

Row = tuple[int, list[str]]
"""The number of a row's first line, and its cells."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str] | None
    width: int
    first_line: int
    """The number of the first line that may hold data."""
    sample: list[list[str]]


def folded(name: object) -> str:
    """A column's name without the case and the spacing that differ between exports."""
    return re.sub(r"[\s_-]+", "_", str(name).strip(PADDING).casefold())


def split_rows(lines: Iterable[str], delimiter: str, first_line: int, path: str) -> Iterator[Row]:
    """The rows that are not empty, with stripped cells."""
    pending: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            pending.append(line.replace("\t", " ").strip(" \n") + "\n" if delimiter == BLANKS else line)
            yield pending[-1]

    try:
        for cells in csv.reader(remembered(), delimiter=delimiter, skipinitialspace=True):
            if len(pending) > 1:
                # Only strict parsing tells a cell with a line break from a stray quote that swallows rows.
                list(csv.reader(pending, delimiter=delimiter, skipinitialspace=True, strict=True))
            cells = [cell.strip(PADDING) for cell in cells]
            if any(cells):
                yield first_line, cells
            first_line += len(pending)
            pending.clear()
    except csv.Error as error:
        raise DataError(
            f"{path}, line {first_line}: a quote is not closed, or a cell is too long ({error}): {pending[0][:80]!r}."
        ) from error


def find_layout(lines: list[str], path: str, expected: Collection[str], header: bool | None) -> Layout:
    wanted = {folded(name) for name in expected}
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE):
        delimiter, lines = declared[1], ["\n", *lines[1:]]
    else:
        delimiter = _find_delimiter(lines, path, wanted)
    rows = _top_rows(lines, delimiter)
    while rows and _is_comment(rows[0][1]):
        line, cells = rows[0]
        # NumPy and SNAP write the header as the last comment.
        is_row_counter = cells[0] == "#" and delimiter != BLANKS
        names = cells if is_row_counter else [name for name in (cells[0].lstrip("#% "), *cells[1:]) if name]
        after = rows[1][1] if len(rows) > 1 else []
        if not _is_comment(after) and _hits(names, wanted) > _hits(after, wanted) and len(names) == len(after):
            rows[0] = line, names
            break
        if _FILE_NAME.fullmatch(cells[0]) and not cells[0].startswith(("# ", "% ")):
            break
        del rows[0]
    if not rows:
        list(split_rows(lines, delimiter, 1, path))  # Raises if a quote is the cause.
        raise DataError(f"{path} holds no rows.")
    if delimiter == BLANKS and header is not False and (layout := _below_a_count(rows)):
        return layout
    rows = rows[_title_length([cells for _, cells in rows], wanted) :]
    (line, top), below = rows[0], [cells for _, cells in rows[1:]]
    if header is None:
        header = _is_header(top, below, wanted, f"{path}, line {line}")
    sample = [cells for _, cells in (rows[1:] if header else rows)]
    if header:
        return Layout(delimiter, top, len(top), line + 1 + sum(cell.count("\n") for cell in top), sample)
    return Layout(delimiter, None, max(len(top), _commonest(map(len, sample))), line, sample)


def _top_rows(lines: list[str], delimiter: str) -> list[Row]:
    rows = []
    try:
        for row in split_rows(lines, delimiter, 1, ""):
            rows.append(row)
    except DataError:
        pass  # The wrong delimiter, or a quoted cell that goes on past `lines`. Reading the body reports the rest.
    return rows


def _find_delimiter(lines: list[str], path: str, wanted: set[str]) -> str:
    scores: dict[str, tuple[int, float]] = {}
    for delimiter in (*_DELIMITERS, BLANKS):
        every = [cells for _, cells in _top_rows(lines, delimiter)]
        rows = [cells for cells in every if not _is_comment(cells)] or every
        width = _commonest(map(len, rows))
        named = max((_hits(cells, wanted) for cells in rows[:_LONGEST_TITLE_ROWS] if len(cells) > 1), default=0)
        even = sum(len(cells) == width for cells in rows) / len(rows) if width > 1 else 0
        if delimiter == BLANKS:
            # Spaces are also part of names and titles, so they count only where nothing else does.
            last = rows[1:][-3:] or rows
            numeric = all(_NUMBER.fullmatch(cell) for cells in last for cell in cells)
            plausible = numeric or not re.search(r"\.[ct]sv(\.gz)?$", path, re.IGNORECASE)
            one_column = any(folded(line) in wanted for line in lines[:_LONGEST_TITLE_ROWS])
            if not scores and plausible and not one_column and even >= 0.5:
                return BLANKS
        elif named > 1 or even >= 0.5 or (named and even):
            scores[delimiter] = (named, even)
    return max(scores, key=scores.__getitem__, default=NO_DELIMITER)


def _title_length(rows: list[list[str]], wanted: set[str]) -> int:
    """How many rows stand above the header, or above the data where there is no header."""
    usual = _commonest(_used_width(cells) for cells in rows)
    top = rows[:_LONGEST_TITLE_ROWS]
    hits = [_hits(cells, wanted) for cells in top]
    hits = [0 if count and _stands_among_data(rows, number, usual) else count for number, count in enumerate(hits)]
    best = hits.index(max(hits))
    if hits[best] > 1:
        return best
    for number, cells in enumerate(top):
        is_data = _NUMBER.fullmatch(cells[0]) or _FILE_NAME.fullmatch(cells[0])
        if usual == 1 and not is_data and number < best:
            continue
        if is_data or (_used_width(cells) >= usual and (number >= best or sum(map(bool, cells)) > 1)):
            return number
        if hits[number] and len(cells) > 1 and number == best and _used_width(cells) > 1:
            return number
    return 0


def _stands_among_data(rows: list[list[str]], number: int, usual: int) -> bool:
    """Whether a row with the names of columns has rows above it that are no title."""
    above = [cells for cells in rows[:number] if _used_width(cells) == usual and all(cells[:usual])]
    below = [cells for cells in rows[number + 1 :] if cells != rows[number]]
    if not above or (usual == 1 and not any(_kind(cells[0]) for cells in above)):
        return False
    if any(_kind(cell) for cell in rows[number]) and not _is_over_other_kinds(rows[number], below):
        return True
    if any(map(_kind, (cell for cells in below[:1] for cell in cells))):
        # Files that were joined end to end may repeat a header that the first one lacks.
        return any(list(map(_kind, cells)) == list(map(_kind, below[0])) for cells in above if _kind(cells[0]))
    values = {cell for cells in (*below, rows[number]) for cell in cells}
    return len(above) > _MOST_FULL_TITLE_ROWS or any(cell in values for cells in above for cell in cells[:usual])


def _kind(cell: str) -> str:
    return "number" if _NUMBER.fullmatch(cell) else "file" if _FILE_NAME.fullmatch(cell) else ""


def _is_over_other_kinds(top: list[str], below: list[list[str]]) -> bool:
    """Whether a word stands above a column of numbers or files."""
    for number, cell in enumerate(top):
        column = [cells[number] for cells in below if number < len(cells) and cells[number]]
        if (
            column
            and all(map(_kind, column))
            and cell
            and not _kind(cell)
            and cell.lower() not in ("nan", "inf", "-inf")
        ):
            return True
    return False


def _below_a_count(rows: list[Row]) -> Layout | None:
    """As in CelebA's lists: perhaps the number of rows, then a header that may lack a name for the files."""
    has_count = len(rows) > 1 and len(rows[0][1]) == 1
    (line, names), *below = rows[1:] if has_count else rows
    kinds = [_kind(cell) for _, cells in below[:1] for cell in cells]
    if any(map(_kind, names)) or len(kinds) < 3 or kinds != ["file", *["number"] * (len(kinds) - 1)]:
        return None
    names = ["path", *names] if len(names) == len(kinds) - 1 else names
    return (
        Layout(BLANKS, names, len(names), line + 1, [cells for _, cells in below]) if len(names) == len(kinds) else None
    )


def _is_header(top: list[str], below: list[list[str]], wanted: set[str], where: str) -> bool:
    if any(_FILE_NAME.fullmatch(cell) for cell in top):
        return False
    if not top[0] and below and all(cells[0] for cells in below):
        return True
    below = [cells for cells in below if cells != top]
    if _is_over_other_kinds(top, below):
        return True
    values, hits = {cell for cells in below for cell in cells}, _hits(top, wanted)
    if not hits and any(_NUMBER.fullmatch(cell) or cell in values for cell in top if cell):
        return False
    # A class or a node may be called like a column.
    if hits and not all(_NUMBER.fullmatch(cell) or cell in values for cell in top if cell):
        recurs = any(cell in values for cell in top if cell)
        if not recurs or (hits > 1 and len(top) > 2):
            return True
    elif hits and hits < len(top):
        return False
    hint = f" Known column names: {', '.join(sorted(wanted))}." if wanted else ""
    message = f"{where}: {', '.join(top[:8])} is taken as the header. If it is data, add a header above it.{hint}"
    warnings.warn(message, FastloadWarning, stacklevel=2)
    return True


def _is_comment(cells: list[str]) -> bool:
    return bool(cells) and cells[0].startswith(("#", "%"))


def _hits(cells: list[str], wanted: set[str]) -> int:
    return len(wanted.intersection(map(folded, cells))) if wanted else 0


def _used_width(cells: list[str]) -> int:
    return max(number for number, cell in enumerate(cells, 1) if cell)


def _commonest(widths: Iterable[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)
