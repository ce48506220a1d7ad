"""torchvision's geometric and colour transforms as steps. v1 and v2 name their attributes alike."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_fastload.vision.recipes import arguments
from lightning_fastload.vision.recipes.arguments import (
    NotOursError,
    RefusedError,
    colour_dialect,
    colour_of,
    filter_of,
    size_of,
)
from lightning_fastload.vision.steps.base import Step
from lightning_fastload.vision.steps.boxes import IoUCrop, SiftBoxes
from lightning_fastload.vision.steps.conversions import Form
from lightning_fastload.vision.steps.geometric import (
    CentreCrop,
    Pad,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
    ResizeSides,
    ScaleJitter,
    ZoomOut,
)
from lightning_fastload.vision.steps.ops import Op
from lightning_fastload.vision.steps.pixels.colour import Apply, Blur, ColourJitter, PhotometricDistort
from lightning_fastload.vision.steps.pixels.policies import Option, Policy
from lightning_fastload.vision.steps.pixels.warps import RandomAffine, RandomPerspective

Reader = Callable[[Any, Form], Step]
"""From a transform and what it receives to a step. Raises `NotOursError` and `RefusedError`."""


def _pair(values: Any) -> Any:
    return None if values is None else (float(values[0]), float(values[-1]))


def resized_crop(step: Any, form: Form) -> Step:
    interpolation = arguments.resize_filter_of(step, form)
    return RandomResizedCrop(size_of(step.size), _pair(step.scale), _pair(step.ratio), interpolation=interpolation)


def _resize(step: Any, form: Form) -> Step:
    interpolation = arguments.resize_filter_of(step, form)
    if step.size is not None and np.size(step.size) == 2:
        return Resize(size_of(step.size), "exact", interpolation=interpolation)
    shorts = () if step.size is None else size_of(step.size)[:1]
    return ResizeSides(shorts, step.max_size, interpolation=interpolation)


def _random_resize(step: Any, form: Form) -> Step:
    if not 0 < step.min_size < step.max_size:
        raise RefusedError("needs 0 < min_size < max_size")
    return ResizeSides(range(step.min_size, step.max_size), interpolation=arguments.resize_filter_of(step, form))


def _random_crop(step: Any, form: Form) -> Step:
    left, top, right, bottom = arguments.margins_of(step.padding)
    # v2 keeps its own in another order.
    margins = (left, right, top, bottom) if ".v2." in type(step).__module__ else (left, top, right, bottom)
    pads = any(margins) or step.pad_if_needed
    fill = arguments.padding_of(step, form, margins) if pads else None
    return RandomCrop(size_of(step.size), margins, step.pad_if_needed, fill=fill)


def _pad(step: Any, form: Form) -> Step:
    margins = arguments.margins_of(step.padding)
    return Pad(margins, fill=arguments.padding_of(step, form, margins))


def _warp_options(step: Any, form: Form) -> dict[str, Any]:
    interpolation, fill = filter_of(step.interpolation), colour_of(step.fill, form)
    return {"interpolation": interpolation, "fill": fill, "dialect": arguments.dialect_of(form)}


def _rotation(step: Any, form: Form) -> Step:
    if step.expand:
        raise RefusedError(arguments.not_honoured("expand=True", "Pad before it"))
    return RandomAffine((-step.degrees[1], -step.degrees[0]), centre=_pair(step.center), **_warp_options(step, form))


def _affine(step: Any, form: Form) -> Step:
    shear = [*(step.shear or ()), 0, 0, 0, 0]
    translate, scale = _pair(step.translate or [0]), _pair(step.scale or [1])
    shears, options = (_pair(shear[:2]), _pair(shear[2:4])), _warp_options(step, form)
    return RandomAffine(_pair(step.degrees), translate, scale, *shears, _pair(step.center), **options)


def _jitter_ranges(step: Any) -> tuple[Any, Any, Any, Any]:
    return _pair(step.brightness), _pair(step.contrast), _pair(step.saturation), _pair(step.hue)


def _solarise(step: Any, form: Form) -> Step:
    white = 255 if form.dtype == "uint8" else 1
    if form.holder != "pillow" and step.threshold > white:
        raise RefusedError(f"has a threshold above {white}, which is white in the {form.dtype} pixels that it gets")
    return Apply(Op.SOLARIZE, step.threshold * 255 / white - 1e-4, dialect=colour_dialect(form))


def _apply(op: Op, attribute: str | None = None) -> Reader:
    return lambda step, form: Apply(op, getattr(step, attribute) if attribute else 0.0, dialect=colour_dialect(form))


def _policy(options: Callable[[Any], list[list[Option]]], rounds: str | None = None) -> Reader:
    def read(step: Any, form: Form) -> Step:
        choices = tuple(map(tuple, options(step)))
        count = getattr(step, rounds) if rounds else 1
        interpolation, fill = filter_of(step.interpolation), colour_of(step.fill, form)
        return Policy(choices, count, interpolation, fill, dialect=colour_dialect(form))

    return read


def _option(name: str, bins: int, which: Any, probability: float = 1.0, wide: bool = False) -> Option:
    """One of the policies' ops at the magnitudes `which`, of `bins`."""
    if name in _PLAIN_OPS:
        return Option(_PLAIN_OPS[name], probability=probability)
    if np.max(which) >= bins or bins < 2:
        raise RefusedError(f"needs at least 2 bins of magnitudes, and a magnitude below their number, {bins}")
    shares = np.linspace(0, 1, bins)[np.atleast_1d(which)]
    if name == "Posterize":
        return Option(Op.POSTERIZE, tuple(np.rint(8 - shares * (6 if wide else 4)).tolist()), probability)
    if name == "Solarize":
        return Option(Op.SOLARIZE, tuple((255 * (1 - shares) - 1e-4).tolist()), probability)
    op, neutral, most = (_WIDE_OPS if wide else _SIGNED_OPS)[name]
    magnitudes = (most * shares).astype(np.float32).astype(float)  # As torchvision has them, since some are truncated.
    return Option(op, tuple((neutral + np.concatenate([magnitudes, -magnitudes])).tolist()), probability)


_ENHANCED = {"Brightness": Op.BRIGHTNESS, "Color": Op.SATURATION, "Contrast": Op.CONTRAST, "Sharpness": Op.SHARPNESS}
_PLAIN_OPS = {"Identity": Op.NONE, "AutoContrast": Op.AUTOCONTRAST, "Equalize": Op.EQUALIZE, "Invert": Op.INVERT}
_SIGNED_OPS = {
    "ShearX": (Op.SHEAR_X, 0, 0.3),
    "ShearY": (Op.SHEAR_Y, 0, 0.3),
    "TranslateX": (Op.TRANSLATE_X, 0, 150 / 331),
    "TranslateY": (Op.TRANSLATE_Y, 0, 150 / 331),
    "Rotate": (Op.ROTATE, 0, 30),
    **{name: (op, 1, 0.9) for name, op in _ENHANCED.items()},
}
"""By name: the op, its amount at magnitude 0, and how far that goes either way."""
_WIDE_OPS = {name: (op, neutral, 0.99) for name, (op, neutral, _) in _SIGNED_OPS.items()} | {
    "TranslateX": (Op.SHIFT_X, 0, 32),
    "TranslateY": (Op.SHIFT_Y, 0, 32),
    "Rotate": (Op.ROTATE, 0, 135),
}
_DRAWN_OPS = ("Identity", *_SIGNED_OPS, "Posterize", "Solarize", "AutoContrast", "Equalize")
_LEARNT_BINS = 10


def _learnt_options(step: Any) -> list[list[Option]]:
    policies = step.policies if hasattr(step, "policies") else step._policies
    return [[_option(name, _LEARNT_BINS, index, chance) for name, chance, index in each] for each in policies]


def _trivial_options(step: Any) -> list[list[Option]]:
    return [[_option(name, step.num_magnitude_bins, range(step.num_magnitude_bins), wide=True)] for name in _DRAWN_OPS]


READERS: dict[str, Reader] = {
    "RandomResizedCrop": resized_crop,
    "Resize": _resize,
    "RandomResize": _random_resize,
    "RandomShortestSize": lambda step, form: ResizeSides(
        tuple(step.min_size), step.max_size, True, interpolation=arguments.resize_filter_of(step, form)
    ),
    "ScaleJitter": lambda step, form: ScaleJitter(
        tuple(step.target_size), _pair(step.scale_range), interpolation=arguments.resize_filter_of(step, form)
    ),
    "CenterCrop": lambda step, form: CentreCrop(size_of(step.size), fill=colour_of(0, form)),
    "RandomCrop": _random_crop,
    "Pad": _pad,
    "RandomHorizontalFlip": lambda step, form: RandomFlip(step.p, 0),
    "RandomVerticalFlip": lambda step, form: RandomFlip(0, step.p),
    "RandomRotation": _rotation,
    "RandomAffine": _affine,
    "ColorJitter": lambda step, form: ColourJitter(*_jitter_ranges(step), dialect=colour_dialect(form)),
    "RandomPhotometricDistort": lambda step, form: PhotometricDistort(
        *_jitter_ranges(step), probability=step.p, dialect=colour_dialect(form)
    ),
    "Grayscale": _apply(Op.SATURATION),
    "GaussianBlur": lambda step, form: Blur(tuple(step.kernel_size), _pair(step.sigma)),
    "AutoAugment": _policy(_learnt_options),
    "RandAugment": _policy(
        lambda step: [[_option(name, step.num_magnitude_bins, step.magnitude)] for name in _DRAWN_OPS], "num_ops"
    ),
    "TrivialAugmentWide": _policy(_trivial_options),
}
"""By the name of a class of either version."""

READERS_BY_CHANCE: dict[str, Reader] = {
    "RandomZoomOut": lambda step, form: ZoomOut(_pair(step.side_range), fill=colour_of(step.fill, form)),
    "RandomPerspective": lambda step, form: RandomPerspective(step.distortion_scale, **_warp_options(step, form)),
    "RandomGrayscale": _apply(Op.SATURATION),
    "RandomSolarize": _solarise,
    "RandomPosterize": _apply(Op.POSTERIZE, "bits"),
    "RandomInvert": _apply(Op.INVERT),
    "RandomAutocontrast": _apply(Op.AUTOCONTRAST),
    "RandomEqualize": _apply(Op.EQUALIZE),
    "RandomAdjustSharpness": _apply(Op.SHARPNESS, "sharpness_factor"),
}
"""The same for those that apply with the probability `p`."""


def _iou_crop(step: Any, form: Form) -> Step:
    if not (0 < step.min_scale <= step.max_scale <= 1 and step.options and step.trials > 0):
        raise RefusedError("needs 0 < min_scale <= max_scale <= 1, at least one option and at least one trial")
    ratio = step.min_aspect_ratio, step.max_aspect_ratio
    return IoUCrop((step.min_scale, step.max_scale), ratio, tuple(step.options), step.trials)


def _box_format(step: Any, form: Form) -> Step:
    if str(getattr(step.format, "name", step.format)).upper() != "XYXY":
        raise NotOursError
    return SiftBoxes()


BOX_READERS: dict[str, Reader] = {
    "RandomIoUCrop": _iou_crop,
    "SanitizeBoundingBoxes": lambda step, form: SiftBoxes(step.min_size, getattr(step, "min_area", 0)),
    "ClampBoundingBoxes": lambda step, form: SiftBoxes(),  # Every step clamps.
    "ConvertBoundingBoxFormat": _box_format,
}
"""Those that only samples with annotations can go through."""
