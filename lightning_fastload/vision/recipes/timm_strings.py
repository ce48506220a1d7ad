"""timm's `auto_augment` strings."""

import math
import re
from typing import Any

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.vision.steps.base import BLACK, Colour
from lightning_fastload.vision.steps.pixels.timm_policies import TimmOption, TimmPolicy

# In timm's order, which a draw indexes. With inc1, those that end in + grow stronger with the magnitude.
_RANDOM_OPS = (
    "AutoContrast Equalize Invert Rotate Posterize+ Solarize+ SolarizeAdd Color+ Contrast+ Brightness+ Sharpness+ "
    "ShearX ShearY TranslateXRel TranslateYRel"
)
_LEARNT_POLICIES = ("original", "originalr", "v0", "v0r", "3a")
_MOST_LAYERS = 32
_UNIFORM_FROM_SPREAD = 100


def parse_policy(text: Any, interpolation: str = "bilinear", fill: Colour = BLACK) -> TimmPolicy:
    name, *sections = str(text).split("-")
    if name != "rand" and name not in _LEARNT_POLICIES:
        raise ConfigError(
            f"auto_augment={text!r} is neither a RandAugment string such as 'rand-m9-mstd0.5' nor one of "
            f"{', '.join(_LEARNT_POLICIES)}. For other policies, pass what timm's create_transform returns as recipe=."
        )
    options, label = _numbers(text, sections), f"auto_augment={text!r}"
    spread = options.get("mstd", 0)
    if name != "rand":
        from timm.data.auto_augment import auto_augment_policy

        if options.keys() - {"mstd"}:
            raise ConfigError(f"{label}: only mstd applies to this policy.")
        return TimmPolicy(choices_of(auto_augment_policy(name)), 1, spread, 10, interpolation, fill, label=label)
    probability, layers = options.get("p", 0.5), int(options.get("n", 2))
    if probability > 1 or layers > _MOST_LAYERS:
        raise ConfigError(f"{label}: p may be at most 1, and n at most {_MOST_LAYERS}.")
    names = _RANDOM_OPS.replace("+", "Increasing" if options.get("inc") else "").split()
    choices = tuple((TimmOption(each, probability, options.get("m", 10)),) for each in names)
    spread = math.inf if spread > _UNIFORM_FROM_SPREAD else spread
    return TimmPolicy(choices, layers, spread, options.get("mmax") or 10, interpolation, fill, label=label)


def choices_of(policy: list[list[Any]]) -> tuple[tuple[TimmOption, ...], ...]:
    """From lists of timm's `AugmentOp`."""
    return tuple(tuple(TimmOption(op.name, op.prob, op.magnitude) for op in ops) for ops in policy)


def _numbers(text: str, sections: list[str]) -> dict[str, float]:
    options: dict[str, float] = {}
    for section in sections:
        match = re.fullmatch(r"(m|n|mmax|inc)(\d+)|(p|mstd)(\d+\.?\d*|\.\d+)", section)
        if match is None:
            raise ConfigError(
                f"auto_augment={text!r}: cannot read {section!r}. Each part is m, n, mmax or inc with a whole "
                "number, or p or mstd with any number."
            )
        key, value = (group for group in match.groups() if group is not None)
        if key in options:
            raise ConfigError(f"auto_augment={text!r} gives {key} twice.")
        options[key] = float(value)
    return options
