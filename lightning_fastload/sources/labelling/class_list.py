"""The classes that a user gives: a list, or a file with a name on each line."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.sources.table_file import table_bytes
from lightning_fastload.tables.text import PADDING, as_utf8, table_suffix

Classes = Sequence[str] | str | os.PathLike[str]

_NUMBER_FIRST = re.compile(r'"?([0-9]{1,9})"?(?:\s*[,;:|\t]\s*|[.)]?\s+)(.+)')
_NUMBER_LAST = re.compile(r'(.+?)(?:\s*[,;:|\t]\s*|\s+)"?([0-9]{1,9})"?')
_HEADER = re.compile(r"(?i)(\W*(class|label|category)?[ _]?(id|index|idx|number|name|class|label)s?\W*){2}")
_NAME_COLUMNS = ("name", "class_name", "label_name", "category_name", "class", "category", "label")
_NUMBER_COLUMNS = ("id", "class_id", "label_id", "category_id", "index", "class_index", "idx", "number", "label")


class ClassList(list[str]):
    """Names in the order of their indices."""

    numbers: list[str] | None = None
    """What a table's integer labels call them, if their file says so. It need not count from 0."""
    codes: list[str] | None = None
    """Each name's first word, if that is an id such as n01440764, which labels may then use."""


def check_classes(classes: Classes | None) -> ClassList | None:
    if classes is None or isinstance(classes, ClassList):
        return classes
    if isinstance(classes, str | os.PathLike):
        return read_classes(os.fspath(classes))
    if isinstance(classes, bytes | set | frozenset | dict) or not isinstance(classes, Iterable):
        raise ConfigError(f"classes must be a list of names in the order of their indices, or a file, not {classes!r}.")
    names = ClassList(map(str, classes))
    if twice := _twice(names):
        raise ConfigError(f"classes names {twice!r} more than once.")
    return names or None


def read_classes(path: str) -> ClassList:
    try:
        text = as_utf8(table_bytes(path), path).decode()
    except DataError as error:
        raise ConfigError(f"classes must be a list of names, or a file with one on each line. {error}") from error
    suffix = table_suffix(path)
    lines = _json_lines(text, path) if suffix == ".json" else text.split("\n")
    if suffix in (".csv", ".tsv"):
        lines = _table_lines(text, path) or lines
    lines = [line for each in lines if (line := each.strip(PADDING + ",;")) and not line.startswith("# ")]
    numbered = _numbered(lines[1:] if lines and _HEADER.fullmatch(lines[0]) else lines, path)
    names = ClassList(map(_unquoted, lines if numbered is None else numbered.values()))
    if not names:
        raise DataError(f"{path} names no class.")
    codes = [name.split()[0] for name in names]
    if twice := _twice(names):
        raise DataError(f"{path} names the class {twice!r} more than once. Give each class a name of its own.")
    names.numbers = None if numbered is None else list(map(str, numbered))
    names.codes = codes if not _twice(codes) and all(re.search("[0-9]", code) for code in codes) else None
    return names


def _numbered(lines: list[str], path: str) -> dict[int, str] | None:
    """The names in the order of their numbers. None if the numbers are part of the names, as in "7 Up"."""
    for pattern, order in ((_NUMBER_FIRST, (1, 2)), (_NUMBER_LAST, (2, 1))):
        matches = list(map(pattern.fullmatch, lines))
        pairs = [(int(match[order[0]]), match[order[1]]) for match in matches if match]
        if not pairs or min(pairs)[0] > 1 or (pattern is _NUMBER_LAST and _twice([name for _, name in pairs])):
            continue
        if len(pairs) == len(lines):
            if twice := _twice([str(number) for number, _ in pairs]):
                raise DataError(f"{path} gives the number {twice} to several classes.")
            return dict(sorted(pairs))
        if pattern is _NUMBER_FIRST and len(pairs) > 0.75 * len(lines):
            raise DataError(f"{path}: {lines[matches.index(None)]!r:.80} has no number, unlike the other classes.")
    return None


def _table_lines(text: str, path: str) -> list[str] | None:
    """None unless a header tells which column has the names."""
    from lightning_fastload.tables.parse import parse_table  # pandas is slow to import.

    try:
        table = parse_table(text.encode(), path, expected=(*_NAME_COLUMNS, *_NUMBER_COLUMNS), header=True)
    except DataError:
        return None  # Lines such as "0,tench, Tinca tinca" are no table.
    name, number = table.find(*_NAME_COLUMNS), table.find(*_NUMBER_COLUMNS)
    if name is None or (number in (None, name) and len(table.names) > 1):
        return None
    if number is None or number == name:
        return table.values(name)
    pairs = zip(table.values(number), table.values(name), strict=True)
    return [f"{key.removesuffix('.0')} {each}" for key, each in pairs]


def _json_lines(text: str, path: str) -> list[str]:
    """From a list of names, or a mapping between names and numbers."""
    try:
        value: Any = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from error
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return [f"{number}\t{name}" for number, name in enumerate(value)]
    if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
        value = {key: " ".join(map(str, each)) for key, each in value.items()}  # Keras's {"0": ["n01440764", "tench"]}.
    if isinstance(value, dict) and all(isinstance(each, str | int) for each in value.values()):
        by_number = all(map(str.isdigit, value))
        return [f"{key}\t{each}" if by_number else f"{each}\t{key}" for key, each in value.items()]
    raise DataError(f"{path} holds neither a list of class names nor a mapping between names and numbers.")


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name


def _twice(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
