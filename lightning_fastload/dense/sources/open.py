"""From what a user passes as `source` to a catalog of annotated splits."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xxhash import xxh3_64

from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.splits import in_order, stage_of
from lightning_fastload.dense.annotations.base import AnnotatedSplit, Annotations
from lightning_fastload.dense.annotations.mask_files import MaskFiles
from lightning_fastload.dense.sources.categories import Category, categories_of, rarest_labels
from lightning_fastload.dense.sources.found import Found
from lightning_fastload.dense.sources.layouts import Layouts
from lightning_fastload.dense.sources.mask_classes import Wanted, classes_of_masks, classes_of_shapes
from lightning_fastload.sources.catalog import Catalog
from lightning_fastload.sources.containers.zip_index import resolve_within
from lightning_fastload.sources.fields import FileField
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.labelling.class_list import Classes, check_classes
from lightning_fastload.sources.labelling.groups import BY_FOLDER
from lightning_fastload.sources.open import each_source, held_out
from lightning_fastload.sources.storage import shared_folder
from lightning_fastload.sources.storage.signed import scrubbing_errors
from lightning_fastload.sources.strings import StringTable


@dataclass(frozen=True)
class Opener:
    """Stands in for `open_catalog`."""

    layouts: Layouts
    ignore_index: int = 0
    label_map: Wanted | None = None
    exif: bool = True

    @scrubbing_errors()
    def __call__(
        self,
        source: Any,
        *,
        suffixes: Collection[str],
        classes: Classes | None,
        val_split: float | None,
        val_groups: str | None,
        fields: Sequence[str],
    ) -> Catalog:
        found: dict[str, Found] = {}
        wanted = [*fields, *([] if val_groups in (None, BY_FOLDER, *fields) else [str(val_groups)])]
        for split, one in each_source(source):
            read = self._read(Source(one, suffixes, split and stage_of(split), fields=wanted))
            found |= read if split is None else {split: read[stage_of(split)]}
        if "predict" in found:
            found["predict"] = Found(found["predict"].part, Annotations(found["predict"].annotations.image_ids))
        names = self._classes([found[split] for split in in_order(found) if split != "predict"], check_classes(classes))
        rows = {split: np.ones(len(each.part), bool) for split, each in found.items()}
        if val_split and "train" in found:
            if "val" in found:
                raise ConfigError(
                    f"val_split={val_split} is given, but there is a val split already: {found['val'].part.where(0)}."
                )
            found["val"] = train = found["train"]
            rows["val"] = held_out(train.part, _strata(train), "class", val_split, val_groups)
            rows["train"] = ~rows["val"]
        splits: dict[str, Any] = {split: _split(found[split], rows[split], fields) for split in in_order(found)}
        return Catalog(splits, list(names), "masks" if self.layouts.of_masks else "boxes")

    def _read(self, source: Source) -> dict[str, Found]:
        readers = self.layouts.readers(source)
        if (split := source.split) is not None:
            if split not in readers and len(readers) > 1:
                raise DataError(f"{source.path or 'The source'} has no {split} split, only {', '.join(readers)}.")
            readers = {split: readers.get(split) or next(iter(readers.values()))}
        return {split: _with_fields(read(), source.fields) for split, read in readers.items()}

    def _classes(self, splits: list[Found], given: list[str] | None) -> Sequence[str | Category]:
        if not splits:
            return given or []
        if all(found.masks for found in splits):
            return classes_of_masks(splits, given, self.label_map, self.ignore_index, self.exif)
        for found in splits:
            if found.objects is None:
                raise DataError(f"{found.part.where(0)} is not annotated as the other splits are, or not at all.")
            if self.layouts.with_shapes and len(found.objects.labels) and not len(found.objects.shapes):
                raise DataError(f"Masks need polygons or run lengths, and {found.objects.file_of(0)} has only boxes.")
        if self.layouts.of_masks:
            return classes_of_shapes(splits, given, self.label_map, self.ignore_index)
        return categories_of(splits, given)


def _with_fields(found: Found, fields: Sequence[str]) -> Found:
    """Unless a manifest has them, they are files such as 001.json beside 001.jpg."""
    part, beside = found.part, {}
    for suffix in (name for name in fields if name not in part.fields):
        paths = [f"{os.path.splitext(part.files.path(row))[0]}.{suffix}" for row in range(len(part))]
        storage, _ = resolve_within(folder := shared_folder(paths))
        if storage.find(paths[0]) is None:
            raise DataError(f"The source has no field {suffix!r}: {paths[0]} does not exist.")
        names = StringTable.of(path[len(folder) :] for path in paths)
        beside[suffix] = FileField(storage.files(folder.rstrip("/"), names), suffix)
    return replace(found, part=replace(part, fields={**part.fields, **beside}))


def _targets(found: Found) -> np.ndarray:
    return np.zeros(len(found.part), np.int64) if found.objects is None else rarest_labels(found.objects)


def _strata(found: Found) -> np.ndarray:
    """Images that are alone in their rarest class go together, or none of them would ever be held out."""
    targets = _targets(found)
    return np.where(np.bincount(targets)[targets] > 1, targets, 0)


def _split(found: Found, keep: np.ndarray, fields: Sequence[str]) -> AnnotatedSplit:
    part, rows, annotations = found.part.select(keep), np.flatnonzero(keep), found.annotations
    deciding: list[np.ndarray] = [part.hashes]
    if found.objects is not None:
        deciding += [found.objects.starts, found.objects.boxes, found.objects.labels]
    elif isinstance(annotations, MaskFiles):
        deciding += [annotations.label_map.keys, annotations.label_map.classes]
    digest = xxh3_64()
    for array in deciding:
        digest.update(array.tobytes())
    faults = {int(rows.searchsorted(row)): found.faults[row] for row in sorted(found.faults) if keep[row]}
    own = {name: part.fields[name] for name in fields}
    return AnnotatedSplit(
        part.files,
        _targets(found)[rows],
        digest.hexdigest()[:12],
        own,
        annotations=annotations,
        rows=rows,
        faults=faults,
    )
