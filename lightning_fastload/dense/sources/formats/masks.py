"""Masks as image files: in paired folders, in the layouts of VOC, ADE20K and Cityscapes, or listed in a manifest."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.dense.annotations.base import Annotations
from lightning_fastload.dense.annotations.mask_files import Stored
from lightning_fastload.dense.sources.finder import IMAGES, Finder
from lightning_fastload.dense.sources.found import Found, Legend
from lightning_fastload.dense.sources.pairing import Pair, folder_of, is_named_as_mask, paired, role_of
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.formats.manifests.format import open_manifest
from lightning_fastload.sources.labelling.class_list import read_classes
from lightning_fastload.sources.manifest import Manifest
from lightning_fastload.sources.storage.paths import join
from lightning_fastload.sources.table_file import read_pieces, read_table
from lightning_fastload.tables.text import table_suffix

MASK_COLUMNS = ("mask", "mask_path", "masks", "mask_file", "segmentation", "annotation", "label_path", "label")

_CITYSCAPES = "_gtFine_labelIds.png"
_VOC_FOLDER = re.compile(r"(^|/)SegmentationClass/")
_COLOUR_ROW = re.compile(r"(?m)^([^#\n].*?)\s*[:,]\s*(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3})\s*(?::.*)?$")
_ADE_CLASSES = 150
_LEGENDS = ("labelmap.txt", "class_dict.csv", "_classes.csv", "class_names.txt", "classes.txt", "objectinfo150.txt")


def masks_among(names: list[str]) -> list[str]:
    """Of the several kinds of masks that Cityscapes and VOC have, those of classes."""
    return [name for name in names if name.endswith(_CITYSCAPES)] or list(filter(_VOC_FOLDER.search, names)) or names


def mask_pairs(finder: Finder, root: str) -> list[Pair]:
    """Empty unless most of what is named like a mask has an image. A class may be called "mask" too."""
    names = finder.below(root, IMAGES)
    masks = [name for name in names if role_of(folder_of(name)) == "annotations"]
    masks = masks or [
        name
        for name in names
        if name.lower().endswith((".png", ".gif", ".tif", ".tiff", ".bmp")) and is_named_as_mask(name)
    ]
    others = set(masks)
    pairs = paired([name for name in names if name not in others], masks := masks_among(masks)) if masks else []
    return pairs if 2 * sum(map(all, pairs)) >= len(masks) else []


def is_unlabelled_test(split: str, pairs: Sequence[Pair]) -> bool:
    """Cityscapes has masks for its test split, which hold nothing."""
    return split == "test" and pairs[0].annotation.endswith(_CITYSCAPES)


def read_masks(images: Finder, masks: Finder, pairs: Sequence[Pair], root: str) -> Found:
    found, some = Found.of_pairs(images, pairs), next(pair.annotation for pair in pairs if pair.annotation)
    for row, pair in enumerate(pairs):
        if not pair.annotation:
            found.blame(row, pair.image, f"there is no mask for it, such as {some} is for another image")
    found.masks, _ = masks.files([pair.annotation or some for pair in pairs])
    found.legend = _legend(masks, root, some)
    return found


def read_mask_manifest(source: Source) -> dict[str, Found]:
    manifest = source.given if isinstance(source.given, Manifest) else Manifest(source.given)
    column, plain = _mask_column(manifest), replace(manifest, label_columns=[])
    of_masks = replace(plain, path_column=column, path_template=None)
    masks = open_manifest(of_masks, Source(manifest.path, source.suffixes), source.split)
    return {
        split: Found(part, Annotations(np.arange(len(part))), masks=masks[split].files)
        for split, part in open_manifest(plain, source, source.split).items()
    }


def lists_masks(path: str) -> bool:
    """Whether a file is a manifest with a column of masks. A column "label" mostly holds classes."""
    if table_suffix(path) not in (".csv", ".tsv", ".jsonl"):
        return False
    table = next(read_pieces(path, MASK_COLUMNS))
    if not len(table) or (column := table.find(*MASK_COLUMNS)) is None:
        return False
    return str(table.values(column)[0]).lower().endswith(IMAGES)


def _mask_column(manifest: Manifest) -> str:
    from lightning_fastload.tables.parse import from_frame  # pandas is slow to import.

    if len(named := manifest.label_columns or []) > 1:
        raise ConfigError(f"label_columns must name the one column of masks, not {named!r}.")
    if isinstance(manifest.path, str):
        table = next(read_pieces(manifest.path, (*named, *MASK_COLUMNS)))
    else:
        table = from_frame(manifest.path.head(), "The DataFrame")
    if (column := table.require(named[0], "label_columns") if named else table.find(*MASK_COLUMNS)) is None:
        raise DataError(
            f"{table.path} has no column of masks, such as 'mask'. Name it with Manifest(..., label_columns=...). Its "
            f"columns: {table.names!r:.500}."
        )
    return column


def _legend(finder: Finder, root: str, some_mask: str) -> Legend | None:
    """torchvision knows the classes of the datasets that it has."""
    texts = {
        os.path.basename(name).lower(): join(root, name) for name in reversed(finder.below(root, (".txt", ".csv")))
    }
    name = next((name for name in _LEGENDS if name in texts), None)
    if some_mask.endswith(_CITYSCAPES):
        from torchvision.datasets import Cityscapes

        kept = [each for each in Cityscapes.classes if not each.ignore_in_eval]
        classes: dict[Stored, Any] = {each.id: None for each in Cityscapes.classes}
        return Legend([each.name for each in kept], classes | {each.id: each.train_id for each in kept})
    if name == "objectinfo150.txt" or os.path.basename(some_mask).startswith("ADE_"):
        lines = finder.text(texts[name]).strip().split("\n")[1:] if name == "objectinfo150.txt" else []
        names = [line.split("\t")[-1].strip() for line in lines] or [str(each + 1) for each in range(_ADE_CLASSES)]
        return Legend(names, {0: None, **{value + 1: value for value in range(len(names))}})
    if name in ("labelmap.txt", "class_dict.csv"):
        return _colours(finder, texts[name])
    if name == "_classes.csv":
        table = read_table(texts[name], header=True)
        return Legend([str(each).strip() for each in table.values(table.names[-1])])
    if name is not None:
        return Legend(list(read_classes(texts[name])))
    if re.search(r"/VOC20\d\d/SegmentationClass/", some_mask):
        from torchvision.models.segmentation import FCN_ResNet50_Weights

        return Legend(list(FCN_ResNet50_Weights.DEFAULT.meta["categories"]))
    return None


def _colours(finder: Finder, path: str) -> Legend | None:
    """CVAT's "name:r,g,b::", or CamVid's "name,r,g,b"."""
    if not (rows := _COLOUR_ROW.findall(finder.text(path))):
        return None
    colours: list[Any] = [tuple(min(255, int(each)) for each in colour) for _, *colour in rows]
    return Legend([name for name, *_ in rows], {colour: number for number, colour in enumerate(colours)})
