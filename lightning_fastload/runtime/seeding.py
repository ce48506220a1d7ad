"""Seeding the global generators that users' own code draws from."""

import gc
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


class GlobalSeeds:
    """Makes user code a function of the plan's keys, whichever process runs it."""

    def __init__(self) -> None:
        self._pipelines: list[Any] | None = None

    def __getstate__(self) -> tuple[torch.dtype]:
        return (torch.get_default_dtype(),)

    def __setstate__(self, state: tuple[torch.dtype]) -> None:
        torch.set_default_dtype(*state)  # A forked worker would inherit it.
        self._pipelines = None

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Restores the generators afterwards: without workers they are the ones that the model draws from."""
        states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            torch.set_rng_state(states[2])

    def seed(self, key: int) -> None:
        # All three are Mersenne Twisters, so the same number would give them related streams.
        random.seed(key)
        np.random.seed(key >> 32)
        torch.default_generator.manual_seed(key & 0xFFFFFFFF)  # torch.manual_seed would reseed every GPU too.
        if self._pipelines is None:
            self._pipelines = _albumentations_pipelines()
        for pipeline in self._pipelines:
            pipeline.set_random_seed(key >> 16 & 0xFFFFFFFF)


def _albumentations_pipelines() -> list[Any]:
    """Albumentations ignores the global generators, and its pipelines hide inside wrappers and closures."""
    compose = getattr(sys.modules.get("albumentations"), "Compose", None)
    if compose is None or not hasattr(compose, "set_random_seed"):
        return []
    return [each for each in gc.get_objects() if issubclass(type(each), compose) and each.main_compose]
