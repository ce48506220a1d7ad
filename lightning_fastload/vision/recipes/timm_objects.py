"""The transforms of timm's own that its `create_transform` puts into a `Compose`, as steps."""

from typing import Any

from lightning_fastload.vision.recipes import arguments
from lightning_fastload.vision.recipes.arguments import NotOursError, size_of
from lightning_fastload.vision.recipes.timm_strings import choices_of
from lightning_fastload.vision.recipes.torchvision_steps import Reader, resized_crop
from lightning_fastload.vision.steps.base import Step
from lightning_fastload.vision.steps.conversions import Form
from lightning_fastload.vision.steps.geometric import CentreCrop, RandomCrop, ResizeKeepRatio
from lightning_fastload.vision.steps.pixels.timm_policies import OPS, TimmPolicy


def _keep_ratio(step: Any, form: Form) -> Step:
    scaling = step.random_scale_prob, tuple(step.random_scale_range), step.random_scale_area
    stretching = step.random_aspect_prob, tuple(step.random_aspect_range)
    interpolation = arguments.resize_filter_of(step, form)
    return ResizeKeepRatio(size_of(step.size), step.longest, *scaling, *stretching, interpolation=interpolation)


def _policy(policy: list[list[Any]], rounds: int, form: Form) -> Step:
    from timm.data.auto_augment import LEVEL_TO_ARG, NAME_TO_OP, AugmentOp

    ops = [op for each in policy for op in each]
    if form.holder != "pillow" or len(set(map(len, policy))) != 1 or any(type(op) is not AugmentOp for op in ops):
        raise NotOursError
    first = ops[0]
    for op in ops:
        is_as_named = op.name in OPS and (op.aug_fn, op.level_fn) == (NAME_TO_OP[op.name], LEVEL_TO_ARG[op.name])
        if not is_as_named or op.hparams != first.hparams or op.hparams.get("translate_pct", 0.45) != 0.45:
            raise NotOursError
    warps = arguments.filter_of(first.kwargs["resample"]), arguments.colour_of(first.kwargs["fillcolor"], form)
    return TimmPolicy(choices_of(policy), rounds, first.magnitude_std, first.magnitude_max or 10, *warps)


def _rand_augment(step: Any, form: Form) -> Step:
    if step.choice_weights is not None:
        raise NotOursError
    return _policy([[op] for op in step.ops], step.num_layers, form)


READERS: dict[str, Reader] = {
    "RandomResizedCropAndInterpolation": resized_crop,
    "ResizeKeepRatio": _keep_ratio,
    "CenterCropOrPad": lambda step, form: CentreCrop(size_of(step.size), fill=arguments.padding_of(step, form)),
    "RandomCropOrPad": lambda step, form: RandomCrop(
        size_of(step.size), pads_if_needed=True, fill=arguments.padding_of(step, form)
    ),
    "RandAugment": _rand_augment,
    "AutoAugment": lambda step, form: _policy(step.policy, 1, form),
}
