"""The steps that a torchvision `Compose` stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np
from torch import Tensor
from torchvision import tv_tensors

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.keys import derive_key
from lightning_fastload.vision.recipes import arguments, timm_objects, torchvision_steps
from lightning_fastload.vision.recipes.arguments import NotOursError, RefusedError
from lightning_fastload.vision.recipes.forms import CONVERSIONS, FLOATS, TAKE_PILLOW, TAKE_TENSORS
from lightning_fastload.vision.recipes.objects import CONTAINERS, flattened, is_timms, kind_of, leaves, name_of
from lightning_fastload.vision.steps.base import Gate, Step
from lightning_fastload.vision.steps.conversions import Cast, ChannelsFirst, Foreign, Form, Normalise, OneChannel
from lightning_fastload.vision.steps.erasing import Blot, Boxes, Erase
from lightning_fastload.vision.steps.mixing import Mix
from lightning_fastload.vision.steps.sequence import Steps

_MIXERS = ("MixUp", "CutMix")


def read_compose(compose: Any, clips: bool = False, annotated: bool = False) -> Steps:
    """Raises `ConfigError`."""
    transforms = list(flattened([compose]))
    mixers: list[Any] = []
    while transforms and _only_mixes(transforms[-1]):
        mixers.insert(0, transforms.pop())
    for leaf in (leaf for each in transforms for leaf in leaves(each)):
        if kind_of(leaf) in _MIXERS:
            raise ConfigError(f"{name_of(leaf)} works on whole batches, so it must come at the end of the recipe.")
        if isinstance(leaf, type) or not callable(leaf):
            raise ConfigError(f"The recipe holds {leaf!r:.80}, which is not a transform object.")
    reader, form = _Reader(annotated), _first_form(transforms, clips)
    parts: list[Step] = []
    for at, transform in enumerate(transforms):
        reader.stays_float = not annotated and all(map(_keeps_floats, transforms[at:]))
        try:
            steps, form = reader.read(transform, form)
        except NotOursError:
            rest = tuple(transforms[at:])
            mixes = reader.read_all(mixers, replace(form, dtype="float32"))[0]
            ending = [*mixes, ChannelsFirst()] if mixes else []
            return Steps.of([*parts, Foreign(rest, form, tuple(map(name_of, rest))), *ending])
        parts += steps
    early = [each for each in parts if not isinstance(each, Erase)]
    erasures = [each for each in parts if isinstance(each, Erase)]
    return Steps.of([*early, *_ending(form, erasures, reader.read_all(mixers, form)[0])])


def _only_mixes(transform: Any) -> bool:
    kinds = {kind_of(each) for each in leaves(transform)}
    return bool(kinds) and kinds <= set(_MIXERS)


def _first_form(transforms: Sequence[Any], clips: bool) -> Form:
    """A Pillow image, unless the recipe is evidently written for what torchvision's decoders give."""
    for transform in transforms:
        kind = kind_of(transform)
        by_type = transform.dtype if kind == "ToDtype" and isinstance(transform.dtype, dict) else {}
        if tv_tensors.Image in by_type and Tensor not in by_type:
            return Form("tv_tensor")
        if kind in TAKE_TENSORS or (clips and kind == "ToImage"):
            return Form("tensor")
        if kind in TAKE_PILLOW or (kind is None and not clips):
            return Form()
    return Form("tensor" if clips else "pillow")


def _keeps_floats(transform: Any) -> bool:
    """Whether erasing that comes before it can wait until the pixels are floats in the batch."""
    if kind_of(transform) in ("Normalize", "ToImage", "ToPureTensor", "Identity"):
        return True
    if kind_of(transform) in ("ToDtype", "ConvertImageDtype"):
        return str(transform.dtype).removeprefix("torch.") in FLOATS
    return all(kind_of(each) == "RandomErasing" for each in leaves(transform))


def _ending(form: Form, erasures: list[Any], mixes: list[Step]) -> Iterator[Step]:
    if form.dtype != "uint8":
        yield Normalise(form.mean, form.std)
    for step in erasures:
        centre, spread = (np.array(step.centre) - form.mean) / form.std, np.array(step.spread) / form.std
        yield replace(step, centre=tuple(centre.tolist()), spread=tuple(spread.tolist()))
    yield from mixes
    if form.dtype not in ("uint8", "float32"):
        yield Cast(form.dtype)
    yield ChannelsFirst()
    if form.channels == 1:
        yield OneChannel()


class _Reader:
    def __init__(self, annotated: bool) -> None:
        self._annotated = annotated
        self.stays_float = False
        """Whether nothing but erasing and normalising is left, in a batch whose samples have one size."""
        self._gate_salts = (derive_key("gate", number) for number in count())

    def read(self, transform: Any, form: Form) -> tuple[list[Step], Form]:
        """Its steps, and what it gives. Raises `NotOursError`."""
        kind = kind_of(transform)
        if kind in CONTAINERS:
            return self._branches(transform, form), form
        try:
            if kind in CONVERSIONS:
                return [], CONVERSIONS[kind](transform, form)
            step = replace(self._step(kind, transform, form), label=name_of(transform))
            step = replace(step, mask_fill=arguments.mask_fill_of(transform)) if self._annotated else step
        except RefusedError as error:
            raise ConfigError(f"In the recipe, {name_of(transform)} {error}.") from None
        return [step], replace(form, channels=transform.num_output_channels) if kind == "Grayscale" else form

    def read_all(self, transforms: Sequence[Any], form: Form) -> tuple[list[Step], Form]:
        steps = []
        for transform in flattened(transforms):
            more, form = self.read(transform, form)
            steps += more
        return steps, form

    def _branches(self, container: Any, form: Form) -> list[Step]:
        if kind_of(container) == "RandomApply":
            branches, edges = [list(container.transforms)], [0, container.p]
        else:
            branches = [[each] for each in container.transforms]
            weights = [1] * len(branches) if container.p is None else container.p
            edges = [total / sum(weights) for total in accumulate(weights, initial=0)]
        steps, salt = [], next(self._gate_salts)
        for branch, (low, high) in zip(branches, pairwise(edges), strict=True):
            inner, after = self.read_all(branch, form)
            if after != form:  # Samples would differ in type.
                raise NotOursError
            steps += [replace(step, when=(Gate(salt, low, high), *step.when)) for step in inner]
        return steps

    def _step(self, kind: str | None, transform: Any, form: Form) -> Step:
        if kind == "RandomErasing":
            return self._erasing(transform, form)
        if kind in _MIXERS:
            if form.dtype == "uint8" and kind == "MixUp":
                raise RefusedError("needs floats. Put ToImage() and ToDtype(torch.float32, scale=True) before it")
            mixup, cutmix = (transform.alpha, 0) if kind == "MixUp" else (0, transform.alpha)
            return Mix(mixup, cutmix, as_torchvision=True, classes=transform.num_classes)
        readers = timm_objects.READERS if is_timms(transform) else torchvision_steps.READERS
        if kind in readers:
            return readers[kind](transform, form)
        if self._annotated and kind in torchvision_steps.BOX_READERS:
            return torchvision_steps.BOX_READERS[kind](transform, form)
        if kind in torchvision_steps.READERS_BY_CHANCE:
            step = torchvision_steps.READERS_BY_CHANCE[kind](transform, form)
            return replace(step, when=(Gate(next(self._gate_salts), 0, transform.p),))
        raise NotOursError

    def _erasing(self, step: Any, form: Form) -> Step:
        """An `Erase` has its fill on a scale of 0 to 1, until the last `Normalize` is known."""
        if is_timms(step):
            ratio, counts = tuple(np.exp(step.log_aspect_ratio).tolist()), (step.min_count, step.max_count)
            boxes, mode, value = Boxes(step.probability, (step.min_area, step.max_area), ratio, counts), step.mode, 0
        else:
            boxes, is_noise = Boxes(step.p, tuple(step.scale), tuple(step.ratio)), step.value in (None, "random")
            mode, value = ("pixel", 0) if is_noise else ("const", step.value)
        if self.stays_float and form.dtype != "uint8":
            return Erase(boxes, mode or "const", tuple(arguments.on_unit_scale(value, form).tolist()), form.std)
        if mode not in ("const", ""):
            raise NotOursError
        return Blot(boxes, arguments.colour_of(value, form))
