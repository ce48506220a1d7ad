"""Batchers: which positions of an epoch form a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from lightning_fastload.core.planning.orders import Arrangement, Ids


class Deal(NamedTuple):
    """How the batches will be used: batch `b` goes to rank `b % world_size`, at step `b // world_size`."""

    world_size: int = 1
    training: bool = False
    drop_last: bool = False
    """Whether what does not fill a last step is left out."""

    def steps(self, batches: int) -> int:
        return batches // self.world_size if self.drop_last else -(-batches // self.world_size)


class Cut(NamedTuple):
    """One epoch's batches, for all ranks together."""

    batches: int
    positions_of: Callable[[int], Ids]
    """The positions in a batch. There is at least one."""


class Batcher(Protocol):
    """As with orders, batchers that cut alike should compare equal.

    One whose batches differ in size may have a text `description`, which ranks and resumed runs compare.
    """

    @property
    def batch_size(self) -> int:
        """The most samples in a batch."""

    def cut(self, arrangement: Arrangement, key: int, deal: Deal) -> Cut:
        """A pure function of its arguments. `key` stands for the seed and the epoch, and is the same on all ranks."""


@dataclass(frozen=True)
class FixedSize:
    """A step takes the next `batch_size * world_size` positions, and gives them to its batches in turn.

    So what a step sees over all ranks does not depend on their number. Only the last steps differ: they are evened
    out so that no batch is empty.
    """

    batch_size: int
    avoids_single_samples: bool = True
    """Whether training's last batch takes a second sample from the one before, which a DataLoader's does not."""

    def cut(self, arrangement: Arrangement, key: int, deal: Deal) -> Cut:
        length, ranks = arrangement.length, deal.world_size
        per_step = self.batch_size * ranks
        steps = length // per_step if deal.drop_last else -(-length // per_step)
        if steps * ranks > length:
            return Cut(length, lambda batch: np.array([batch]))
        # Batch normalisation cannot train on one sample.
        smallest = 2 if self.avoids_single_samples and deal.training and length >= 2 * steps * ranks else 1

        def first_position(step: int) -> int:
            held_back = (steps - step) * ranks * smallest
            return min(step * per_step, length - held_back)

        def positions_of(batch: int) -> Ids:
            step, rank = divmod(batch, ranks)
            return np.arange(first_position(step) + rank, first_position(step + 1), ranks)

        return Cut(steps * ranks, positions_of)
