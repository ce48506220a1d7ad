"""YOLO's text files, one per image, and the YAML file that may name their splits and classes."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import yaml

from lightning_fastload.core.errors import BadFileError, DataError
from lightning_fastload.core.log import log
from lightning_fastload.core.splits import split_named
from lightning_fastload.dense.annotations.shapes import packed_shape
from lightning_fastload.dense.sources.finder import IMAGES, Finder, normalised
from lightning_fastload.dense.sources.formats.rows import ObjectRows, read_each
from lightning_fastload.dense.sources.found import Found
from lightning_fastload.dense.sources.pairing import Pair, at, folder_of, paired, role_of
from lightning_fastload.sources.storage.paths import join

YAML = (".yaml", ".yml")
LARGEST_YAML_BYTES = 1 << 20
MOST_CLASSES = 100_000

_NOT_LABELS = re.compile(
    r"(?i)(.*/)?(_?classes|labels|readme.*|licen[cs]e.*|notes?|train|val|valid|test|trainval)\.txt"
)
_NAME_FILES = re.compile(r"(?i)(.*/)?(_?classes\.txt|[^/]*\.names)")
_ROW = re.compile(r"\s*([-+.\de]+[ \t]+){4}[-+.\de]+")
# Boxes that poke out, and so pass 1, do not reach this. Boxes in pixels do.
_LARGEST_SHARE = 2.0


class Config(NamedTuple):
    names: dict[int, str] | None = None
    has_keypoints: bool = False
    splits: dict[str, list[str]] | None = None
    bases: Sequence[str] = ()
    path: str = ""


def label_pairs(finder: Finder, folder: str, images: list[str]) -> list[Pair]:
    """For the names of images, wherever their labels are in `folder`. Other text files are left out."""
    pairs = paired(images, [name for name in finder.below(folder, (".txt",)) if not _NOT_LABELS.fullmatch(name)])
    used = {folder_of(pair.annotation) for pair in pairs if all(pair)}
    return [
        pair
        for pair in pairs
        if pair.image or (own := folder_of(pair.annotation)) in used or role_of(own) == "annotations"
    ]


def are_labels(finder: Finder, pairs: Sequence[Pair]) -> bool:
    """Captions also lie beside their images."""
    texts = (
        finder.storage.read(pair.annotation, 0, 256).decode("ascii", "ignore").replace("\0", "")
        for pair in pairs
        if all(pair)
    )
    return bool(_ROW.match(next(filter(str.strip, texts), "")))


def pairs_of_folder(finder: Finder, folder: str) -> list[Pair]:
    """The labels lie where the last "images" of the path is "labels", or else beside the images."""
    before, found, after = f"{folder}/".rpartition("/images/")
    labels = normalised(f"{before}/labels/{after}") if found else folder
    labels = labels if finder.is_folder(labels) else folder
    return at(label_pairs(finder, labels, finder.below(folder, IMAGES)), folder, labels)


def config_near(finder: Finder, root: str) -> Config:
    """From a YAML file or a file of names at the top of a dataset's folder, or where its labels are."""
    for name in sorted(finder.below(root, YAML), key=lambda name: name.count("/"))[:8]:
        if name.count("/") < 2 and re.search(r"(?m)^names\s*:", finder.text(join(root, name))):
            return read_config(finder, join(root, name))
    for name in filter(_NAME_FILES.fullmatch, finder.below(root, (".txt", ".names"))):
        return Config(dict(enumerate(filter(None, map(str.strip, finder.text(join(root, name)).split("\n"))))))
    return Config()


def config_above(finder: Finder, folder: str) -> Config:
    """For the folder of one split, such as images/train or train/images."""
    for _ in range(3):
        for name in ("data.yaml", "dataset.yaml"):
            if finder.storage.find(path := join(folder, name)) is not None:
                return read_config(finder, path)._replace(splits=None)
        folder = os.path.dirname(folder)
    return Config()


def read_config(finder: Finder, path: str) -> Config:
    if len(text := finder.text(path)) > LARGEST_YAML_BYTES:
        raise BadFileError(path, f"it has more than {LARGEST_YAML_BYTES:,} bytes, which is the limit for a YAML file")
    try:
        # Everything stays text, so that a class "no" or "007" keeps its name.
        config = yaml.load(text, yaml.BaseLoader)
    except RecursionError:
        raise DataError(f"{path} is nested deeper than the limit, which is Python's for recursion.") from None
    except yaml.YAMLError as error:
        raise DataError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(config, dict):
        raise DataError(f"{path} is not the YAML file of a YOLO dataset, which has the keys train, val and names.")
    splits = {split: _texts(value, key, path) for key, value in config.items() if (split := split_named(key))}
    own = os.path.dirname(path)
    bases = [base for each in _texts(config.get("path"), "path", path) if (base := finder.located(each, [own]))]
    return Config(
        _names(config.get("names"), path),
        "kpt_shape" in config,
        {split: each for split, each in splits.items() if each},
        [*bases, own],
        path,
    )


def _texts(value: Any, key: str, path: str) -> list[str]:
    values = [] if value in (None, "", "null", "~") else value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in values):
        raise DataError(f"{path}: {key} must be text or a list of texts.")
    return values


def _names(names: Any, path: str) -> dict[int, str] | None:
    if not isinstance(names, dict):
        return dict(enumerate(_texts(names, "names", path))) or None
    if not all(re.fullmatch("[0-9]{1,5}", key) for key in names):
        raise DataError(f"{path}: the keys of names must be the classes' numbers.")
    return dict(sorted(zip(map(int, names), _texts(list(names.values()), "names", path), strict=True)))


def pairs_of_config(finder: Finder, config: Config) -> dict[str, list[Pair]]:
    splits: dict[str, list[Pair]] = defaultdict(list)
    for split, written in ((split, each) for split, entries in (config.splits or {}).items() for each in entries):
        if (path := finder.located(written, config.bases)) is not None:
            is_folder = finder.is_folder(path)
            splits[split] += pairs_of_folder(finder, path) if is_folder else _pairs_of_list(finder, path, config)
        elif split == "test":
            log.info("%s names the test split %s, which does not exist.", config.path, written)
        else:
            raise DataError(f"{config.path}: the {split} split {written} does not exist in {config.bases[0]}.")
    if not splits:
        raise DataError(f"{config.path} names no train or val split.")
    return splits


def _pairs_of_list(finder: Finder, path: str, config: Config) -> list[Pair]:
    by_folder = defaultdict(list)
    for line in filter(None, map(str.strip, finder.text(path).replace("\\", "/").split("\n"))):
        by_folder[folder_of(line)].append(os.path.basename(line))
    pairs = []
    for written, names in by_folder.items():
        if (folder := finder.located(written or ".", [os.path.dirname(path), *config.bases])) is None:
            raise DataError(f"{path} lists images in {written}, which does not exist.")
        known = {pair.image: pair for pair in pairs_of_folder(finder, folder)}
        pairs += [known.get(image := join(folder, name), Pair(image, "")) for name in names]
    return pairs


def read_yolo(images: Finder, annotations: Finder, pairs: Sequence[Pair], config: Config, with_shapes: bool) -> Found:
    options = config.has_keypoints, with_shapes
    parse = partial(_parse, *options)
    finish = partial(ObjectRows.indexed, are_shares=True)
    found, _ = read_each(images, annotations, pairs, parse, finish, ("line", *options))
    found.categories = {number: (number, name) for number, name in config.names.items()} if config.names else None
    return found


def _parse(has_keypoints: bool, with_shapes: bool, text: bytes, row: int, objects: ObjectRows) -> tuple[int, int]:
    for number, line in enumerate(text.split(b"\n"), 1):
        if words := line.partition(b"#")[0].split():
            try:
                category, corners, polygon = _object(words[:5] if has_keypoints else words)
                objects.add(row, number, category, corners, shape=packed_shape(polygon) if with_shapes else b"")
            except ValueError as error:
                objects.faults.append((row, number, str(error)))
    return 0, 0


def _object(words: list[bytes]) -> tuple[int, tuple[float, ...], list[float]]:
    try:
        category, *numbers = map(float, words)
    except ValueError:
        raise ValueError("it must hold only numbers, as in: class x y width height") from None
    if not (category.is_integer() and 0 <= category < MOST_CLASSES):
        raise ValueError(f"its class {category:g} is no whole number from 0 to {MOST_CLASSES - 1:,}")
    if len(numbers) < 4:
        raise ValueError(f"it has {len(words)} numbers, where a box has five: class x y width height")
    if _LARGEST_SHARE < (largest := max(numbers)) < float("inf"):
        raise ValueError(f"{largest:g} looks like pixels, and YOLO's coordinates go from 0 to 1")
    numbers = numbers[: len(numbers) // 2 * 2]  # A model's own output ends with its confidence.
    if len(numbers) == 4:
        x, y, width, height = numbers
        return int(category), (x - width / 2, y - height / 2, x + width / 2, y + height / 2), []
    spoiled = 0 * sum(numbers)  # `min` would pass over a NaN.
    xs, ys = numbers[::2], numbers[1::2]
    return int(category), (min(xs) + spoiled, min(ys), max(xs), max(ys)), numbers
