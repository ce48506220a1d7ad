"""Seeding the generators that users' own code draws from."""

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from time import perf_counter
from types import FunctionType
from typing import Any, TypeVar

import torch

from lightning_fastload.runtime.user_code import reach
from lightning_fastload.runtime.user_code.generators import GLOBAL, Generator, albumentations_pipelines, kept_generator

T = TypeVar("T")
Seed = Callable[[int], None]

# Seeding all three takes 16 µs. Beside a sample that takes this long, leaving it out is not worth a second attempt.
_QUICK_SAMPLE_S = 0.0005
_MOST_PROBES = 64
_MOST_KEPT_PER_SAMPLE = 16
# With these, code can depend on a generator and leave no trace in it.
_PEEKING = frozenset(("initial_seed", "get_state", "getstate", "get_rng_state", "fork_rng", "isolate_rng"))

_unpickled: "weakref.WeakSet[GlobalSeeds]" = weakref.WeakSet()


class GlobalSeeds:
    """Makes user code a function of the plan's keys, whichever process runs it.

    Args:
        user_objects: The Dataset or transform, by name. The generators that they keep are seeded too.
    """

    def __init__(self, user_objects: reach.Roots | None = None) -> None:
        self._user_objects = user_objects or {}
        self._kept: list[Generator] | None = None
        self._pipelines: list[Generator] = []
        self._unused: list[Generator] = list(GLOBAL)
        """The global generators from which no batch has drawn yet."""
        self._sample_s: float | None = None

    def __getstate__(self) -> tuple[torch.dtype, reach.Roots]:
        return torch.get_default_dtype(), self._user_objects

    def __setstate__(self, state: tuple[torch.dtype, reach.Roots]) -> None:
        torch.set_default_dtype(state[0])  # A forked worker would inherit it.
        GlobalSeeds.__init__(self, state[1])
        _unpickled.add(self)

    def find_generators(self) -> list[Generator]:
        """Those that the user's objects keep. They are looked for once."""
        if self._kept is None:
            values = [found.value for found in reach.walk(self._user_objects, opaque=("albumentations.",))]
            self._kept = list(filter(None, map(kept_generator, values)))
            self._pipelines = albumentations_pipelines(values)
            codes = (code for each in values if type(each) is FunctionType for code in reach.codes_in(each.__code__))
            if any(_PEEKING.intersection(code.co_names) for code in codes):
                self._unused = []
        return self._kept

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Restores the generators afterwards: without workers they are the ones that the model draws from."""
        with _restored([*GLOBAL, *self.find_generators()]):
            yield

    def seed(self, key: int) -> None:
        for generator in (*GLOBAL, *self.find_generators(), *self._pipelines):
            generator.seed(key)

    def run(self, work: Callable[[Seed | None], T], samples: int, first_key: int, borrow: bool) -> T:
        """Make a batch as if every generator were seeded wherever `work` calls its argument.

        Quick samples would spend most of their time on that. So generators that nothing has drawn from are left out,
        and `work` gets None if that is all of them. If it then draws from one after all, it is run again.
        """
        kept, started = self.find_generators(), perf_counter()
        quick = self._sample_s is not None and self._sample_s < _QUICK_SAMPLE_S
        skipped = list(self._unused) if quick else []
        seeded = [generator for generator in GLOBAL if generator not in skipped]
        with _restored([*seeded, *kept]) if borrow and (seeded or kept) else nullcontext():
            if len(kept) > _MOST_KEPT_PER_SAMPLE:
                _seeder(kept)(first_key)
                kept = []
            seed = _seeder([*seeded, *kept, *self._pipelines]) if seeded or kept or self._pipelines else None
            if seed is not None and not quick and self._unused:
                outcome = [self._probe(work, seed, samples)]
            else:
                outcome = self._attempt(work, seed, skipped)
        if not outcome:
            return self.run(work, samples, first_key, borrow)
        self._sample_s = (perf_counter() - started) / samples
        return outcome[0]

    def _attempt(self, work: Callable[[Seed | None], T], seed: Seed | None, skipped: list[Generator]) -> list[T]:
        """The result in a list, which is empty if it came from a generator that was not seeded."""
        before = [(generator, generator.state()) for generator in skipped]

        def drew() -> bool:
            used = self._note_use(before)
            for generator, state in used:
                generator.restore(state)
            return bool(used)

        try:
            result = work(seed)
        except Exception:
            if drew():
                return []
            raise
        return [] if drew() else [result]

    def _probe(self, work: Callable[[Seed | None], T], seed: Seed, samples: int) -> T:
        """Seed everything, and see what the last samples and the collation draw from."""
        states: list[tuple[Generator, Any]] = []
        unprobed = samples - _MOST_PROBES if self._sample_s is None else float("inf")

        def seed_and_watch(key: int) -> None:
            nonlocal unprobed
            self._note_use(states)
            seed(key)
            if (unprobed := unprobed - 1) < 0:
                states[:] = [(generator, generator.state()) for generator in self._unused]

        result = work(seed_and_watch)
        self._note_use(states)
        return result

    def _note_use(self, states: list[tuple[Generator, Any]]) -> list[tuple[Generator, Any]]:
        used = [(generator, state) for generator, state in states if generator.state() != state]
        for generator, _ in used:
            self._unused.remove(generator)
        return used


def _seeder(generators: Sequence[Generator]) -> Seed:
    seeds = [generator.seed for generator in generators]

    def seed(key: int) -> None:
        for each in seeds:
            each(key)

    return seed


@contextmanager
def _restored(generators: Sequence[Generator]) -> Iterator[None]:
    states = [generator.state() for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.restore(state)


def _before_fork() -> None:
    """The search touches every object, so in a fork it would copy all the memory that the fork could share."""
    while _unpickled:
        _unpickled.pop().find_generators()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
