"""The lists of the usual video benchmarks, as their authors publish them."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.splits import SPLITS, any_split_named
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.labelling.class_list import read_classes
from lightning_fastload.sources.storage.paths import join
from lightning_fastload.sources.table_file import read_table, table_bytes
from lightning_fastload.tables.text import PADDING, as_utf8

if TYPE_CHECKING:
    from lightning_fastload.tables.table import Table

_HEAD_BYTES = 4096
_UCF_LIST = re.compile(r"(?i)(train|test)list[0-9]+\.txt")
_UCF_LINE = re.compile(r"(([^/]+)/[^/]+?\.\w+)(?:\s+([0-9]{1,9}))?")
_HMDB_LINE = re.compile(r"(.+?)\s+([012])")
_HMDB_SIDES = {"1": "train", "2": "test"}
_SOMETHING_LIST = re.compile(r"(?i)(.*?)(?:train|validation|test|test-answers)\.(?:json|csv)")
_SOMETHING_HEAD = re.compile(r'\W*(\[\s*\{\s*"id"\s*:\s*"?[0-9]+"?\s*(\}|,.*"template")|[0-9]+"?\s*(;|$))', re.M | re.S)
_SOMETHING_LINE = re.compile(r'"?([0-9]+)"?(?:\s*;\s*"?([^;]*?)"?)?')
_FRAMES_LINE = re.compile(r"([^,;\t]+?)(?:\s+[0-9]+)?\s+([0-9]{1,9})")


@dataclass
class VideoList:
    """One split of a list."""

    table: str
    """As in `Part`."""
    lines: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """Where each video usually lies, from the folder of all videos."""
    labels: list[str | int | None] = field(default_factory=list)
    classes: list[str] | None = None
    """In the order of their indices, if the dataset states one."""
    other_names: list[str] = field(default_factory=list)
    """What else the videos may be called."""
    columns: "Table | None" = None
    is_literal: bool = False
    """Whether the names are the very paths, so that no search is needed."""

    def add(self, line: int, name: str, label: str | int | None) -> None:
        self.lines.append(line)
        self.names.append(name)
        self.labels.append(label)


Reader = Callable[[Source], dict[str, VideoList]]


def reader_for(source: Source) -> Reader | None:
    """By the names of files, and by how they begin."""
    if source.is_folder:
        # A folder that has the videos too is read by its class folders.
        is_ucf = all(source.storage.find(join(source.path, name)) for name in ("classInd.txt", "trainlist01.txt"))
        reader = _ucf101_folder if is_ucf else _hmdb51 if _hmdb_files(source, "[0-9]") else None
        return reader if reader and not source.storage.subfolders(source.path) else None
    name = os.path.basename(source.path)
    if source.status is None or source.status.is_encoded or not name.lower().endswith((".txt", ".csv", ".json")):
        return None
    head = source.storage.read(source.path, 0, _HEAD_BYTES).replace(b"\0", b"").decode(errors="ignore").lower()
    first = next(filter(None, (line.strip(PADDING) for line in head.splitlines())), "")
    if _UCF_LIST.fullmatch(name) and _UCF_LINE.fullmatch(first.replace("\\", "/")):
        return lambda source: {"train": _ucf101(source, source.path)}
    if any(suffix in head for suffix in source.suffixes):
        return None
    if re.search("youtube.id", head) and re.search("time.start", head):
        return _kinetics
    if _SOMETHING_LIST.fullmatch(name) and _SOMETHING_HEAD.match(head):
        return _something_something
    return _frame_list if name.lower().endswith(".txt") and _FRAMES_LINE.fullmatch(first) else None


def _ucf101_folder(source: Source) -> dict[str, VideoList]:
    paths = {split: join(source.path, f"{split}list{_fold(source):02d}.txt") for split in ("train", "test")}
    return {split: _ucf101(source, path) for split, path in paths.items()}


def _ucf101(source: Source, path: str) -> VideoList:
    """Lines of `Class/video.avi`. Only the training lists add the class's number, which counts from 1."""
    found, numbers = VideoList(f"{path}, line"), dict[str, int]()
    for line, match in _matches(path, _UCF_LINE, "Class/video.avi, with or without a number"):
        found.add(line, match[1], match[2])
        if match[3] and numbers.setdefault(match[2], int(match[3])) != int(match[3]):
            raise DataError(f"{path}, line {line}: {match[2]} has the number {numbers[match[2]]} in an earlier line.")
    numbered = sorted(numbers, key=numbers.__getitem__) if numbers.keys() == set(found.labels) else None
    found.classes = _classes_beside(source, path, "classInd.txt") or numbered
    return found


def _hmdb51(source: Source) -> dict[str, VideoList]:
    """A file per class and fold, whose lines mark each video 1 for training, 2 for the test, or 0 for neither."""
    fold = _fold(source)
    if not (paths := _hmdb_files(source, str(fold))):
        raise DataError(f"{source.path} has no fold {fold}: no file is called *_test_split{fold}.txt.")
    classes = sorted(os.path.basename(path).rpartition("_test_split")[0] for path in paths)
    table = f"{join(source.path, '*')}_test_split{fold}.txt, line"
    found = {split: VideoList(table, classes=classes) for split in _HMDB_SIDES.values()}
    for label in classes:
        path = join(source.path, f"{label}_test_split{fold}.txt")
        for line, match in _matches(path, _HMDB_LINE, "a video and 0, 1 or 2"):
            if match[2] in _HMDB_SIDES:
                found[_HMDB_SIDES[match[2]]].add(line, f"{label}/{match[1]}", label)
    return found


def _hmdb_files(source: Source, fold: str) -> list[str]:
    # Searching a remote folder means listing it, which is too slow to try on every one.
    if source.storage.is_remote and "split" not in os.path.basename(source.path).lower():
        return []
    return source.storage.glob(join(glob.escape(source.path), f"*_test_split{fold}.txt"))


def _kinetics(source: Source) -> dict[str, VideoList]:
    """Its times are those within the video on YouTube. A downloaded clip has them in its name."""
    table = read_table(source.path, expected=["youtube_id", "time_start", "time_end"])
    ids, starts, ends = (table[table.require(name, "Kinetics")] for name in ("youtube_id", "time_start", "time_end"))
    times = zip(ids.cells, starts.numbers().tolist(), ends.numbers().tolist(), strict=True)
    names = [f"{video}_{start:06.0f}_{end:06.0f}.mp4" for video, start, end in times]
    labels, splits = (
        table.frame[column].tolist() if (column := table.find(name)) else [otherwise] * len(table)
        for name, otherwise in (("label", ""), ("split", "train"))
    )
    found: dict[str, VideoList] = {}
    for line, video, name, label, cell in zip(table.frame.index, ids.cells, names, labels, splits, strict=True):
        if (split := "val" if cell == "validate" else any_split_named(cell)) is None:
            raise DataError(f"{source.path}, line {line}, column 'split': {cell!r} is none of {', '.join(SPLITS)}.")
        if split not in found:
            found[split] = VideoList(f"{source.path}, line", columns=table)
        found[split].add(line, name, label or None)
        found[split].other_names.append(video)
    return found


def _something_something(source: Source) -> dict[str, VideoList]:
    """Version 2 has JSON, whose `template` is the class with brackets in it. Version 1 and Jester have `id;class`."""
    path, match = source.path, _SOMETHING_LIST.fullmatch(os.path.basename(source.path))
    assert match is not None
    if path.lower().endswith(".json"):
        table = read_table(path)
        found = VideoList(f"{path}, {table.frame.index.name}", columns=table)
        templates = table.frame.get("template", [""] * len(table))
        rows = list(zip(table.frame.index, table.frame["id"], templates, strict=True))
    else:
        found = VideoList(f"{path}, line")
        matches = _matches(path, _SOMETHING_LINE, "a video's number, and its class after a semicolon")
        rows = [(line, each[1], each[2] or "") for line, each in matches]
    for line, video, template in rows:
        found.add(line, video, str(template).replace("[", "").replace("]", "") or None)
    found.classes = _classes_beside(source, path, f"{match[1]}labels.json", f"{match[1]}labels.csv")
    return {"train": found}


def _frame_list(source: Source) -> dict[str, VideoList]:
    """TSN's lines of a folder, its number of frames and its class. The frames are counted anew."""
    found = VideoList(f"{source.path}, line", is_literal=True)
    for line, match in _matches(source.path, _FRAMES_LINE, "a folder, its number of frames and a class number"):
        found.add(line, match[1], int(match[2]))
    return {"train": found}


def _fold(source: Source) -> int:
    fold = "1" if source.options.fold is None else str(source.options.fold)
    if not fold.isdecimal():
        raise ConfigError(f"fold is the number of one of the splits in {source.path}, such as 1, not {fold!r}.")
    return int(fold)


def _classes_beside(source: Source, path: str, *names: str) -> list[str] | None:
    paths = (join(os.path.dirname(path), name) for name in names)
    return next((list(read_classes(each)) for each in paths if source.storage.find(each)), None)


def _lines(path: str) -> Iterator[tuple[int, str]]:
    stripped = (line.strip(PADDING + ";") for line in as_utf8(table_bytes(path), path).decode().split("\n"))
    return ((number, line) for number, line in enumerate(stripped, 1) if line and not line.startswith("# "))


def _matches(path: str, pattern: re.Pattern[str], expected: str) -> Iterator[tuple[int, re.Match[str]]]:
    for number, line in _lines(path):
        if len(line) > _HEAD_BYTES or (match := pattern.fullmatch(line.replace("\\", "/"))) is None:
            raise DataError(f"{path}, line {number}: {line[:80]!r} is not {expected}.")
        yield number, match
