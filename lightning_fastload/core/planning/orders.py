"""Orders: which sample stands at each position of an epoch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import keys_at, permutation, uniforms

Ids = NDArray[np.int64]

_LAPS = 1 << 32


def lap_epoch(epoch: int, lap: int) -> int:
    """The number of a further pass within an epoch, as when a loader is cycled. No run reaches it by counting."""
    return (epoch + 1) * _LAPS + lap if lap else epoch


def epoch_and_lap(number: int) -> tuple[int, int]:
    """Undoes `lap_epoch`."""
    return (number // _LAPS - 1, number % _LAPS) if number >= _LAPS else (number, 0)


class Arrangement(NamedTuple):
    """One epoch of an order."""

    length: int
    ids_at: Callable[[Ids], Ids]
    """The samples at some positions."""
    ends: Ids | None = None
    """Where each batch ends, for an order that comes in batches."""
    fingerprint: str | None = None
    """Of an epoch that a user's code drew. Such an order is *live*: once changed, it gives other epochs."""


class Order(Protocol):
    """Orders that give the same epochs should compare equal, so that a new loader keeps what was prefetched."""

    def arrange(self, key: int, epoch: int) -> Arrangement:
        """A pure function of its arguments. `key` stands for the seed and the epoch, and is the same on all ranks."""


@dataclass(frozen=True)
class Sequential:
    size: int

    def arrange(self, key: int, epoch: int) -> Arrangement:
        return Arrangement(self.size, lambda positions: positions)


@dataclass(frozen=True)
class Shuffled:
    size: int

    def arrange(self, key: int, epoch: int) -> Arrangement:
        shuffled = cache(lambda: permutation(key, self.size))  # Asking for the length alone must stay cheap.
        return Arrangement(self.size, lambda positions: shuffled()[positions])


@dataclass(frozen=True, eq=False)
class Weighted:
    """Draws as many samples as there are, with replacement, in proportion to their weights."""

    weights: NDArray[np.float64] = field(repr=False)

    def arrange(self, key: int, epoch: int) -> Arrangement:
        def ids_at(positions: Ids) -> Ids:
            return self._cumulative.searchsorted(uniforms(keys_at(key, positions), "weight", 1)[:, 0], "right")

        return Arrangement(len(self.weights), ids_at)

    @cached_property
    def running_total(self) -> NDArray[np.float64]:
        return np.cumsum(self.weights, dtype=np.float64)

    @cached_property
    def _cumulative(self) -> NDArray[np.float64]:
        return self.running_total / self.running_total[-1]


@dataclass(frozen=True)
class Repeated:
    """Each sample of another order fills several consecutive positions. The epoch keeps its length."""

    order: Order
    times: int

    def arrange(self, key: int, epoch: int) -> Arrangement:
        once = self.order.arrange(key, epoch)
        return once._replace(ids_at=lambda positions: once.ids_at(positions // self.times))
