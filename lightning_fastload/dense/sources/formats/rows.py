"""Objects as a parser meets them, and as the index cache keeps them."""

import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.dense.annotations.objects import Objects, lie_outside, outside_reason
from lightning_fastload.dense.sources.finder import Finder, check_text_size, stamp_of_all
from lightning_fastload.dense.sources.found import Found
from lightning_fastload.dense.sources.pairing import Pair
from lightning_fastload.sources.storage import shared_folder
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.tables.text import as_utf8

FORMAT_VERSION = 1
"""Of what an index of objects holds. It is part of the index's key."""

_COLUMNS = ("sizes", "starts", "boxes", "labels", "areas", "crowds", "entries", "shapes", "shape_spans")


class ObjectRows:
    """An object's image and category are whatever its file calls them, until `indexed` is told their numbers."""

    def __init__(self) -> None:
        self.images: list[Any] = []
        self.categories: list[Any] = []
        self.entries = array("q")
        self.faults: list[tuple[Any, int | None, str]] = []
        """The image, the entry and the reason."""
        self._numbers, self._shapes, self._shape_ends = array("d"), bytearray(), array("q")

    def add(
        self,
        image: Any,
        entry: int,
        category: Any,
        corners: Sequence[float],
        area: float = math.nan,
        is_crowd: bool = False,
        shape: bytes = b"",
    ) -> None:
        self._numbers.fromlist([*corners, area, is_crowd])
        self._shapes += shape
        self._shape_ends.append(len(self._shapes))
        self.images.append(image)
        self.categories.append(category)
        self.entries.append(entry)

    def indexed(self, sizes: np.ndarray, are_shares: bool = False, **notes: Any) -> Entry:
        """Once `images` and `categories` are numbers."""
        rows, numbers = np.array(self.images, np.int64), np.frombuffer(self._numbers).reshape(-1, 6)
        order, ends = rows.argsort(kind="stable"), np.frombuffer(self._shape_ends, np.int64)
        self._check_boxes(numbers[:, :4], np.ones((len(rows), 2), int) if are_shares else sizes[rows])
        with np.errstate(over="ignore"):
            numbers = numbers[order].astype(np.float32)
        arrays: dict[str, np.ndarray] = {
            "sizes": sizes.astype(np.int32),
            "starts": rows[order].searchsorted(np.arange(len(sizes) + 1)),
            "boxes": numbers[:, :4].copy(),
            "labels": np.array(self.categories, np.int64)[order],
            "areas": numbers[:, 4].copy(),
            "crowds": numbers[:, 5] > 0,
            "entries": np.frombuffer(self.entries, np.int64)[order],
            "shapes": np.frombuffer(self._shapes, np.uint8),
            "shape_spans": np.stack([ends - np.diff(ends, prepend=0), ends], axis=1)[order],
        }
        return Entry(notes | {"faults": self.faults, "are_shares": are_shares}, arrays)

    def _check_boxes(self, boxes: np.ndarray, sizes: np.ndarray) -> None:
        infinite, inverted = ~np.all(np.isfinite(boxes), axis=1), np.any(boxes[:, 2:] < boxes[:, :2], axis=1)
        for at in np.flatnonzero(infinite | inverted | (lie_outside(boxes, sizes) & sizes.all(axis=1))).tolist():
            reason = "its box has a negative width or height" if inverted[at] else outside_reason(boxes[at], sizes[at])
            self.faults.append((self.images[at], self.entries[at], "its box is not finite" if infinite[at] else reason))


def with_objects(found: Found, entry: Entry, folder: str, files: StringTable, entry_name: str) -> Found:
    columns: dict[str, Any] = {name: entry.arrays[name] for name in _COLUMNS}
    image_ids = entry.arrays.get("image_ids", found.annotations.image_ids)
    objects = Objects(
        image_ids, **columns, are_shares=entry.notes["are_shares"], folder=folder, files=files, entry_name=entry_name
    )
    for row, number, reason in entry.notes["faults"]:
        where = objects.where(row) if number is None else f"{objects.file_of(row)}, {entry_name} {number}"
        found.blame(row, where, reason)
    return replace(found, annotations=objects)


Parse = Callable[[bytes, int, ObjectRows], tuple[int, int]]
"""Adds the objects in a file's UTF-8 text to an image's row, and returns the declared size. Raises `ValueError`."""


def read_each(
    images: Finder,
    annotations: Finder,
    pairs: Sequence[Pair],
    parse: Parse,
    finish: Callable[[ObjectRows, np.ndarray], Entry],
    key: tuple[Any, ...],
) -> tuple[Found, dict[str, Any]]:
    """For formats with a file per image: the split, and its index's notes. `key[0]` is what an entry is called."""
    rows = [row for row, pair in enumerate(pairs) if all(pair)]
    paths = [pair.annotation or pairs[rows[0]].annotation for pair in pairs]
    files, names = annotations.files(paths)

    def build() -> Entry:
        objects, sizes = ObjectRows(), np.zeros((len(pairs), 2), np.int64)
        for row, data in zip(rows, files.read_many(rows), strict=True):
            try:
                if isinstance(data, BadFileError):
                    raise data
                check_text_size(paths[row], len(data))
                sizes[row] = parse(_as_utf8(data, paths[row]), row, objects)
            except BadFileError as error:
                objects.faults.append((row, None, error.reason))
            except ValueError as error:
                objects.faults.append((row, None, str(error)))
        return finish(objects, sizes)

    cache = IndexCache("annotations", FORMAT_VERSION, paths[0], len(paths), *key)
    entry = cache.get_stamped(stamp_of_all(files, rows), build)
    return with_objects(Found.of_pairs(images, pairs), entry, shared_folder(paths), names, key[0]), entry.notes


def _as_utf8(data: bytes, path: str) -> bytes:
    try:
        return as_utf8(data, path)
    except DataError as error:
        raise BadFileError(path, str(error).removeprefix(path).lstrip(", ").rstrip(".")) from error
