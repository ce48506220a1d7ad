"""COCO's JSON, a file per split."""

import json
import math
import os
import re
import zlib
from contextlib import suppress
from typing import Any

import numpy as np

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import DataError
from lightning_fastload.core.log import log
from lightning_fastload.dense.annotations.shapes import packed_shape
from lightning_fastload.dense.sources.finder import Finder, normalised
from lightning_fastload.dense.sources.formats.rows import FORMAT_VERSION, ObjectRows, with_objects
from lightning_fastload.dense.sources.formats.voc import declared_size
from lightning_fastload.dense.sources.found import Found
from lightning_fastload.dense.sources.pairing import folder_of, split_in, split_of
from lightning_fastload.sources.storage.paths import join
from lightning_fastload.sources.strings import StringTable
from lightning_fastload.tables.text import as_utf8, check_table_size, decompressed

JSON = (".json", ".json.gz")

_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")
_IDS = ("id", "image_id", "category_id")
_OWN_KEY = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_MOST_CANDIDATES, _SNIFFED_BYTES, _PROBES = 64, 1 << 16, 8


def is_coco(finder: Finder, path: str) -> bool:
    """Told by its start."""
    start = finder.storage.read(path, 0, _SNIFFED_BYTES)
    with suppress(zlib.error):
        start = zlib.decompressobj(wbits=31).decompress(start, _SNIFFED_BYTES)
    start = start.replace(b"\0", b"")
    return bool(_OWN_KEY.search(start) and (b'"id"' in start or b'"image_id"' in start))


def coco_files(finder: Finder, root: str) -> dict[str, str]:
    """The file of each split below a folder."""
    names = [name for name in finder.below(root, JSON) if not os.path.basename(name).startswith(_OTHER_TASKS)]
    found: dict[str | None, str] = {}
    for name in sorted(names, key=lambda name: name.count("/"))[:_MOST_CANDIDATES]:
        if is_coco(finder, path := join(root, name)):
            if (split := split_in(os.path.basename(name)) or split_of(folder_of(name))) in found:
                raise DataError(
                    f"Both {found[split]} and {path} could be the {split or 'train'} split. Name the file of each "
                    f"split, as in {{'train': {path!r}}}."
                )
            found[split] = path
    if None in found and len(found) > 1:
        log.info("%s is left out, since its name says no split and those of the other files do.", found.pop(None))
    return {split or "train": path for split, path in found.items()}


def read_coco(finder: Finder, path: str, with_shapes: bool, images: tuple[Finder, str] | None = None) -> Found:
    """`images` is their folder, which is otherwise looked for around the file."""
    status = finder.storage.stat(path)
    check_table_size(path, status.size)

    def build() -> Entry:
        text = as_utf8(decompressed(finder.storage.read_whole(path, status), path), path).decode()
        return _index(text, path, with_shapes)

    entry = IndexCache("coco", FORMAT_VERSION, path, with_shapes).get_stamped(status.stamp, build)
    names = StringTable(entry.arrays["names"], entry.arrays["offsets"])
    owner, folders = (finder, _folders_around(path)) if images is None else (images[0], [images[1]])
    folder, names = _images(owner, folders, names, path)
    found = Found.of(owner.storage.files(folder, names), names)
    found.categories = {number: tuple(each) for number, each in enumerate(entry.notes["categories"])}
    return with_objects(found, entry, os.path.dirname(path), StringTable.of([os.path.basename(path)]), "annotation")


def _folders_around(path: str) -> list[str]:
    """The most specific first, since splits may use the same names."""
    own, stem = os.path.dirname(path), os.path.basename(path).partition(".json")[0]
    tails = list(dict.fromkeys(filter(None, [stem.rpartition("_")[2], stem, split_in(stem)])))
    of_split = [name for tail in tails for name in (tail, f"images/{tail}", f"{tail}/images")]
    of_all = [".", "images", "data", "JPEGImages"]
    bases = own, os.path.dirname(own)
    return [normalised(join(base, name)) for names in (of_split, of_all) for base in bases for name in names]


def _images(finder: Finder, folders: list[str], names: StringTable, path: str) -> tuple[str, StringTable]:
    """Some tools write the folders that the images had on their machine."""
    probes = [names[row] for row in np.unique(np.linspace(0, len(names) - 1, _PROBES).astype(int))]
    for spelling in (str, os.path.basename):
        for folder in folders:
            if any(finder.storage.find(join(folder, spelling(name))) for name in probes):
                return folder, names if spelling is str else StringTable.of(map(spelling, names))
    raise DataError(
        f"The images that {path} names, such as {names[0]}, are not in {folders[0]} or near it. Pass their folder too, "
        f"as [images, {os.path.basename(path)!r}]."
    )


def _index(text: str, path: str, with_shapes: bool) -> Entry:
    objects = ObjectRows()

    def take(value: dict[str, Any]) -> Any:
        """Each annotation is packed as soon as it is parsed, so that its numbers are never all Python objects."""
        for key in _IDS:
            if type(number := value.get(key)) is float and number.is_integer():  # As pandas writes them.
                value[key] = int(number)
        if "image_id" not in value or not ("category_id" in value or "bbox" in value):
            return value
        _add(objects, value, with_shapes)
        return None

    try:
        whole = json.loads(text, object_hook=take)
    except RecursionError:
        raise DataError(f"{path} is nested deeper than the limit, which is Python's for recursion.") from None
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from error
    images, categories = (_records(whole, name, path) for name in ("images", "categories"))
    if not isinstance(left := whole.get("annotations") or [], list) or any(left):
        raise DataError(f'{path} has "annotations" that are no objects with an image_id, a category_id and a bbox.')
    categories = _without_roboflows_root(categories, objects)
    _number_categories(objects, categories)
    images.sort(key=_file_name)
    rows = {str(image["id"]): row for row, image in enumerate(images)}
    _number_images(objects, rows)
    sizes = np.zeros((len(rows), 2), np.int64)
    for row, image in enumerate(images):
        try:
            sizes[row] = declared_size(image.get("width"), image.get("height"))
            if not _file_name(image):
                raise ValueError("it has no file_name")
        except ValueError as error:
            objects.faults.append((row, None, str(error)))
    entry = objects.indexed(
        sizes, categories=[(each["id"], str(each.get("name") or each["id"])) for each in categories]
    )
    names = StringTable.of([*map(_file_name, images), *[_file_name(images[0])] * (len(rows) - len(images))])
    are_numbers = all(re.fullmatch("-?[0-9]{1,18}", each) for each in rows)
    image_ids = np.array(list(map(int, rows)) if are_numbers else range(len(rows)), np.int64)
    return Entry(entry.notes, entry.arrays | {"names": names.data, "offsets": names.offsets, "image_ids": image_ids})


def _add(objects: ObjectRows, value: dict[str, Any], with_shapes: bool) -> None:
    image, entry, outline = str(value["image_id"]), value.get("id"), value.get("segmentation")
    entry = entry if type(entry) is int and abs(entry) < 2**63 else len(objects.entries) + len(objects.faults)
    try:
        left, top, width, height = map(float, value.get("bbox") or _box_around(outline))
        area, is_crowd = float(value.get("area") or math.nan), bool(int(value.get("iscrowd") or 0))
    except (TypeError, ValueError, OverflowError):
        objects.faults.append((image, entry, "it needs a bbox of four numbers, and numbers as its area and iscrowd"))
        return
    shape = packed_shape(outline) if with_shapes else b""
    corners = left, top, left + width, top + height
    objects.add(image, entry, str(value.get("category_id")), corners, area, is_crowd, shape)


def _box_around(polygons: Any) -> list[float]:
    points = np.concatenate([np.array(each, float) for each in polygons]).reshape(-1, 2)
    return [*points.min(axis=0), *np.ptp(points, axis=0)]


def _records(whole: Any, name: str, path: str) -> list[dict[str, Any]]:
    records = whole.get(name) if isinstance(whole, dict) else None
    if not (records and isinstance(records, list)):
        raise DataError(f'{path} has no list of "{name}", so it is not a COCO file of objects.')
    seen = set()
    for number, record in enumerate(records):
        if not (isinstance(record, dict) and isinstance(record.get("id"), int | str)):
            raise DataError(f'{path}: entry {number} of "{name}" has no id.')
        if (own := str(record["id"])) in seen:
            raise DataError(f'{path}: several of the "{name}" have the id {own:.80}.')
        seen.add(own)
    return records


def _file_name(image: dict[str, Any]) -> str:
    """LVIS has only the address."""
    name = image.get("file_name") or "/".join(str(image.get("coco_url") or "").split("/")[-2:])
    return str(name).replace("\\", "/")


def _without_roboflows_root(categories: list[dict[str, Any]], objects: ObjectRows) -> list[dict[str, Any]]:
    """Its exports list the project as a category, above all others and without any object."""
    root, *others = ordered = sorted(categories, key=lambda each: (isinstance(each["id"], str), each["id"]))
    is_above = root.get("supercategory") == "none" and all(
        each.get("supercategory") == root.get("name") for each in others
    )
    return others if others and is_above and str(root["id"]) not in objects.categories else ordered


def _number_categories(objects: ObjectRows, categories: list[dict[str, Any]]) -> None:
    numbers = {str(each["id"]): number for number, each in enumerate(categories)}
    for image, entry, category in zip(objects.images, objects.entries, objects.categories, strict=True):
        if category not in numbers:
            objects.faults.append((image, entry, f"its category_id {category:.40} is not among the file's categories"))
    objects.categories = [numbers.get(category, -1) for category in objects.categories]


def _number_images(objects: ObjectRows, rows: dict[str, int]) -> None:
    """An unknown image gets a row too, so that its annotations are reported or skipped like any bad one."""
    for image, entry in zip(objects.images, objects.entries, strict=True):
        if image not in rows:
            objects.faults.append((image, entry, f"its image_id {image:.40} is not among the file's images"))
    objects.faults = [(rows.setdefault(image, len(rows)), *rest) for image, *rest in objects.faults]  # type: ignore[misc]
    objects.images = [rows[image] for image in objects.images]
