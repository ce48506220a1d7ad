"""A user's sampler as a function of the seed and the epoch."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.core.keys import derive_key
from lightning_fastload.core.planning.batchers import Cut, Deal
from lightning_fastload.core.planning.orders import Arrangement, Ids, epoch_and_lap, lap_epoch
from lightning_fastload.runtime.samplers import indices, shards
from lightning_fastload.runtime.samplers.snapshot import Snapshot
from lightning_fastload.runtime.user_code.seeding import GlobalSeeds


@dataclass(frozen=True)
class Setting:
    """What a sampler is replayed for."""

    split: str
    size: int
    batched: bool
    """Whether it is a batch sampler."""
    seed: int
    world_size: int


@dataclass(eq=False)
class Replayed:
    """The order whose epoch `e` is pass `e` over a copy of the sampler, with the global generators seeded for each.

    So a generator or a counter that the sampler keeps moves on as it does in a DataLoader, and a resumed run gets there
    by going through the earlier passes. Changes to the user's object hold from the next draw.

    Args:
        shared: What the sampler may refer to that is not to be copied with it.
    """

    sampler: Any
    setting: Setting
    shared: Sequence[Any] = ()
    largest_batch: int = field(default=1, init=False)
    """Of a batch sampler's latest draw."""

    def __post_init__(self) -> None:
        setting = self.setting
        self.name = f"The {setting.split} {'batch_sampler' if setting.batched else 'sampler'}"
        indices.check_sampler(self.name, self.sampler)
        self._replicas = shards.replicas_of(self.sampler)
        self.keeps_share = (
            self._replicas > 1 and setting.split == "train" and not shards.shards_like_torch(self.sampler)
        )
        """Whether each rank takes what its own sampler yields. Evaluation cannot, or it would count the padding."""
        if self._replicas not in (1, setting.world_size):
            mismatch = f"{self.name} is made for {self._replicas} ranks, but the run has {setting.world_size}."
            if self.keeps_share:
                raise ConfigError(f"{mismatch} Make it for those, or for one process: the plan deals it to the ranks.")
            warnings.warn(f"{mismatch} They share all samples, not one shard.", FastloadWarning, stacklevel=2)
        self._seeds = GlobalSeeds()
        self._origin: Snapshot | None = None
        self._after: dict[int, Snapshot] = {}  # The copy's state after the latest passes.

    def arrange(self, key: int, epoch: int) -> Arrangement:
        counted = epoch_and_lap(epoch)[0]
        name = f"{self.name}, in epoch {counted}," if counted else self.name
        with self._seeds.borrowed():
            sampler = self._ready_for(epoch)
            items = self._one_pass(name, sampler, epoch)
        self._after = {each: state for each, state in self._after.items() if each in (_previous(epoch), counted)}
        self._after[epoch] = self._snapshot(sampler)
        ends = indices.batch_ends(name, items) if self.setting.batched else None
        ids = indices.checked_ids(name, items if ends is None else indices.flattened(items), self.setting.size)
        if ends is not None:
            self.largest_batch = int(np.diff(ends, prepend=0).max())
        if self.keeps_share:
            return _on_every_rank(ids, ends, self.setting.world_size)
        if self._replicas > 1 and len(ids) < self.setting.size:
            self._check_unsharded(len(items))
        digest = xxhash.xxh3_64_hexdigest(ids.tobytes() + (b"" if ends is None else ends.tobytes()))
        return Arrangement(len(ids), ids.__getitem__, ends, f"{len(ids)} indices with fingerprint {digest[:12]}")

    @cached_property
    def cumulative_counts(self) -> Ids:
        """How often the first epoch has each sample, added up."""
        first = self.arrange(0, 0)
        return np.bincount(first.ids_at(np.arange(first.length)), minlength=self.setting.size).cumsum()

    def _ready_for(self, epoch: int) -> Any:
        """A copy that has been through the epochs before, and has been told of this one."""
        origin = self._snapshot(self.sampler)
        if origin != self._origin:
            self._origin, self._after = origin, {}
        missing, known = [], _previous(epoch)
        while known >= 0 and known not in self._after:
            missing.append(known)
            known = _previous(known)
        sampler, remembers = self._after.get(known, origin).copy(), True
        if not self.keeps_share:
            shards.unshard(sampler, self.setting.size)
        for earlier in reversed(missing):
            self._set_epoch(sampler, earlier)
            if remembers:  # Most samplers keep nothing from a pass, and need not make the others.
                state = self._snapshot(sampler)
                self._one_pass(self.name, sampler, earlier)
                remembers = self._snapshot(sampler) != state
        if missing:
            self._after[missing[0]] = self._snapshot(sampler)
        self._set_epoch(sampler, epoch)
        return sampler

    def _set_epoch(self, sampler: Any, epoch: int) -> None:
        self._seeds.seed(derive_key(self.setting.seed, epoch, "set_epoch"))
        for layer in shards.layers(sampler):
            if callable(getattr(layer, "set_epoch", None)):
                layer.set_epoch(epoch_and_lap(epoch)[0])

    def _one_pass(self, name: str, sampler: Any, epoch: int) -> list[Any]:
        key = derive_key(self.setting.seed, epoch, "sampler")
        self._seeds.seed(key)
        stated = indices.stated_length(name, sampler)
        self._seeds.seed(key)  # A __len__ that counts a pass must see the same one.
        return indices.read_items(name, sampler, stated)

    def _snapshot(self, sampler: Any) -> Snapshot:
        return Snapshot(sampler, self.shared)

    def _check_unsharded(self, items: int) -> None:
        if items == len(self.sampler) and not shards.shards_like_torch(self.sampler):
            raise ConfigError(
                f"{self.name} keeps to one rank's share, so evaluation could not count each sample once. Leave it "
                "out, or make it for one process: the plan deals the samples to the ranks."
            )


@dataclass(frozen=True)
class AsSampled:
    """The batcher for a batch sampler's order: its batches stay whole."""

    order: Replayed

    @property
    def batch_size(self) -> int:
        return self.order.largest_batch

    @property
    def description(self) -> str:
        return "a batch sampler's"

    def cut(self, arrangement: Arrangement, key: int, deal: Deal) -> Cut:
        assert arrangement.ends is not None
        bounds = [0, *arrangement.ends.tolist()]
        return Cut(len(bounds) - 1, lambda batch: np.arange(bounds[batch], bounds[batch + 1]))


def _previous(number: int) -> int:
    """The pass before another. Before the first it is -1."""
    epoch, lap = epoch_and_lap(number)
    return lap_epoch(epoch, lap - 1) if lap else epoch - 1


def _on_every_rank(ids: Ids, ends: Ids | None, ranks: int) -> Arrangement:
    """This rank's share stands in for the others', so that dealing in turn gives it back. Only counts must agree."""
    if ends is None:
        return Arrangement(len(ids) * ranks, lambda at: ids[at // ranks], None, f"{len(ids)} indices for each rank")
    batches = [batch for batch in np.split(ids, ends[:-1]) for _ in range(ranks)]
    dealt, dealt_ends = np.concatenate(batches), np.cumsum([len(batch) for batch in batches])
    return Arrangement(len(dealt), dealt.__getitem__, dealt_ends, f"{len(ends)} batches for each rank")
