"""The DataModules for segmentation and for detection."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torchvision.transforms import v2

from lightning_fastload.core.checks import check_flag, check_int
from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.dense.annotations.base import AnnotatedSplit
from lightning_fastload.dense.annotator import MaskAnnotator, ObjectAnnotator
from lightning_fastload.dense.sources.layouts import Layouts
from lightning_fastload.dense.sources.mask_classes import check_label_map
from lightning_fastload.dense.sources.open import Opener
from lightning_fastload.image.cache.options import ImageCache
from lightning_fastload.image.datamodule import ImageDataModule
from lightning_fastload.image.task import Annotator, ImageTask
from lightning_fastload.runtime.lightning.ranks import is_distributed
from lightning_fastload.vision.datamodule import Classes, Recipe, Source

if TYPE_CHECKING:
    from lightning_fastload.vision.preview import Card


def _whole_images() -> v2.Compose:
    return v2.Compose([v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


class _DenseDataModule(ImageDataModule):
    is_annotated = True
    recipe_hint = " A step of your own goes into a Compose."

    def __init__(self, source: Source | Mapping[str, Source], *, recipe: Recipe | None = None, **options: Any) -> None:
        if refused := options.keys() & {"transform", "eval_transform", "dali_steps", "eval_dali_steps"}:
            raise ConfigError(f"{min(refused)}= sees only the pixels, and could not move the annotations. Use recipe=.")
        recipe = _whole_images() if recipe is None else recipe
        super().__init__(
            source, recipe=recipe, transform=None, eval_transform=None, dali_steps=None, eval_dali_steps=None, **options
        )

    @abstractmethod
    def make_annotator(self, split: AnnotatedSplit, cache: ImageCache | None) -> Annotator: ...

    def make_task(self, split: str) -> ImageTask:
        task = super().make_task(split)
        assert isinstance(task.split, AnnotatedSplit)
        if task.split.faults and self.on_error == "raise":
            faults = task.split.faults
            raise DataError(
                f"{next(iter(faults.values()))[0]}. In the {split} split, {len(faults):,} of {len(task):,} samples "
                'are bad. `fastload check` lists them, and on_error="skip" goes on without them.'
            )
        cache = self.cache if task.training else None
        return replace(task, annotator=self.make_annotator(task.split, cache), cache=cache)

    def make_weights(self) -> np.ndarray:
        if isinstance(self.sample_weights, str) and not self.targets().any():
            raise ConfigError("sample_weights='balanced' goes by objects' classes, and there are none. Pass an array.")
        return super().make_weights()

    def cards(self, split: str, batch: Any) -> Iterator["Card"]:
        from lightning_fastload.dense.preview import cards_of  # It imports matplotlib.

        return cards_of(batch, self.views_of(split), self.classes)


class SegmentationDataModule(_DenseDataModule):
    """Images with a class for each pixel. It also takes `ImageDataModule`'s options, except for those with own code.

    Args:
        source: A folder or zip file with images and masks, in the layout of VOC, ADE20K, Cityscapes, COCO or YOLO; a
            manifest with a column of masks; COCO's JSON; or `[images, masks]`. Or a mapping from splits to one each.
        recipe: A torchvision `Compose`, as for images. By default whole images from 0 to 1, with a random flip.
        eval_recipe: The same for evaluation. By default `recipe` without its random crops and what else is random.
        classes: The class names in index order, or a file of them. By default as the source states or its masks show.
        ignore_index: What the masks hold for padding, and for pixels without a class.
        label_map: The class of each value or colour in the masks, or of each category id. A class is a number, a name,
            or None for `ignore_index`. The key "others" stands for all that are not listed.
    """

    kind = "segmentation"

    def __init__(
        self,
        source: Source | Mapping[str, Source],
        *,
        recipe: Recipe | None = None,
        eval_recipe: Recipe | None = None,
        classes: Classes | None = None,
        ignore_index: int = 255,
        label_map: dict | None = None,
        **options: Any,
    ) -> None:
        super().__init__(source, recipe=recipe, eval_recipe=eval_recipe, classes=classes, **options)
        self.ignore_index = check_int("ignore_index", ignore_index, -(2**30))
        self.label_map = check_label_map(label_map)
        layouts = Layouts(of_masks=True, with_shapes=True)
        self._index.opener = Opener(layouts, self.ignore_index, self.label_map, self.turns_upright)

    def make_annotator(self, split: AnnotatedSplit, cache: ImageCache | None) -> Annotator:
        return MaskAnnotator(split, cache, self.ignore_index, self.num_classes)

    def describe_experiment(self) -> dict[str, Any]:
        return super().describe_experiment() | {"ignore_index": self.ignore_index}


class DetectionDataModule(_DenseDataModule):
    """Images with boxes. It also takes `ImageDataModule`'s options, except for those with own code.

    `classes[label]` is a label's name, with the source's category as its `id`. Label 0 is the background, which
    `num_classes` counts, as torchvision's detectors do.

    Args:
        source: A folder or zip file in the layout of COCO, YOLO or VOC; COCO's JSON; YOLO's YAML; or
            `[images, annotations]`. Or a mapping from splits to one of these each.
        recipe: A torchvision `Compose`, as for images. By default whole images from 0 to 1, with a random flip.
        eval_recipe: The same for evaluation. By default `recipe` without its random crops and what else is random.
        classes: The class names in the order of their labels, or a file of them. By default as the source states.
        masks: Whether the targets have each object's mask too.
    """

    kind = "detection"

    def __init__(
        self,
        source: Source | Mapping[str, Source],
        *,
        recipe: Recipe | None = None,
        eval_recipe: Recipe | None = None,
        classes: Classes | None = None,
        masks: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(source, recipe=recipe, eval_recipe=eval_recipe, classes=classes, **options)
        self.masks = check_flag("masks", masks)
        self._index.opener = Opener(Layouts(of_masks=False, with_shapes=self.masks))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if is_distributed():
            from lightning_fastload.dense.even_ranks import evened_out  # torchmetrics' detection is slow to import.

            self._undo.enter_context(evened_out())

    def make_annotator(self, split: AnnotatedSplit, cache: ImageCache | None) -> Annotator:
        return ObjectAnnotator(split, cache, self.masks)
