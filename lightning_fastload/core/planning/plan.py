"""The plan: which samples each rank sees at each step, as a pure function of seed, epoch and position."""

import copyreg
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lightning_fastload.core.keys import Keys, derive_key, keys_at
from lightning_fastload.core.planning.batchers import Batcher, Cut, Deal
from lightning_fastload.core.planning.orders import Arrangement, Ids, Order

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


class _Summary(NamedTuple):
    samples: int
    batches: int
    fingerprint: str | None


@dataclass(frozen=True)
class Plan:
    """An order, cut by a batcher, and dealt to the ranks. Epochs may differ in length, and batches in size.

    Where the batches do not fill the last step, the first ones are dealt again, in evaluation as fillers.
    """

    order: Order
    batcher: Batcher
    deal: Deal = field(default_factory=Deal)
    rank: int = 0
    seed: int = 0
    frozen: bool = False
    """Every epoch replays epoch 0, as in evaluation."""
    size: int | None = None
    """Of the split that it was made for."""
    _summaries: dict[int, _Summary] = field(default_factory=dict, init=False, compare=False, repr=False)
    _latest: dict[int, tuple[Arrangement, Cut]] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def training(self) -> bool:
        return self.deal.training

    @cached_property
    def first_fingerprint(self) -> str | None:
        """Of epoch 0, as it was first drawn."""
        return self.fingerprint(0)

    @property
    def is_live(self) -> bool:
        """Whether a user's code draws the epochs, so that none should be drawn before its pass begins."""
        return self.first_fingerprint is not None

    def fingerprint(self, epoch: int) -> str | None:
        return self._summary(epoch).fingerprint

    def redraw_from(self, epoch: int) -> None:
        """Forget what a live order has drawn for this epoch and later ones."""
        if self.is_live:
            for known in (self._summaries, self._latest):
                for later in [each for each in known if each >= self.canonical_epoch(epoch)]:
                    del known[later]

    def canonical_epoch(self, epoch: int) -> int:
        """The first epoch whose batches equal those of `epoch`."""
        return epoch if self.training and not self.frozen else 0

    def samples(self, epoch: int) -> int:
        """The length of an epoch's order, over all ranks."""
        return self._summary(epoch).samples

    def steps(self, epoch: int) -> int:
        """How many batches each rank gets in an epoch."""
        return self.deal.steps(self._summary(epoch).batches)

    def padding(self, epoch: int) -> int:
        """How many batches of an epoch, over all ranks, repeat another because none is left for them."""
        return max(0, self.steps(epoch) * self.deal.world_size - self._summary(epoch).batches)

    def batches(self, epoch: int, start: int = 0, stop: float = math.inf) -> Iterator[PlannedBatch]:
        """This rank's batches for steps `start` to `stop` of an epoch."""
        epoch = self.canonical_epoch(epoch)
        arrangement, cut = self._laid_out(epoch)
        length, ids_at = arrangement.length, arrangement.ids_at
        sample_key = derive_key(self.seed, epoch, "sample")
        batch_key = derive_key(self.seed, epoch, "batch", self.rank)
        stop = int(min(stop, self.steps(epoch)))
        at_once = max(1, _POSITIONS_AT_ONCE // self.batcher.batch_size)
        for first_step in range(start, stop, at_once):
            steps = range(first_step, min(first_step + at_once, stop))
            dealt = [divmod(step * self.deal.world_size + self.rank, cut.batches) for step in steps]
            # A batch that is dealt again lies beyond the epoch's end, which gives it keys of its own.
            shares = [cut.positions_of(batch) + lap * length for lap, batch in dealt]
            positions = np.concatenate(shares)
            ids, keys, end = ids_at(positions % length), keys_at(sample_key, positions), 0
            for step, share, (lap, _) in zip(steps, shares, dealt, strict=True):
                begin, end = end, end + len(share)
                filler = lap > 0 and not self.training
                yield PlannedBatch(epoch, step, ids[begin:end], keys[begin:end], derive_key(batch_key, step), filler)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": {}}

    def _summary(self, epoch: int) -> _Summary:
        """It is asked for at every step, also while the next epoch is being prefetched."""
        epoch = self.canonical_epoch(epoch)
        if epoch not in self._summaries:
            arrangement, cut = self._laid_out(epoch)
            self._summaries[epoch] = _Summary(arrangement.length, cut.batches, arrangement.fingerprint)
        return self._summaries[epoch]

    def _laid_out(self, epoch: int) -> tuple[Arrangement, Cut]:
        if epoch not in self._latest:
            self._latest.clear()
            arrangement = self.order.arrange(derive_key(self.seed, epoch, "order"), epoch)
            cut = self.batcher.cut(arrangement, derive_key(self.seed, epoch, "cut"), self.deal)
            self._latest[epoch] = arrangement, cut
        return self._latest[epoch]
