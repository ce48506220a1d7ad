"""The random generators that users' code draws from: the three global ones, and those that its objects keep."""

import ctypes
import gc
import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.random.mtrand import get_bit_generator
from xxhash import xxh3_64_intdigest

_TWISTER_BYTES = 4 * 625  # 624 words, and the position among them.


class Generator(NamedTuple):
    seed: Callable[[int], object]
    """Takes a 64-bit key."""
    state: Callable[[], Any]
    """For the global ones, states are equal only if nothing was drawn in between."""
    restore: Callable[[Any], object]


def _numpy_state() -> Any:
    """`np.random.get_state` takes 90 µs, which is as long as a whole batch of small samples."""
    bits = get_bit_generator()
    if type(bits) is not np.random.MT19937:
        return _Slow(np.random.get_state(legacy=False))
    address = bits.ctypes.state_address
    words = ctypes.string_at(address, _TWISTER_BYTES)
    # Normal numbers are made in pairs. One that comes without a change of the words was the spare one.
    normal = np.random.standard_normal()
    if ctypes.string_at(address, _TWISTER_BYTES) == words:
        _restore_numpy((words, normal))
        return words, normal
    np.random.standard_normal()
    ctypes.memmove(address, words, _TWISTER_BYTES)
    return words, None


class _Slow:
    """The state of a bit generator that the user has put in the twister's place. It equals no other."""

    def __init__(self, state: Any) -> None:
        self.state = state


def _restore_numpy(state: Any) -> None:
    if isinstance(state, _Slow):
        np.random.set_state(state.state)
    else:
        *words, position = memoryview(state[0]).cast("I").tolist()
        np.random.set_state(("MT19937", words, position, state[1] is not None, state[1] or 0.0))  # type: ignore[arg-type]


# All three are Mersenne Twisters, so the same number would give them related streams.
GLOBAL = (
    Generator(random.seed, random.getstate, random.setstate),
    Generator(lambda key: np.random.seed(key >> 32), _numpy_state, _restore_numpy),
    Generator(
        lambda key: torch.default_generator.manual_seed(key & 0xFFFFFFFF),  # torch.manual_seed would seed every GPU.
        lambda: torch.get_rng_state().numpy().tobytes(),
        lambda state: torch.set_rng_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
    ),
)


def kept_generator(value: Any) -> Generator | None:
    """If it is a generator of its own. Its present state goes into every seed, so the user's seed still counts."""
    kind = type(value)
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        found = None if value is random.seed.__self__ else Generator(value.seed, value.getstate, value.setstate)  # type: ignore[attr-defined]
    elif issubclass(kind, np.random.Generator):
        bits = value.bit_generator
        found = Generator(partial(_seed_bits, bits), lambda: bits.state, partial(setattr, bits, "state"))
    elif issubclass(kind, np.random.RandomState) and (bits := value._bit_generator) is not get_bit_generator():
        seed = (lambda key: value.seed(key >> 32)) if type(bits) is np.random.MT19937 else partial(_seed_bits, bits)
        found = Generator(seed, partial(value.get_state, legacy=False), value.set_state)
    elif issubclass(kind, torch.Generator) and value is not torch.default_generator:
        found = Generator(value.manual_seed, value.get_state, value.set_state)
    else:
        return None
    if found is None:
        return None
    salt, unsalted = xxh3_64_intdigest(repr(_as_lists(found.state())).encode()), found.seed
    return found._replace(seed=lambda key: unsalted(key ^ salt))


def albumentations_pipelines(known: list[Any]) -> list[Generator]:
    """Albumentations ignores the global generators, and its pipelines hide inside wrappers and closures."""
    compose = getattr(sys.modules.get("albumentations"), "Compose", None)
    if compose is None or not hasattr(compose, "set_random_seed"):
        return []
    found = {id(each): each for each in (*gc.get_objects(), *known) if issubclass(type(each), compose)}
    return [Generator(partial(_seed_pipeline, each), tuple, len) for each in found.values() if each.main_compose]


def _seed_pipeline(pipeline: Any, key: int) -> None:
    pipeline.set_random_seed(key >> 16 & 0xFFFFFFFF)


def _seed_bits(bits: Any, key: int) -> None:
    bits.state = type(bits)(key).state


def _as_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return [_as_lists(each) for each in state.values()]
    return state.tolist() if isinstance(state, np.ndarray | torch.Tensor) else state
