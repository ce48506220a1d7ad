"""CUB's and NABirds' layout: lists that give each image's number a path, a class and a side."""

import numpy as np

from lightning_fastload.core.errors import DataError
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.part import Part
from lightning_fastload.sources.storage.paths import join
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.sources.table_file import table_bytes
from lightning_fastload.tables.labels import Labels
from lightning_fastload.tables.text import PADDING, as_utf8

PATHS, _LABELS, _CLASSES, _SIDES = "images.txt", "image_class_labels.txt", "classes.txt", "train_test_split.txt"
_SIDE_NAMES = {"1": "train", "0": "test"}


def has_numbered_lists(source: Source, root: str) -> bool:
    return all(source.storage.find(join(root, name)) for name in (_LABELS, PATHS, _CLASSES, "images"))


def read_numbered_lists(source: Source, root: str) -> dict[str, Part]:
    paths, classes = _pairs(join(root, PATHS)), _pairs(join(root, _CLASSES))
    numbers = {number: at for at, number in enumerate(classes)}
    values = np.array(_looked_up(join(root, _LABELS), paths, numbers), np.int64)
    names = StringTable.of(paths.values())
    labels = Labels(values, list(classes.values()), are_stated=True)
    part = Part(source.storage.files(join(root, "images"), names), names.hashes(), labels)
    if source.split == "predict" or source.storage.find(join(root, _SIDES)) is None:
        return {"train": part}
    sides = _looked_up(join(root, _SIDES), paths, {flag: at for at, flag in enumerate(_SIDE_NAMES)})
    return part.by_split(np.array(sides), list(_SIDE_NAMES.values()))


def _looked_up(path: str, images: dict[str, str], meanings: dict[str, int]) -> list[int]:
    pairs = _pairs(path)
    if (odd := next((number for number in images if pairs.get(number) not in meanings), None)) is not None:
        raise DataError(
            f"{path} has {pairs.get(odd, 'nothing')} for the image {odd}, and none of {list(meanings)[:5]}."
        )
    return [meanings[pairs[number]] for number in images]


def _pairs(path: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for at, line in enumerate(as_utf8(table_bytes(path), path).decode().split("\n"), 1):
        if words := line.strip(PADDING).split(maxsplit=1):
            if len(words) < 2 or words[0] in pairs:
                raise DataError(f"{path}, line {at}: {line[:80]!r} is not a new number and its value.")
            pairs[words[0]] = words[1]
    return pairs
