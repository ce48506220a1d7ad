"""The transforms that only convert or normalise. They become no steps: we note what they would give, and do it last."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_fastload.vision.recipes.arguments import UNIT_STD, NotOursError, RefusedError, for_holder, is_unit
from lightning_fastload.vision.steps.conversions import Form

FLOATS = ("float32", "float64", "float16", "bfloat16")


def _to_tensor(step: Any, form: Form) -> Form:
    return replace(form, holder="tensor", dtype="float32", std=UNIT_STD) if form.holder == "pillow" else form


def _pillow_to_tensor(step: Any, form: Form) -> Form:
    return replace(form, holder="tensor") if form.holder == "pillow" else form


def _to_pillow(step: Any, form: Form) -> Form:
    if step.mode not in (None, "RGB" if form.channels == 3 else "L") or not (form.dtype == "uint8" or is_unit(form)):
        raise NotOursError
    return Form(channels=form.channels)


def _to_dtype(step: Any, form: Form) -> Form:
    if form.holder == "pillow" or (dtype := for_holder(step.dtype, form)) is None:
        return form
    name, scales = str(dtype).removeprefix("torch."), getattr(step, "scale", True)
    if name in FLOATS:
        return replace(form, dtype=name, std=UNIT_STD if scales and form.dtype == "uint8" else form.std)
    if name != "uint8" or not (form.dtype == "uint8" or (scales and is_unit(form))):
        raise NotOursError
    return Form(form.holder, channels=form.channels)


def _normalise(step: Any, form: Form) -> Form:
    if form.dtype == "uint8":
        holder = "a Pillow image" if form.holder == "pillow" else "uint8 pixels"
        raise RefusedError(
            f"needs floats, and gets {holder}. Put ToImage() and ToDtype(torch.float32, scale=True) before it"
        )
    mean, std = (np.array(np.asarray(each).tolist(), float).reshape(-1) for each in (step.mean, step.std))
    if not {len(mean), len(std)} <= {1, 3} or not (std.all() and np.isfinite([*mean, *std]).all()):
        raise RefusedError("needs one or three finite numbers each, and no std of 0")
    channels = max(form.channels, len(mean), len(std))
    mean, std = form.mean + mean * form.std, std * form.std
    return replace(form, mean=tuple(mean.tolist()), std=tuple(std.tolist()), channels=channels)


CONVERSIONS: dict[str, Callable[[Any, Form], Form]] = {
    "Identity": lambda step, form: form,
    "RGB": lambda step, form: replace(form, channels=3),
    "ToTensor": _to_tensor,
    "MaybeToTensor": _to_tensor,
    "PILToTensor": _pillow_to_tensor,
    "MaybePILToTensor": _pillow_to_tensor,
    "ToImage": lambda step, form: replace(form, holder="tv_tensor"),
    "ToPureTensor": lambda step, form: replace(form, holder="tensor") if form.holder == "tv_tensor" else form,
    "ToPILImage": _to_pillow,
    "ToDtype": _to_dtype,
    "ConvertImageDtype": _to_dtype,
    "Normalize": _normalise,
}
"""By the name of a class, from a transform and what it receives to what it gives."""

TAKE_PILLOW = ("ToTensor", "MaybeToTensor", "PILToTensor", "MaybePILToTensor", "ToImage")
TAKE_TENSORS = ("ToPILImage", "ToDtype", "ConvertImageDtype", "Normalize")
