"""A recipe's steps as text, with where each of them runs."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import torch

from lightning_fastload.vision.steps.base import Step
from lightning_fastload.vision.steps.conversions import ChannelsFirst, Foreign, Normalise
from lightning_fastload.vision.steps.sequence import Steps
from lightning_fastload.vision.task import VisionTask

_REFUSED = "refused by this backend"


def described(title: str, task: VisionTask, backend: Any, device: torch.device) -> Iterator[str]:
    """Lines. Views that follow each other and are alike share theirs."""
    first, views = 1, task.views
    for rows, alike in groupby(views, lambda steps: list(_rows(task, steps, backend, device))):
        last = first + len(list(alike)) - 1
        numbers = f", view {first}" if first == last else f", views {first} to {last}"
        yield f"{title}{numbers if len(views) > 1 else ''}:"
        width = max(len(place) for place, _ in rows)
        yield from (f"  {place:{width}}  {name}" for place, name in rows)
        first = last + 1


def names_of(step: Step) -> Iterator[str]:
    for part in step.parts:
        chance = math.prod(min(1, gate.high) - gate.low for gate in part.when)
        if isinstance(part, Foreign):
            yield from part.names
        elif isinstance(part, Normalise):
            mean, std = (", ".join(f"{value:.4g}" for value in each) for each in (part.mean, part.std))
            yield f"to floats, with mean ({mean}) and std ({std})"
        elif not isinstance(part, ChannelsFirst):
            yield part.name + (f", with probability {chance:.3g}" if part.when else "")


def _rows(task: VisionTask, steps: Steps, backend: Any, device: torch.device) -> Iterator[tuple[str, str]]:
    own_code = "workers, as you wrote it" if getattr(backend, "runs_own_code", False) else _REFUSED
    if not steps:
        yield own_code, "transform=" if task.training else "eval_transform="
        return
    places = backend.places(task, steps, device) if hasattr(backend, "places") else ["the backend"] * len(steps)
    yield places[0], "decode"
    for done, (step, place) in enumerate(zip(steps.steps, places, strict=True), 1):
        yield from ((own_code if isinstance(step, Foreign) else place, name) for name in names_of(step))
        if done == steps.head and getattr(task, "dali_steps", None):
            yield "DALI" if getattr(backend, "runs_dali_steps", False) else _REFUSED, "dali_steps="
