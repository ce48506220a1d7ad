"""Batches of samples of similar length, so that little of a batch is padding."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.keys import derive_key, permutation
from lightning_fastload.core.planning.batchers import Cut, Deal
from lightning_fastload.core.planning.orders import Arrangement, Ids, Order
from lightning_fastload.core.planning.per_sample import per_sample

# Samples this near to the longest of a pool meet at random, which costs half the difference in padding.
_ALIKE = 0.92


@dataclass(frozen=True)
class Lengths:
    values: NDArray[np.float64] = field(compare=False, repr=False)
    fingerprint: str

    @classmethod
    def checked(cls, given: Any, split: str, size: int) -> "Lengths":
        values = per_sample("lengths", "lengths", given, split, size).copy()
        return cls(values, hashlib.sha256(values.data).hexdigest()[:12])

    def at(self, indices: Any) -> "Lengths":
        return Lengths(self.values[indices], self.fingerprint)

    def check_fit(self, split: str, max_tokens: int) -> None:
        if len(long := np.flatnonzero(self.values > max_tokens)):
            raise ConfigError(
                f"Sample {long[0]} of the {split} data has length {self.values[long[0]]:.12g}, which is more than "
                f"max_tokens={max_tokens}. {len(long)} sample(s) are too long, up to {self.values.max():.12g}. "
                "Shorten them, leave them out, or raise max_tokens."
            )


@dataclass(frozen=True)
class ByLength:
    """Sorts an epoch by length and cuts it into pools of whole batches. Shuffling stays within a pool.

    The cuts thus depend on the lengths alone, and every epoch over the same samples has equally many batches. Lightning
    counts them only once.
    """

    lengths: Lengths
    max_tokens: int | None
    """The most that a batch's rows times its longest sample may come to."""
    max_rows: int | None
    shuffle: bool
    as_many_as: Order | None = None
    """For an order that draws at random: every epoch gets as many batches as its first, by splitting or leaving out."""

    @cached_property
    def batch_size(self) -> int:
        return self._rows(self.lengths.values.min())

    @property
    def description(self) -> str:
        limits = f"at most {self.max_rows or 'any'} rows and {self.max_tokens or 'any'} tokens"
        return f"{limits} of lengths with fingerprint {self.lengths.fingerprint}"

    def cut(self, arrangement: Arrangement, key: int, deal: Deal) -> Cut:
        positions, bounds = self._packed(arrangement, key, deal)
        wanted = self._usual_counts.get(arrangement.length, len(bounds) - 1)
        # Splitting fills the last step, where the plan would have to repeat a batch.
        wanted = deal.steps(wanted) * deal.world_size
        bounds = _split_up(bounds, wanted)
        count = len(bounds) - 1
        turns = permutation(derive_key(key, "turns"), count) if self.shuffle else np.arange(count)
        return Cut(min(count, wanted), lambda batch: positions[bounds[turns[batch]] : bounds[turns[batch] + 1]])

    @cached_property
    def _usual_counts(self) -> dict[int, int]:
        """By the length of the epoch: one that has been made longer must not be cut back."""
        if self.as_many_as is None or self.max_tokens is None:
            return {}
        first = self.as_many_as.arrange(derive_key("count"), 0)
        return {first.length: len(self._packed(first, 0, Deal())[1]) - 1}

    def _packed(self, arrangement: Arrangement, key: int, deal: Deal) -> tuple[Ids, Ids]:
        """The positions, longest first, and the bounds of the batches among them."""
        count = arrangement.length
        positions = permutation(key, count) if self.shuffle else np.arange(count)
        if deal.drop_last and self.max_tokens is None:  # Before sorting, or the shortest would always be left out.
            positions = positions[: count - count % (self._rows(0) * deal.world_size)]
        negated = -self.lengths.values[arrangement.ids_at(positions)]
        longest_first = negated.argsort(kind="stable")
        positions, negated = positions[longest_first], negated[longest_first]
        starts, start = [], 0
        while start < len(positions):
            rows = self._rows(-negated[start])
            alike = int(negated.searchsorted(negated[start] * _ALIKE, "right")) - start
            pool = positions[start : start + max(1, alike // rows) * rows]
            if self.shuffle:
                pool[:] = pool[permutation(derive_key(key, start), len(pool))]
            starts.append(np.arange(start, start + len(pool), rows))
            start += len(pool)
        return positions, np.concatenate([*starts, [len(positions)]])

    def _rows(self, longest: float) -> int:
        affordable = None if self.max_tokens is None else int(self.max_tokens // (longest or 1))
        return min(limit for limit in (affordable, self.max_rows) if limit is not None)


def _split_up(bounds: Ids, wanted: int) -> Ids:
    """Halve the batches with the most rows until there are enough, or none can be halved."""
    while (missing := wanted - (len(bounds) - 1)) > 0 and (rows := np.diff(bounds)).max() > 1:
        chosen = (-rows).argsort(kind="stable")[:missing]
        bounds = np.union1d(bounds, bounds[chosen] + rows[chosen] // 2)
    return bounds
