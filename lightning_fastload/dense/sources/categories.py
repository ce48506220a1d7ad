"""One list of classes for the objects of all splits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lightning_fastload.dense.annotations.objects import Objects
from lightning_fastload.dense.sources.found import Found

BACKGROUND = "__background__"


class Category(str):
    """A class's name."""

    id: int | str | None = None
    """What the source calls it: COCO's `category_id`, or YOLO's number. None where it has only names."""


def category(name: str, own_id: int | str | None = None) -> Category:
    made = Category(name)
    made.id = own_id
    return made


def categories_of(splits: Sequence[Found], given: list[str] | None) -> list[Category]:
    """The background, and then the given classes or else the source's. It relabels the splits' objects."""
    given = given[1:] if given and given[0] == BACKGROUND else given
    highest = max(int(found.objects.labels.max(initial=-1)) for found in splits if found.objects)
    numbered = {number: (number, name) for number, name in enumerate(given or map(str, range(highest + 1)))}
    own = [_distinct(numbered if found.categories is None else found.categories) for found in splits]
    stated: dict[str, Category] = {}
    for each in (each for categories in own for each in categories.values()):
        stated.setdefault(each, each)
    names = given or (list(stated) if any(each.id is not None for each in stated.values()) else sorted(stated))
    classes = [category(BACKGROUND), *(stated.get(name, category(name)) for name in names)]
    labels = {name: label for label, name in enumerate(classes)}
    for found, categories in zip(splits, own, strict=True):
        table = {number: labels[name] for number, name in categories.items() if name in labels}
        relabel(found, table, categories, f"is not among the {len(names)} classes")
    return classes


def relabel(found: Found, table: Mapping[int, int], names: Mapping[int, str], trouble: str) -> None:
    """An object whose label is not in `table` makes its image a bad one. Those labelled -1 have done so already."""
    objects: Objects = found.objects  # type: ignore[assignment]
    distinct, places = np.unique(objects.labels, return_inverse=True)
    unknown = np.array([label >= 0 and label not in table for label in distinct.tolist()], bool)
    for index in np.flatnonzero(unknown[places]).tolist():
        row, label = int(objects.starts.searchsorted(index, "right")) - 1, int(objects.labels[index])
        found.blame(row, objects.where(row, index), f"its class {names.get(label, label)!r} {trouble}")
    new_labels = np.array([table.get(label, 0) for label in distinct.tolist()], np.int64)
    found.annotations = replace(objects, labels=new_labels[places])


def rarest_labels(objects: Objects) -> np.ndarray:
    """Of each image, and 0 for one without objects."""
    labels = objects.labels.clip(0)
    by_rarity = np.append(np.bincount(labels).argsort(kind="stable"), 0)
    ranks = by_rarity[:-1].argsort()[labels]
    rarest = np.full(len(objects.sizes), len(by_rarity) - 1)
    np.minimum.at(rarest, np.arange(len(rarest)).repeat(np.diff(objects.starts)), ranks)
    return by_rarity[rarest]


def _distinct(categories: Mapping[int, tuple[int | None, str]]) -> dict[int, Category]:
    """Two ids with one name stay two classes."""
    seen: set[str] = set()
    distinct = {}
    for number, (own_id, name) in categories.items():
        distinct[number] = category(f"{name} ({own_id})" if name in seen else name, own_id)
        seen.add(name)
    return distinct
