"""Telling what a user's transform object is."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

from torchvision import transforms as v1
from torchvision.transforms import v2

_LIBRARIES = ("torchvision.transforms.", "timm.data.")
_TORCH_CLASSES = {"Sequential": "Compose", "Identity": "Identity"}
CONTAINERS = ("RandomApply", "RandomChoice")


def kind_of(transform: Any) -> str | None:
    """The name of its class, if that is the libraries' very own and nobody has changed what the object does."""
    own, name, module = getattr(transform, "__dict__", {}), type(transform).__name__, type(transform).__module__
    if getattr(sys.modules.get(module), name, None) is not type(transform):
        return None
    if any(own.get(each) for each in ("forward", "transform", "make_params", "_forward_hooks", "_forward_pre_hooks")):
        return None
    if module.startswith("torch.nn."):
        return _TORCH_CLASSES.get(name)
    return name if module.startswith(_LIBRARIES) else None


def is_timms(transform: Any) -> bool:
    return type(transform).__module__.startswith("timm.")


def flattened(transforms: Iterable[Any]) -> Iterator[Any]:
    """Without nested `Compose`s and presets."""
    for each in transforms:
        if kind_of(each) == "Compose":
            yield from flattened(getattr(each, "transforms", each))
        elif kind_of(each) == "ImageClassification":
            yield v1.Resize(each.resize_size, each.interpolation, antialias=each.antialias)
            yield from (v1.CenterCrop(each.crop_size), v2.PILToTensor(), v2.ConvertImageDtype())
            yield v1.Normalize(each.mean, each.std)
        else:
            yield each


def leaves(transform: Any) -> Iterator[Any]:
    for each in flattened([transform]):
        if kind_of(each) in CONTAINERS:
            for inner in each.transforms:
                yield from leaves(inner)
        else:
            yield each


def name_of(transform: Any) -> str:
    """One line that is the same in every run."""
    text = " ".join(repr(transform).split())
    if " at 0x" in text or kind_of(transform) is None or (is_timms(transform) and "Augment" in text):
        return getattr(transform, "__name__", type(transform).__name__)
    return text
