"""Reading what a checkpoint holds about the data."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from lightning_fastload.core.errors import ConfigError

FORMAT_VERSION = 1


def check_state_version(state: Mapping[str, Any]) -> None:
    if state.get("version") != FORMAT_VERSION:
        raise ConfigError(
            f"The checkpoint's data state has format version {state.get('version')!r}, and this release of "
            f"lightning_fastload reads version {FORMAT_VERSION}. Upgrade lightning_fastload."
        )


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    """One phrase for each entry in which two descriptions of an experiment differ."""
    ours, theirs = ({"train sampler": "none", **each} for each in (ours, theirs))
    return [
        f"{name} ({theirs[name]}, now {ours[name]})" for name in ours if name in theirs and theirs[name] != ours[name]
    ]


def class_mismatch(classes: list[str], kind: str, saved_classes: list[str], saved_kind: str) -> str:
    if kind != saved_kind:
        return f"The checkpoint was trained on {saved_kind} targets, but the data has {kind} targets."
    index, (now, then) = next(
        (index, pair) for index, pair in enumerate(zip_longest(classes, saved_classes)) if pair[0] != pair[1]
    )
    return (
        f"The checkpoint has {len(saved_classes)} classes and the data has {len(classes)}; class {index} was {then!r} "
        f"and is now {now!r}, so the model's outputs would mean something else. To train on other classes, load only "
        "the weights instead of resuming."
    )
