"""Training on a weighted or repeated choice of the samples, or on what a user's sampler draws."""

import hashlib
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Sampler

from lightning_fastload.core.checks import check_int
from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.core.planning.batchers import Batcher
from lightning_fastload.core.planning.orders import Order, Repeated, Weighted
from lightning_fastload.core.planning.per_sample import per_sample
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule
from lightning_fastload.runtime.lightning.ranks import find_ranks
from lightning_fastload.runtime.samplers.indices import check_sampler
from lightning_fastload.runtime.samplers.replay import AsSampled, Replayed, Setting


class OwnSampler(NamedTuple):
    sampler: Any
    batched: bool
    shared: Sequence[Any] = ()
    """The data, which the sampler may refer to and which is not copied with it."""


class SamplingDataModule(BaseDataModule):
    """A DataModule whose users may say which samples training sees, and how often.

    Args:
        sample_weights: One weight per training sample. Each epoch then draws in proportion, with replacement.
        repeats: How often in a row each drawn training sample is used. The epoch keeps its length.
        sampler: Yields the indices of a training epoch, as for one process. It is replayed from the seed and the
            epoch, and dealt to the ranks.
        batch_sampler: The same for whole batches, each of which goes to one rank. `batch_size` is then evaluation's.
    """

    def __init__(
        self,
        *,
        sample_weights: str | Sequence[float] | np.ndarray | None = None,
        repeats: int = 1,
        sampler: Sampler | Sequence[int] | None = None,
        batch_sampler: Sampler | Sequence[Sequence[int]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.sample_weights = sample_weights
        self.repeats = check_int("repeats", repeats, 1)
        self.sampler = sampler
        self.batch_sampler = batch_sampler
        self._replays: dict[str, Replayed] = {}
        self._weights: tuple[Any, Weighted] | None = None
        self._check_sampling()
        if sample_weights is not None and not self.shuffle:
            message = "shuffle=False has no effect with sample_weights, which draws the samples at random."
            warnings.warn(message, FastloadWarning, stacklevel=2)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_replays": {}}

    def make_order(self, split: str) -> Order:
        order: Order = self._replayed(split) or super().make_order(split)
        if split != "train":
            return order
        if self.repeats > 1 and not (self.shuffle or self._weighted or isinstance(order, Replayed)):
            raise ConfigError(f"repeats={self.repeats} with shuffle=False would never get past the first samples.")
        return Repeated(self._weighted or order, self.repeats)

    def make_batcher(self, split: str) -> Batcher:
        replayed = self._replayed(split)
        return AsSampled(replayed) if replayed and replayed.setting.batched else super().make_batcher(split)

    def own_sampler(self, split: str) -> OwnSampler | None:
        """The user's sampler or batch sampler for a split."""
        if split != "train" or (self.sampler is None and self.batch_sampler is None):
            return None
        self._check_sampling()  # They may have been assigned since, once `targets` had been read.
        return OwnSampler(self.batch_sampler, True) if self.sampler is None else OwnSampler(self.sampler, False)

    def make_weights(self) -> NDArray[np.float64]:
        """What `sample_weights` comes to."""
        return checked_weights(self.sample_weights, self.count_samples("train"))

    def cumulative_shares(self) -> np.ndarray | None:
        """How likely training is to draw each sample, added up. None if all are alike."""
        if replayed := self._replayed("train"):
            return replayed.cumulative_counts
        return None if self._weighted is None else self._weighted.running_total

    def describe_experiment(self) -> dict[str, Any]:
        digest = "none" if self._weighted is None else hashlib.sha256(self._weighted.weights.tobytes()).hexdigest()[:12]
        return {"sample_weights": digest, "repeats": self.repeats}

    def _data_changed(self) -> None:
        self._weights = None

    @property
    def _weighted(self) -> Weighted | None:
        if self.sample_weights is None:
            return None
        known = self._weights
        if known is None or known[0] is not self.sample_weights or len(known[1].weights) != self.count_samples("train"):
            known = self._weights = self.sample_weights, Weighted(self.make_weights())
        return known[1]

    def _replayed(self, split: str) -> Replayed | None:
        if (own := self.own_sampler(split)) is None:
            return None
        world_size = find_ranks(self._running_trainer()).world_size
        setting = Setting(split, self.count_samples(split), own.batched, self._resolved_seed(), world_size)
        known = self._replays.get(split)
        if known is None or known.sampler is not own.sampler or known.setting != setting:
            known = Replayed(own.sampler, setting, own.shared)
            if split == "train" and self.repeats > 1:
                _check_repeatable(known, self.repeats)
            self._replays[split] = known
        return known

    def _check_sampling(self) -> None:
        samplers = {name: getattr(self, name) for name in ("sampler", "batch_sampler")}
        given = [
            name for name, value in (samplers | {"sample_weights": self.sample_weights}).items() if value is not None
        ]
        if len(given) > 1:
            raise ConfigError(f"{given[0]} and {given[1]} both decide which samples are drawn. Give only one of them.")
        for name, sampler in samplers.items():
            if sampler is not None:
                check_sampler(name, sampler)
        if self.batch_sampler is not None and self.repeats > 1:
            raise ConfigError(f"repeats={self.repeats} would break up the batches of batch_sampler. Let it repeat.")


def _check_repeatable(replayed: Replayed, repeats: int) -> None:
    if replayed.keeps_share:
        raise ConfigError(f"repeats={repeats} needs a sampler that is written for one process.")
    if replayed.arrange(0, 0).fingerprint == replayed.arrange(0, 1).fingerprint:
        raise ConfigError(
            f"repeats={repeats} with a sampler that keeps its order would never get past the first samples."
        )


def checked_weights(weights: Any, samples: int) -> NDArray[np.float64]:
    array = per_sample("sample_weights", "weights", weights, "train", samples)
    if not array.any():
        raise ConfigError("sample_weights are all zero, so no sample could be drawn.")
    return array
