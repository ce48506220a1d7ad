"""What `recipe=` and `eval_recipe=` come to: the steps of each view, for training and for evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.keys import derive_key
from lightning_fastload.vision.recipes.image_recipe import ImageRecipe
from lightning_fastload.vision.recipes.timm_options import steps_of
from lightning_fastload.vision.steps.base import BLACK, Step
from lightning_fastload.vision.steps.framing import GeometricStep
from lightning_fastload.vision.steps.geometric import CentreCrop, RandomCrop, RandomResizedCrop, Resize
from lightning_fastload.vision.steps.mixing import Mix
from lightning_fastload.vision.steps.sequence import Steps

MOST_VIEWS = 256
WHOLE_RECIPES = ("Compose", "ImageClassification")


class Views(NamedTuple):
    steps: tuple[Steps, ...]
    listed: bool = False
    """Whether the batch holds a list with an entry for each."""
    recipe: ImageRecipe | None = None
    """That of the first, unless it is a `Compose`."""


def checked_recipe(option: str, value: Any, hint: str = "") -> Any:
    """An `ImageRecipe`, a `Compose` or a list of these, from any form that a recipe can have."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        if not 0 < len(value) <= MOST_VIEWS:
            raise ConfigError(f"{option} must list from 1 to {MOST_VIEWS} views, not {len(value)}.")
        hint = " A list has one recipe per view: put the steps of one view into a Compose."
        return [_checked_view(f"Each entry of {option}", each, hint) for each in value]
    return _checked_view(option, value, hint)


def _checked_view(option: str, value: Any, hint: str) -> Any:
    if isinstance(value, Mapping) and "class_path" in value:
        from lightning_fastload.vision.recipes.specs import instantiated

        value = instantiated(value)
    elif isinstance(value, Mapping):
        if unknown := sorted(map(str, value.keys() - {each.name for each in fields(ImageRecipe)})):
            raise ConfigError(f"Unknown recipe option(s): {', '.join(unknown)}.")
        value = ImageRecipe(**value)
    if isinstance(value, ImageRecipe):
        return value
    from lightning_fastload.vision.recipes.objects import kind_of  # It imports torchvision.

    if kind_of(value) not in WHOLE_RECIPES:
        raise ConfigError(
            f"{option} must be an ImageRecipe, a mapping of its options or a torchvision Compose, not {value!r}.{hint}"
        )
    return value


def listed(recipe: Any) -> list[Any]:
    return recipe if isinstance(recipe, list) else [recipe]


def read_views(recipe: Any, training: bool, clips: bool = False, annotated: bool = False) -> Views:
    """For a checked recipe. `annotated` is for samples with masks or boxes."""
    distinct = {id(each): each for each in listed(recipe)}
    read = {identity: _read(each, training, clips, annotated) for identity, each in distinct.items()}
    views = [
        replace(read[id(each)], salt=derive_key("view", number) if number else 0)
        for number, each in enumerate(listed(recipe))
    ]
    for mix in (part for steps in views for part in steps.parts if isinstance(part, Mix)):
        if annotated:
            raise ConfigError(f"{mix.name} mixes whole images' labels, and cannot mix masks or boxes.")
        if not training:
            raise ConfigError(f"{mix.name} mixes the targets, so it cannot be part of eval_recipe.")
        if len(views) > 1:
            raise ConfigError(f"{mix.name} mixes the targets, which all views share. So it needs a single view.")
    first = listed(recipe)[0]
    return Views(tuple(views), isinstance(recipe, list), first if isinstance(first, ImageRecipe) else None)


def views_for_evaluation(recipe: Any, clips: bool = False, annotated: bool = False) -> Views:
    """Where there is no `eval_recipe`: the first view without what is random in it.

    Its crops become central ones. A `Compose` leaves annotated pictures whole, so that every object and pixel counts.
    """
    if isinstance(first := listed(recipe)[0], ImageRecipe):
        return Views((steps_of(first, False),), recipe=first)
    trained = _read(first, True, clips, annotated)
    if trained.foreign is not None:
        raise ConfigError(
            f"Pass eval_recipe= as well. The recipe has a step of your own, {trained.foreign.names[0]}, and only you "
            "know whether evaluation needs it."
        )
    certain = [part for part in trained.parts if part.always_applies]
    if annotated:
        parts = [each for part in certain for each in _without_cropping(part)]
        return Views((Steps.of(parts).ragged_if_needed(),))
    parts = [each for part in certain for each in part.without_chance()]
    steps = Steps.of(parts)
    if trained.shape is not None and steps.shape != trained.shape:
        size, others = trained.shape[::-1], [part for part in parts if not isinstance(part, GeometricStep)]
        steps = Steps.of([Resize(size, "cover"), CentreCrop(size, fill=BLACK), *others])
    return Views((steps,))


def _without_cropping(step: Step) -> list[Step]:
    if isinstance(step, RandomResizedCrop):
        return [Resize(step.size, "exact", interpolation=step.fixed_interpolation)]
    return [] if isinstance(step, RandomCrop) else step.without_chance()


def gains_as_recipe(transform: Any) -> bool:
    """Whether it is a `Compose` that begins with geometry that we know."""
    if not type(transform).__module__.startswith("torchvision."):
        return False
    try:
        return _read(checked_recipe("recipe", transform), True, False).first.scales
    except ConfigError:
        return False


def _read(recipe: Any, training: bool, clips: bool, annotated: bool = False) -> Steps:
    if isinstance(recipe, ImageRecipe):
        return steps_of(recipe, training)
    from lightning_fastload.vision.recipes.compose import read_compose

    steps = read_compose(recipe, clips, annotated)
    return steps.ragged_if_needed() if annotated else steps
