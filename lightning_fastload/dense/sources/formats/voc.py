"""Pascal VOC's XML, a file per image."""

from collections.abc import Sequence
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from lightning_fastload.cache.indexes import Entry
from lightning_fastload.dense.sources.finder import Finder
from lightning_fastload.dense.sources.formats.rows import ObjectRows, read_each
from lightning_fastload.dense.sources.found import Found
from lightning_fastload.dense.sources.pairing import Pair

DEEPEST_XML = 32


def read_voc(images: Finder, annotations: Finder, pairs: Sequence[Pair]) -> Found:
    found, notes = read_each(images, annotations, pairs, _parse, _finish, ("object",))
    found.categories = {number: (None, name) for number, name in enumerate(notes["names"])}
    return found


def _finish(objects: ObjectRows, sizes: np.ndarray) -> Entry:
    numbers = {name: number for number, name in enumerate(sorted(set(objects.categories)))}
    objects.categories = [numbers[name] for name in objects.categories]
    return objects.indexed(sizes, names=list(numbers))


def _parse(text: bytes, row: int, objects: ObjectRows) -> tuple[int, int]:
    if (root := _tree(text)).tag != "annotation":
        raise ValueError(f"it starts with <{root.tag:.40}>, where VOC's files have <annotation>")
    for number, each in enumerate(root.iterfind("object"), 1):
        try:
            left, top, right, bottom = (
                float(each.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")
            )
        except ValueError:
            objects.faults.append((row, number, "its <bndbox> needs a number each for xmin, ymin, xmax and ymax"))
            continue
        if not (name := each.findtext("name", "").strip()):
            objects.faults.append((row, number, "it has no <name>"))
            continue
        is_difficult = each.findtext("difficult", "").strip().lower() in ("1", "true")
        # The numbers are those of the first and the last pixel, counted from 1.
        objects.add(row, number, name, (left - 1, top - 1, right, bottom), is_crowd=is_difficult)
    return declared_size(root.findtext("size/width"), root.findtext("size/height"))


def declared_size(*sides: Any) -> tuple[int, int]:
    """Zeros where it is not given. Raises `ValueError`."""
    try:
        width, height = (float(str(side or "").strip() or 0) for side in sides)
        if 0 <= width < 2**31 and 0 <= height < 2**31:
            return round(width), round(height)
    except ValueError:
        pass
    raise ValueError(f"its width and height are {sides!r:.60}, which is no size")


def _tree(text: bytes) -> Element:
    builder, parser, depth = TreeBuilder(), expat.ParserCreate("utf-8"), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > DEEPEST_XML:
            raise ValueError(f"its elements are nested more than {DEEPEST_XML} deep, which is the limit")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse(*_: object) -> NoReturn:
        raise ValueError("it declares an XML entity, and those are never expanded")

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, builder.data
    parser.EntityDeclHandler, parser.buffer_text = refuse, True
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise ValueError(f"it is not valid XML: {error}") from error
    return builder.close()
