"""Checks of option values, with errors that name the option."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from lightning_fastload.core.errors import ConfigError


def check_int(name: str, value: Any, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ConfigError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
    return int(value)


def check_number(name: str, value: Any, low: float, high: float = float("inf"), *, exclusive: bool = False) -> float:
    """Return `value` as a finite float within [low, high], or strictly between them if `exclusive`."""
    if not isinstance(value, bool) and isinstance(value, Real):
        number = float(value)
        if abs(number) != float("inf") and (low < number < high if exclusive else low <= number <= high):
            return number
    if high == float("inf"):
        wanted = f"above {low:g}" if exclusive else f"of at least {low:g}"
    else:
        wanted = f"between {low:g} and {high:g}" + (", both excluded" if exclusive else "")
    raise ConfigError(f"{name} must be a number {wanted}, not {value!r}.")


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{name} must be True or False, not {value!r}.")
    return value


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value
