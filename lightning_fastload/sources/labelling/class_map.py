"""One class map for all splits, and each split's targets under it."""

import unicodedata
import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from lightning_fastload.core.errors import DataError, FastloadWarning
from lightning_fastload.core.splits import stage_of
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.sources.labelling.class_list import ClassList
from lightning_fastload.sources.part import Part
from lightning_fastload.tables.labels import Labels, warn_of_slips

MOST_NUMBERED_CLASSES = 1_000_000


def assign_targets(parts: dict[str, Part], given: ClassList | None) -> tuple[dict[str, np.ndarray], list[str], str]:
    """Each split's targets, the classes, and the kind of target."""
    labelled = {split: part for split, part in parts.items() if _is_labelled(split, part, given)}
    # A source's own list of classes counts whole.
    stated = next((part.labels.names for part in list(labelled.values())[:1] if part.labels.are_stated), None)
    labelled = {split: _in_use(part) for split, part in labelled.items()}
    targets = {split: Labels.none(len(part)).values for split, part in parts.items() if split not in labelled}
    if not labelled:
        return targets, list(given or []), "class"
    first, reference = next(iter(labelled.items()))
    kind = reference.labels.kind
    for split, part in labelled.items():
        if part.labels.kind != kind:
            raise DataError(
                f"The {first} split has {kind} targets, but the {split} split has {part.labels.kind} targets "
                f"({part.where(0)}). Say which is meant with Manifest(..., target_kind=...)."
            )
    for split in targets:
        if "train" in labelled and stage_of(split) == "val":
            message = f"The {split} split has no labels, so its targets are all {UNLABELLED}: {parts[split].where(0)}."
            warnings.warn(message, FastloadWarning, stacklevel=2)
    classes = list(given or stated or _own_classes(reference))
    numbered = [part.labels.names for part in labelled.values() if part.labels.are_numbered]
    # Decided once for all splits, or "1" could be a name in one and an index in another.
    by_number = bool(given or stated) and not {name for names in numbered for name in names} <= set(classes)
    for split, part in labelled.items():
        names = classes
        if by_number and part.labels.are_numbered:
            own_numbers = given.numbers if given and not part.labels.are_columns else None
            names = own_numbers or [str(number) for number in range(len(classes))]
        elif given and not set(part.labels.names) <= set(given):
            names = _spelled_as(part, given)
        targets[split] = _targets(split, part, names, "`classes`" if given else f"the {first} split")
    return targets, classes, kind


def _is_labelled(split: str, part: Part, given: list[str] | None) -> bool:
    labels, missing = part.labels, part.labels.missing()
    if split == "predict" or missing.all():
        return False
    if labels.kind == "class" and labels.integers_are_indices and "-1" in labels.names and "-1" not in (given or ()):
        negative = labels.values == labels.names.index("-1")
        if (missing | negative).all():
            return False
    if missing.any():
        raise DataError(
            f"{part.where(int(missing.argmax()))} has no label, unlike {int((~missing).sum()):,} other samples of the "
            f"{split} split. Label or remove the {int(missing.sum()):,} without one, or move them to the predict split."
        )
    return True


def _in_use(part: Part) -> Part:
    """`part` without the names that only other splits of its table have."""
    labels = part.labels
    if labels.are_columns:
        return part
    if labels.kind == "class":
        used = np.zeros(len(labels.names), bool)
        used[labels.values] = True
        if used.all():
            return part
        values = (np.cumsum(used) - 1)[labels.values]
    else:
        used = np.asarray(labels.values.any(axis=0))
        values = labels.values[:, used]
    names = [name for name, is_used in zip(labels.names, used, strict=True) if is_used]
    return replace(part, labels=replace(labels, values=values, names=names))


def _spelled_as(part: Part, given: ClassList) -> list[str]:
    """The classes as the labels name them: a file may say "n01440764 tench" or "1 cat" for such a folder."""
    with_numbers = given.numbers and [f"{number} {name}" for number, name in zip(given.numbers, given, strict=True)]
    spellings = filter(None, [given.codes, given.numbers, with_numbers])
    return next((names for names in spellings if set(part.labels.names) <= set(names)), given)


def _own_classes(part: Part) -> list[str]:
    labels = part.labels
    if part.empty_classes:
        raise DataError(
            f"The class folder {part.empty_classes[0]} holds no sample ({len(part.empty_classes)} such folders in "
            "all). Fill or remove it, or list the classes that you want with `classes`."
        )
    if labels.are_columns:
        return labels.names
    if not labels.are_numbered:
        if part.table:
            warn_of_slips(sorted(labels.names), partial(_first_use, part))
        return sorted(labels.names)
    for name in labels.names:
        if not 0 <= int(name) < MOST_NUMBERED_CLASSES:
            raise DataError(
                f"{_first_use(part, name)}: the label {name} is no class index (0 to {MOST_NUMBERED_CLASSES - 1:,}). "
                "If these numbers are names, list them in `classes`. If they are quantities, pass "
                'Manifest(..., target_kind="regression"). Samples without a label belong in the predict split.'
            )
    return [str(number) for number in range(max(map(int, labels.names), default=-1) + 1)]


def _targets(split: str, part: Part, classes: list[str], owner: str) -> np.ndarray:
    labels, numbers = part.labels, {name: number for number, name in enumerate(classes)}
    # A folder from macOS spells an accent with other characters than a table does.
    composed = {unicodedata.normalize("NFC", name): number for name, number in numbers.items()}
    found = [numbers.get(name, composed.get(unicodedata.normalize("NFC", name))) for name in labels.names]
    if unknown := [name for name, number in zip(labels.names, found, strict=True) if number is None]:
        raise DataError(
            f"{_first_use(part, unknown[0])}: the {split} split has classes that {owner} does not have: "
            f"{_some(unknown)}. Known classes: {_some(classes)}. Correct the label, or list every class in `classes`."
        )
    places = np.array(found, np.int64)
    if labels.kind == "class":
        return places[labels.values]
    if labels.are_columns and (absent := [classes[number] for number in np.setdiff1d(range(len(classes)), places)]):
        raise DataError(f"{part.where(0)}: the {split} split lacks targets that {owner} has: {_some(absent)}.")
    targets = np.zeros((len(part), len(classes)), np.float32)
    targets[:, places] = labels.values
    return targets


def _first_use(part: Part, name: str) -> str:
    values, number = part.labels.values, part.labels.names.index(name)
    return part.where(int(np.argmax(values == number if values.ndim == 1 else values[:, number] != 0)))


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
