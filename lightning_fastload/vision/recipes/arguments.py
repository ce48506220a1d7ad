"""The arguments that torchvision's and timm's transforms share, in our terms."""

from collections.abc import Collection
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from lightning_fastload.vision.geometry import Size
from lightning_fastload.vision.steps.base import Colour
from lightning_fastload.vision.steps.conversions import Form
from lightning_fastload.vision.steps.framing import Padding
from lightning_fastload.vision.steps.geometric import Margins
from lightning_fastload.vision.steps.ops import Dialect

UNIT_STD = (1.0, 1.0, 1.0)

_TYPES = {"pillow": Image.Image, "tensor": Tensor, "tv_tensor": tv_tensors.Image}


class NotOursError(Exception):
    """A step has no counterpart among ours, here or anywhere. So it runs as it is."""


class RefusedError(Exception):
    """A known step cannot work as it is written. The message follows the step's name."""


def for_holder(value: Any, form: Form) -> Any:
    """Of an argument that v2 also takes by type, the image's part."""
    if not isinstance(value, dict):
        return value
    if _TYPES[form.holder] not in value and "others" not in value:
        raise RefusedError(f"has no entry for {_TYPES[form.holder].__module__}'s type that it gets, nor for 'others'")
    return value.get(_TYPES[form.holder], value.get("others"))


def dialect_of(form: Form) -> Dialect:
    if form.dtype != "uint8":
        return Dialect.FLOATS
    return Dialect.PILLOW if form.holder == "pillow" else Dialect.BYTES


def is_unit(form: Form) -> bool:
    """Whether it is floats from 0 to 1."""
    return form.dtype != "uint8" and not any(form.mean) and np.allclose(form.std, 1)


def colour_dialect(form: Form) -> Dialect:
    """torchvision's colour ops clip floats to the range from 0 to 1, which ours cannot do to any other floats."""
    if form.dtype != "uint8" and not is_unit(form):
        raise NotOursError
    return dialect_of(form)


def size_of(size: Any) -> Size:
    height, width = np.broadcast_to(size, 2).tolist()
    if min(height, width) < 1:
        raise RefusedError("needs a size of at least 1")
    return int(width), int(height)


def margins_of(padding: Any) -> Margins:
    left, top, right, bottom = np.resize(padding or 0, 4).astype(int).tolist()
    return left, top, right, bottom


def on_unit_scale(value: Any, form: Form) -> np.ndarray:
    """A value per channel of `form`, from 0 for black to 1 for white."""
    values = np.array(0 if value is None else value, float).reshape(-1)
    if len(values) not in (1, form.channels):
        raise RefusedError(f"has {len(values)} values for an image of {form.channels} channel(s)")
    return (np.trunc(values) if form.dtype == "uint8" else values) * form.std + form.mean


def colour_of(fill: Any, form: Form) -> Colour:
    # torchvision takes a mapping without an entry for black, and never asks a defaultdict.
    fill = for_holder({"others": None} | fill if isinstance(fill, dict) else fill, form)
    levels = np.rint(255 * on_unit_scale(fill, form))
    if not ((levels >= 0) & (levels <= 255)).all():
        raise NotOursError
    return tuple(levels.astype(int).tolist())


def mask_fill_of(step: Any) -> int | None:
    """Only what is said of masks by name counts, since the image's 0 would be a class."""
    fill = step.fill.get(tv_tensors.Mask) if isinstance(getattr(step, "fill", None), dict) else None
    if fill is not None and np.size(fill) != 1:
        raise RefusedError(f"needs one number to fill masks with, not {fill}")
    return None if fill is None else int(np.ravel(fill)[0])


def padding_of(step: Any, form: Form, margins: Margins = (0, 0, 0, 0)) -> Padding:
    if step.padding_mode == "constant":
        return colour_of(step.fill, form)
    if min(margins) < 0:
        raise NotOursError
    return step.padding_mode


def filter_of(interpolation: Any, honoured: Collection[str] = ("nearest", "bilinear", "bicubic")) -> str:
    if isinstance(interpolation, tuple | list):  # timm draws one.
        names = sorted(filter_of(each, honoured) for each in interpolation)
        if names != ["bicubic", "bilinear"]:
            raise NotOursError
        return "random"
    name = Image.Resampling(interpolation).name.lower() if isinstance(interpolation, int) else interpolation
    name = getattr(name, "value", name)
    if name not in honoured:
        raise RefusedError(not_honoured(f"interpolation={name!r}", f"Use {' or '.join(map(repr, honoured))}"))
    return name


def resize_filter_of(step: Any, form: Form) -> str:
    if form.holder != "pillow" and not getattr(step, "antialias", True):
        raise RefusedError(not_honoured(f"antialias={step.antialias} on a tensor", "Use antialias=True"))
    return filter_of(step.interpolation, ("bilinear", "bicubic"))


def not_honoured(option: str, remedy: str) -> str:
    return f"has {option}, which is not supported. {remedy}, or wrap the step in a Lambda to run it as it is"
