"""The plan: which samples each rank sees at each step, as a pure function of seed, epoch and position."""

import copyreg
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lightning_fastload.core.keys import Keys, derive_key, keys_at, permutation, uniforms

Ids = NDArray[np.int64]

# Many steps share NumPy's cost per call, which would otherwise be most of the work.
_POSITIONS_AT_ONCE = 1 << 14


@dataclass(frozen=True, slots=True)
class PlannedBatch:
    """One rank's share of one step."""

    epoch: int
    step: int
    ids: Ids
    """Positions in the split's index."""
    keys: Keys
    """One random key per sample. A sample that occurs twice has two keys."""
    key: int
    """A random key for draws that concern the whole batch."""
    filler: bool = False
    """This rank has no sample left to evaluate, and repeats one only to keep in step with the others."""

    def __len__(self) -> int:
        return len(self.ids)


def _pickle_batch(batch: PlannedBatch) -> tuple[Any, ...]:
    """The training process sends one per step, and pickles bytes several times faster than arrays and slots."""
    arrays = batch.ids.astype(np.int64, copy=False).tobytes(), batch.keys.tobytes()
    return _unpickle_batch, (batch.epoch, batch.step, *arrays, batch.key, batch.filler)


def _unpickle_batch(epoch: int, step: int, ids: bytes, keys: bytes, key: int, filler: bool) -> PlannedBatch:
    return PlannedBatch(
        epoch, step, np.frombuffer(ids, np.int64).copy(), np.frombuffer(keys, np.uint64).copy(), key, filler
    )


copyreg.pickle(PlannedBatch, _pickle_batch)  # Unlike __reduce__, this leaves subclasses their own fields.


@dataclass(frozen=True)
class Plan:
    """Order, sharding and length of every epoch.

    Step `s` takes positions `[sG, (s+1)G)` of the epoch, where `G` is the global batch, and deals them out to the
    ranks in turn. Only the last steps differ: they are evened out so that no rank's batch is empty.
    """

    size: int
    batch_size: int
    seed: int = 0
    rank: int = 0
    world_size: int = 1
    training: bool = False
    shuffle: bool = False
    drop_last: bool = False
    repeats: int = 1
    """Each drawn sample fills this many consecutive positions. The epoch keeps its length."""
    frozen: bool = False
    """Every epoch replays epoch 0, as in evaluation."""
    weights: NDArray[np.float64] | None = field(default=None, compare=False, repr=False)
    """Samples are drawn with replacement in proportion to these."""

    @property
    def global_batch(self) -> int:
        return self.batch_size * self.world_size

    def __len__(self) -> int:
        return self.size // self.global_batch if self.drop_last else -(-self.size // self.global_batch)

    @cached_property
    def padding(self) -> int:
        """How many batches of an epoch, over all ranks, repeat a sample because none is left for them."""
        return max(0, len(self) * self.world_size - self.size)

    def canonical_epoch(self, epoch: int) -> int:
        """The first epoch whose batches equal those of `epoch`."""
        return epoch if self.training and not self.frozen else 0

    def batches(self, epoch: int, start: int = 0, stop: int | None = None) -> Iterator[PlannedBatch]:
        """This rank's batches for steps `start` to `stop` of an epoch."""
        epoch = self.canonical_epoch(epoch)
        ids_at = self._order(epoch)
        sample_key = derive_key(self.seed, epoch, "sample")
        batch_key = derive_key(self.seed, epoch, "batch", self.rank)
        stop = len(self) if stop is None else min(stop, len(self))
        at_once = max(1, _POSITIONS_AT_ONCE // self.batch_size)
        for first_step in range(start, stop, at_once):
            steps = range(first_step, min(first_step + at_once, stop))
            bounds = [self._first_position(step) for step in range(steps.start, steps.stop + 1)]
            shares = [range(first + self.rank, end, self.world_size) for first, end in pairwise(bounds)]
            runs = [np.arange(share.start, share.stop, share.step) if share else [share.start] for share in shares]
            positions = np.concatenate(runs)
            ids, keys, end = ids_at(positions % self.size // self.repeats), keys_at(sample_key, positions), 0
            for step, share in zip(steps, shares, strict=True):
                begin, end = end, end + (len(share) or 1)
                filler = not share and not self.training
                yield PlannedBatch(epoch, step, ids[begin:end], keys[begin:end], derive_key(batch_key, step), filler)

    def _first_position(self, step: int) -> int:
        regular = step * self.global_batch
        if self.drop_last or self.padding:
            return min(regular, self.size)
        # Hold back enough for every later step to give each rank its smallest batch.
        return min(regular, self.size - (len(self) - step) * self.world_size * self._smallest_batch)

    @cached_property
    def _smallest_batch(self) -> int:
        # Batch normalisation cannot train on one sample.
        return 2 if self.training and self.size >= 2 * len(self) * self.world_size else 1

    @cached_property
    def _cumulative_weights(self) -> NDArray[np.float64]:
        cumulative = np.cumsum(np.asarray(self.weights), dtype=np.float64)
        return cumulative / cumulative[-1]

    def _order(self, epoch: int) -> Callable[[Ids], Ids]:
        key = derive_key(self.seed, epoch, "order")
        if self.weights is not None:
            cumulative = self._cumulative_weights
            return lambda slots: cumulative.searchsorted(uniforms(keys_at(key, slots), "weight", 1)[:, 0], "right")
        if self.shuffle:
            return permutation(key, self.size).__getitem__
        return lambda slots: slots
