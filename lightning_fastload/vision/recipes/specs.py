"""Transforms from the `class_path` and `init_args` of a config.

LightningCLI cannot build them itself: v1's arguments have no types, and it does not read several of v2's.
"""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

from lightning_fastload.core.errors import ConfigError, FastloadError
from lightning_fastload.vision.recipes.image_recipe import ImageRecipe

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "dtype": lambda text: getattr(torch, text.removeprefix("torch.")),
    "interpolation": lambda text: InterpolationMode[text.rpartition(".")[2].upper().replace("-", "_")],
    "policy": lambda text: AutoAugmentPolicy[text.rpartition(".")[2].upper()],
    "lambd": pkgutil.resolve_name,
}
"""torchvision's arguments that a config can only name."""


def instantiated(spec: Mapping[str, Any]) -> Any:
    """A `class_path` without a dot is one of v2's."""
    path, arguments = str(spec["class_path"]), spec.get("init_args") or {}
    try:
        if unknown := sorted(map(str, spec.keys() - {"class_path", "init_args"})):
            raise ValueError(f"{', '.join(unknown)} must go under init_args")
        made = pkgutil.resolve_name(path) if "." in path else getattr(v2, path)
        if not (isinstance(made, type) and ("__call__" in dir(made) or issubclass(made, ImageRecipe))):
            raise TypeError("it is not the class of a transform")
        converts = made.__module__.startswith("torchvision.")
        return made(**{name: _value(name if converts else "", value) for name, value in arguments.items()})
    except FastloadError:
        raise
    except (ImportError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise ConfigError(f"Cannot make the recipe's step {path}: {type(error).__name__}: {error}") from error


def _value(name: str, value: Any) -> Any:
    if isinstance(value, str):
        if name == "transforms":
            return instantiated({"class_path": value})
        return _FROM_TEXT[name](value) if name in _FROM_TEXT else value
    if isinstance(value, Mapping) and ("class_path" in value or name == "transforms"):
        return instantiated({"class_path": None, **value})
    if isinstance(value, Mapping):
        by_type = name in ("fill", "dtype")
        return {_type(key) if by_type else key: _value(name, each) for key, each in value.items()}
    return [_value(name, each) for each in value] if isinstance(value, Sequence) else value


def _type(path: str) -> Any:
    return pkgutil.resolve_name(path) if "." in path else path
