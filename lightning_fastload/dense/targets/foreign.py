"""Handing an image and its annotation to the user's own transforms, as torchvision's datasets would."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.vision.recipes.objects import kind_of, name_of
from lightning_fastload.vision.steps.legs import have_area

Transforms = Sequence[Callable[..., Any]]


def mask_through(transforms: Transforms, image: Any, mask: np.ndarray) -> tuple[Any, np.ndarray]:
    image, moved = _through(transforms, image, tv_tensors.Mask(torch.from_numpy(mask)))
    if tuple(np.shape(moved)[-2:]) != (shape := tuple(v2.functional.get_size(image))):
        raise ConfigError(f"After {name_of(transforms[-1])}, an image has the size {shape}, and its mask has not.")
    return image, np.asarray(moved, np.int64).reshape(shape)


def objects_through(transforms: Transforms, image: Any, objects: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    target = {name: torch.from_numpy(each) if name != "image_id" else each for name, each in objects.items()}
    size = v2.functional.get_size(image)
    target["boxes"] = tv_tensors.BoundingBoxes(target["boxes"], format="XYXY", canvas_size=tuple(size))
    if "masks" in target:
        target["masks"] = tv_tensors.Mask(target["masks"])
    image, target = _through(list(map(_sifting_all_columns, transforms)), image, target)
    moved = objects | {name: np.asarray(target[name]) for name in objects.keys() & target.keys() - {"image_id"}}
    if len(moved["labels"]) != len(boxes := moved["boxes"]):
        raise ConfigError(f"After {name_of(transforms[-1])}, a sample has not as many labels as boxes.")
    if not len(moved["area"]) == len(moved["iscrowd"]) == len(boxes):  # The user's step has dropped or added some.
        moved |= {"area": (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), "iscrowd": np.zeros(len(boxes), np.int64)}
    is_corners = getattr(target.get("boxes"), "format", None) == tv_tensors.BoundingBoxFormat.XYXY
    return image, _with_area(moved) if is_corners else moved


def _with_area(objects: dict[str, Any]) -> dict[str, Any]:
    """Detectors refuse the boxes that a crop has left without any."""
    stays = have_area(objects["boxes"])
    if stays.all():
        return objects
    return objects | {name: each[stays] for name, each in objects.items() if np.shape(each)[:1] == stays.shape}


def _sifting_all_columns(transform: Any) -> Any:
    def columns(sample: Any) -> tuple[Any, ...]:
        each = (sample[1].get(name, ()) for name in ("labels", "area", "iscrowd"))
        return tuple(column for column in each if torch.is_tensor(column) and len(column) == len(sample[1]["boxes"]))

    if kind_of(transform) != "SanitizeBoundingBoxes":
        return transform
    return v2.SanitizeBoundingBoxes(transform.min_size, transform.min_area, columns)


def _through(transforms: Transforms, image: Any, target: Any) -> tuple[Any, Any]:
    for transform in transforms:
        if not (isinstance(result := transform(image, target), tuple | list) and len(result) == 2):
            raise ConfigError(f"The recipe's step {name_of(transform)} must return the image and its target.")
        image, target = result
    return image, target
