"""The classes that masks' values stand for: as the user says, as the dataset says, or as the masks show."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from lightning_fastload.cache.indexes import Entry, IndexCache
from lightning_fastload.core.errors import BadFileError, ConfigError, DataError, FastloadWarning
from lightning_fastload.core.log import log
from lightning_fastload.dense.annotations.mask_files import LabelMap, Mask, MaskFiles, Stored, as_stored, stored_values
from lightning_fastload.dense.sources.categories import Category, categories_of, category, relabel
from lightning_fastload.dense.sources.finder import stamp_of_all
from lightning_fastload.dense.sources.found import Found, Legend
from lightning_fastload.sources.files import Files

Wanted = dict[Stored | str, int | str | None]
"""A checked `label_map`."""

FORMAT_VERSION = 1
OTHERS, VOID = "others", 255
MOST_CLASSES = 1 << 16

_WHITES = (255, 65535)
_SAMPLED, _SHOWN = 32, 6


def check_label_map(label_map: Any) -> Wanted | None:
    if label_map is None:
        return None
    if not (isinstance(label_map, Mapping) and label_map):
        raise ConfigError(f"label_map must map the masks' values or colours to classes, not be {label_map!r:.80}.")
    for value in label_map.values():
        if not (value is None or isinstance(value, str | Integral)):
            raise ConfigError(f"In label_map, a class is a number, a name or None, not {value!r:.80}.")
    return {_stored(key): int(value) if isinstance(value, Integral) else value for key, value in label_map.items()}


def _stored(key: Any) -> Stored | str:
    text = ",".join(map(str, key)) if isinstance(key, tuple) else str(key)
    if re.fullmatch("#[0-9a-fA-F]{6}", text):
        text = ",".join(map(str, bytes.fromhex(text[1:])))
    with suppress(ValueError):
        numbers: Any = tuple(map(int, text.strip("()[]").split(",")))
        if len(numbers) == 1 and abs(numbers[0]) < 2**31:
            return numbers[0]
        if len(numbers) == 3 and min(numbers) >= 0 and max(numbers) < 256:
            return numbers
    if text != OTHERS:
        raise ConfigError(
            f'A key of label_map is a number, a colour as (r, g, b) or "#rrggbb", or "others", not {key!r:.80}.'
        )
    return OTHERS


def classes_of_masks(
    splits: Sequence[Found], given: list[str] | None, wanted: Wanted | None, ignore_index: int, exif: bool
) -> list[Category]:
    """It gives each split its `MaskFiles`."""
    if wanted is None:
        legend = next((found.legend for found in splits if found.legend), None)
        if legend is None or legend.classes is None:
            masks = [found.masks for found in splits if found.masks]
            legend = _as_the_masks_show(masks, given or (legend.names if legend else None), ignore_index)
        elif given and len(given) != len(legend.names):
            raise ConfigError(
                f"classes has {len(given)} names, and the dataset has {len(legend.names)} classes. Pass label_map= too."
            )
        given, wanted = given or legend.names, dict(legend.classes or {})  # type: ignore[arg-type]
    names, table = _numbered(wanted, given, ignore_index)
    others = table.pop(OTHERS, None)
    ignored = dict.fromkeys((VOID, ignore_index), ignore_index)
    remedy = f"There are {len(names):,} classes. label_map= says what each value or colour stands for."
    is_coloured = any(isinstance(key, tuple) for key in table)
    label_map = LabelMap.of(table if is_coloured or others is not None else ignored | table, others, remedy)
    for found in splits:
        assert found.masks is not None
        found.annotations = MaskFiles(found.annotations.image_ids, found.masks, label_map, exif)
    if ignore_index == VOID and len(names) > VOID:
        message = f"ignore_index={VOID} is also one of the {len(names):,} classes. Pass one that is not, such as -100."
        warnings.warn(message, FastloadWarning, stacklevel=2)
    return list(map(category, names))


def classes_of_shapes(
    splits: Sequence[Found], given: list[str] | None, wanted: Wanted | None, ignore_index: int
) -> list[Category]:
    """For masks that are painted from objects. `wanted` goes by the source's ids, and class 0 is the background."""
    if wanted is None:
        return categories_of(splits, given)
    stated = categories_of(splits, None)
    has_names = any(isinstance(each, str) for each in wanted.values())
    if has_names and not given:
        wanted = {"background": stated[0], **wanted}
    names, table = _numbered(wanted, given, ignore_index)
    by_label = {label: table.get(each.id, table.get(OTHERS)) for label, each in enumerate(stated) if label}
    known = {0: 0} | {label: each for label, each in by_label.items() if each is not None}
    for found in splits:
        relabel(found, known, dict(enumerate(stated)), f'is not in label_map, which goes by ids and takes "{OTHERS}"')
    return list(map(category, names))


def _numbered(wanted: Wanted, given: list[str] | None, ignore_index: int) -> tuple[list[str], dict[Any, int]]:
    named = list(dict.fromkeys(each for each in wanted.values() if isinstance(each, str)))
    highest = max((each for each in wanted.values() if isinstance(each, int) and each != ignore_index), default=0)
    names = given or named or list(map(str, range(min(highest + 1, MOST_CLASSES))))
    numbers: dict[Any, int] = {None: ignore_index, ignore_index: ignore_index}
    numbers |= {key: number for number, name in enumerate(names) for key in (number, name)}
    for key, value in wanted.items():
        if value not in numbers:
            raise ConfigError(
                f"label_map turns {key} into {value!r}, which is neither one of the {len(names):,} classes "
                "nor ignore_index."
            )
    return names, {key: numbers[value] for key, value in wanted.items()}


def _as_the_masks_show(masks: list[Files], names: list[str] | None, ignore_index: int) -> Legend:
    """With `names`, a few masks are enough unless they are black and white."""
    some = np.unique(np.linspace(0, len(masks[0]) - 1, _SAMPLED).astype(int)).tolist()
    values = _values_in(masks[0], some) if names else {}
    if not values.keys() - {0, *_WHITES}:
        values = {value: path for files in reversed(masks) for value, path in _all_values_in(files).items()}
    if colours := [value for value in values if isinstance(value, tuple)]:
        raise DataError(
            f"{values[colours[0]]} is a mask of colours. Say which class each stands for, as in label_map="
            f"{ {colour: number for number, colour in enumerate(colours[:_SHOWN])} }."
        )
    numbers: list[int] = sorted(values)  # type: ignore[arg-type]
    if numbers and numbers[-1] in _WHITES and numbers[:-1] in ([], [0]):
        white = numbers[-1]
        if names and len(names) != 2:
            raise DataError(
                f"The masks, such as {values[white]}, hold only 0 and {white}, and there are {len(names)} classes. "
                f"Give two, or say what is meant, as in label_map={{0: 0, {white}: 1}}."
            )
        log.info("The masks hold only 0 and %d, which become the classes 0 and 1.", white)
        return Legend(names or ["background", "foreground"], {0: 0, white: 1})
    used = [value for value in numbers if value not in (VOID, ignore_index)] or [0]
    if not names and (used[0] < 0 or used[-1] >= MOST_CLASSES):
        raise DataError(f"The masks have values from {used[0]} to {used[-1]}. label_map= says what each stands for.")
    if not names and used[-1] >= 4 * len(used) + 16:
        message = (
            f"The masks hold only {len(used)} values, such as {used[-1]} in {values[used[-1]]}, which makes "
            f"{used[-1] + 1} classes. label_map= numbers them anew."
        )
        warnings.warn(message, FastloadWarning, stacklevel=2)
    names = names or list(map(str, range(used[-1] + 1)))
    return Legend(names, {value: value for value in range(len(names))})


def _all_values_in(files: Files) -> dict[Stored, str]:
    def build() -> Entry:
        if len(files) > 1000:
            log.info("Reading %d masks once to find their classes. classes= or label_map= spares that.", len(files))
        return Entry({"values": list(_values_in(files, range(len(files))).items())}, {})

    cache = IndexCache("mask values", FORMAT_VERSION, files.path(0), len(files))
    stored = cache.get_stamped(stamp_of_all(files, range(len(files))), build).notes["values"]
    return {value if isinstance(value, int) else tuple(value): path for value, path in stored}


def _values_in(files: Files, rows: Sequence[int]) -> dict[Stored, str]:
    """Each with the first mask that has it. A bad mask is reported when its turn comes."""
    values: dict[Stored, str] = {}
    for row, data in zip(rows, files.read_many(rows), strict=True):
        with suppress(BadFileError):
            if not isinstance(data, BadFileError):
                flat = stored_values(Mask.opened(files.path(row), data)).reshape(-1)
                one_per_run = np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])
                for value in np.unique(one_per_run)[: MOST_CLASSES + 1].tolist():
                    values.setdefault(as_stored(value), files.path(row))
        # Masks of colours are refused, and a few of them are enough to show which colours there are.
        ends_on_a_colour = isinstance(next(reversed(values), None), tuple)
        if len(values) > MOST_CLASSES or (ends_on_a_colour and row > _SAMPLED):
            break
    return values
