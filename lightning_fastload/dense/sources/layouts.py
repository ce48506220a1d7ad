"""Telling from a path how a dataset is laid out, and reading each of its splits."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.log import log
from lightning_fastload.dense.sources.finder import IMAGES, Finder
from lightning_fastload.dense.sources.formats import yolo
from lightning_fastload.dense.sources.formats.coco import JSON, coco_files, is_coco, read_coco
from lightning_fastload.dense.sources.formats.masks import (
    is_unlabelled_test,
    lists_masks,
    mask_pairs,
    masks_among,
    read_mask_manifest,
    read_masks,
)
from lightning_fastload.dense.sources.formats.voc import read_voc
from lightning_fastload.dense.sources.found import Found
from lightning_fastload.dense.sources.pairing import Pair, at, by_split, paired
from lightning_fastload.sources.formats.base import Source
from lightning_fastload.sources.manifest import Manifest, is_frame
from lightning_fastload.sources.storage.paths import join

Readers = dict[str, Callable[[], Found]]
"""By split. Only those that are wanted are called."""


@dataclass(frozen=True)
class Layouts:
    of_masks: bool
    """Whether it is for segmentation."""
    with_shapes: bool

    def readers(self, source: Source) -> Readers:
        if len(source.paths) == 2:
            return self._of_two(*(Source(each, source.suffixes) for each in source.given))
        if self.of_masks and (isinstance(source.given, Manifest) or is_frame(source.given)):
            return _already_read(read_mask_manifest(source))
        if not source.path:
            raise ConfigError(
                f"A source is a path, a URL, [images, annotations], or a mapping from splits to those, "
                f"not {source.given!r:.80}."
            )
        if source.status is None:
            raise DataError(f"{source.path} does not exist.")
        finder, path = Finder(source.storage), source.path
        if source.is_folder:
            return self.in_folder(finder, path) or self._without_annotations(finder, path, source.split)
        if path.lower().endswith(JSON):
            return {"train": partial(read_coco, finder, path, self.with_shapes)}
        if path.lower().endswith(yolo.YAML):
            config = yolo.read_config(finder, path)
            return self._yolo(finder, finder, yolo.pairs_of_config(finder, config), config)
        if not self.of_masks:
            raise DataError(f"{path} is neither COCO's JSON nor YOLO's YAML. For other layouts, pass the folder.")
        return _already_read(read_mask_manifest(source))

    def in_folder(self, finder: Finder, root: str) -> Readers:
        """Empty if it holds no annotations that we know."""
        return (self.of_masks and self.masks_in(finder, root)) or self.objects_in(finder, root)

    def masks_in(self, finder: Finder, root: str) -> Readers:
        if not (pairs := mask_pairs(finder, root)):
            return {}
        splits = by_split(finder, root, pairs, "Segmentation")
        splits |= {
            split: [Pair(pair.image, "") for pair in some if pair.image]
            for split, some in splits.items()
            if is_unlabelled_test(split, some)
        }
        return _of_pairs(finder, splits, lambda pairs: read_masks(finder, finder, pairs, root))

    def objects_in(self, finder: Finder, root: str) -> Readers:
        if files := coco_files(finder, root):
            return {split: partial(read_coco, finder, path, self.with_shapes) for split, path in files.items()}
        images, texts = finder.below(root, IMAGES), finder.below(root, (".xml", ".txt"))
        if any(name.lower().endswith(".xml") for name in texts):
            # The pictures of VOC's masks have the same names as its images.
            photos = [name for name in images if "Segmentation" not in name]
            if any(map(all, pairs := paired(photos, finder.below(root, (".xml",))))):
                return _of_pairs(finder, by_split(finder, root, pairs, "Main"), partial(_read_voc, finder, finder))
        pairs = yolo.label_pairs(finder, root, images) if texts else []
        if yolo.are_labels(finder, at(pairs, root, root)):
            config = yolo.config_near(finder, root)
            splits = yolo.pairs_of_config(finder, config) if config.splits else by_split(finder, root, pairs, "Main")
            return self._yolo(finder, finder, splits, config if config.names else yolo.config_above(finder, root))
        if "/images/" in f"{root}/" and yolo.are_labels(finder, pairs := yolo.pairs_of_folder(finder, root)):
            return self._yolo(finder, finder, {"train": pairs}, yolo.config_above(finder, root))
        return {}

    def _yolo(self, images: Finder, labels: Finder, splits: dict[str, list[Pair]], config: yolo.Config) -> Readers:
        return _of_pairs(images, splits, lambda pairs: yolo.read_yolo(images, labels, pairs, config, self.with_shapes))

    def _of_two(self, first: Source, second: Source) -> Readers:
        images, others, folder, path = Finder(first.storage), Finder(second.storage), first.path, second.path
        if not first.is_folder or second.status is None:
            raise DataError(f"{path} does not exist." if first.is_folder else f"{folder} is no folder of images.")
        if second.is_file:
            return {"train": partial(read_coco, others, path, self.with_shapes, (images, folder))}
        names = images.below(folder, IMAGES)
        masks = masks_among(others.below(path, IMAGES)) if self.of_masks else []
        pairs = at(paired(names, masks or others.below(path, (".xml",))), folder, path)
        if any(map(all, pairs)):
            if masks:
                return {"train": partial(read_masks, images, others, pairs, path)}
            return {"train": partial(_read_voc, images, others, pairs)}
        pairs = at(yolo.label_pairs(others, path, names), folder, path)
        if yolo.are_labels(others, pairs):
            config = yolo.config_near(others, path)
            config = config if config.names else yolo.config_above(others, path)
            return self._yolo(images, others, {"train": pairs}, config)
        raise DataError(f"No annotation in {path} has the name of an image in {folder}.")

    def _without_annotations(self, finder: Finder, root: str, split: str | None) -> Readers:
        if split == "predict" and (names := finder.below(root, IMAGES)):
            return {split: lambda: Found.of(*finder.files([join(root, name) for name in names]))}
        masks = "folders such as images/ and masks/ whose files have the same names, " * self.of_masks
        raise DataError(
            f"{root} holds no annotated images in a layout that we know: {masks}COCO's JSON, YOLO's text files or "
            f"VOC's XML. Two places go as [images, annotations], and images alone as {{'predict': {root!r}}}."
        )


def _already_read(splits: dict[str, Found]) -> Readers:
    return {split: partial(splits.__getitem__, split) for split in splits}


def _of_pairs(images: Finder, splits: dict[str, list[Pair]], read: Callable[[list[Pair]], Found]) -> Readers:
    readers: Readers = {}
    for split, pairs in ((split, pairs) for split, pairs in splits.items() if pairs):
        if any(map(all, pairs)):
            readers[split] = partial(read, pairs)
        elif split in ("test", "predict"):
            log.info(
                "The images in %s have no annotations, so they are the predict split.", os.path.dirname(max(pairs[0]))
            )
            readers["predict"] = partial(Found.of_pairs, images, pairs)
        else:
            raise DataError(
                f"In the {split} split, no image has an annotation of its name. It starts with {max(pairs[0])}."
            )
    return readers


def _read_voc(images: Finder, annotations: Finder, pairs: Sequence[Pair]) -> Found:
    if lone := [pair.image for pair in pairs if not pair.annotation]:
        message = f"{len(lone):,} image(s) have no XML file, and count as having no objects: {lone[0]}."
        warnings.warn(message, FastloadWarning, stacklevel=2)
    return read_voc(images, annotations, pairs)


def holds(path: str, of_masks: bool) -> bool:
    """Whether a path leads to mask files, or else to objects. What has both is taken for its objects."""
    source = Source(path, IMAGES)
    finder, layouts = Finder(source.storage), Layouts(of_masks, False)
    if source.is_folder:
        return bool((layouts.masks_in if of_masks else layouts.objects_in)(finder, source.path))
    if not source.is_file:
        return False
    if source.path.lower().endswith(yolo.YAML):
        return not of_masks
    if source.path.lower().endswith(JSON):
        return not of_masks and is_coco(finder, source.path)
    return of_masks and lists_masks(source.path)
