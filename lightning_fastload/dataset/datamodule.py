"""The DataModule for any map-style Dataset or DataLoader."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, RandomSampler, Subset, WeightedRandomSampler

from lightning_fastload.core.checks import check_int, check_number
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.planning.batchers import Batcher, FixedSize
from lightning_fastload.core.planning.lengths import ByLength, Lengths
from lightning_fastload.core.splits import by_split
from lightning_fastload.dataset.advice import ADVICE
from lightning_fastload.dataset.overrides import carried_over, overridden
from lightning_fastload.dataset.reading import Reading
from lightning_fastload.dataset.sources import sources_by_split
from lightning_fastload.dataset.stamp import stamp
from lightning_fastload.dataset.targets import ATTRIBUTES, find_targets, hold_out
from lightning_fastload.dataset.task import DatasetTask
from lightning_fastload.runtime.lightning.sampling import OwnSampler, SamplingDataModule, checked_weights
from lightning_fastload.runtime.user_code.reach import named_values

Numbers = Sequence[float] | np.ndarray


class DatasetDataModule(SamplingDataModule):
    """Runs map-style Datasets and DataLoaders on our plan and workers, with exact evaluation and resume.

    torch, NumPy and `random` are seeded before each sample and before each call of `collate_fn`. A DataLoader's
    settings carry over, except where an argument is given here.

    Args:
        source: A Dataset or DataLoader to train on, or a mapping from "train", "val", "test", "predict", "val_NAME"
            and "test_NAME" to one each.
        collate_fn: Makes a batch from a list of samples. By default torch's own.
        backend: "cpu" or "pytorch". "auto" is "cpu".
        sample_weights: One weight per training sample. Each epoch then draws in proportion, with replacement.
        repeats: How often in a row each drawn training sample is used. The epoch keeps its length.
        lengths: The length of each training sample, or a mapping from splits to such. Batches then hold samples of
            similar length.
        max_tokens: The most that a batch's rows times its longest sample may come to. `batch_size` then limits the
            rows only if it is given.
        val_split: The share of the train source that is held out for validation.

    Raises:
        FastloadError: For an IterableDataset or a loader with its own `__iter__`, which the plan cannot govern.
    """

    kind = "dataset"
    advice = ADVICE
    data_options = (*SamplingDataModule.data_options, "source", "lengths")

    def __init__(
        self,
        source: Dataset | DataLoader | Mapping[str, Dataset | DataLoader],
        collate_fn: Callable[[list[Any]], Any] | None = None,
        *,
        backend: str = "auto",
        sample_weights: Numbers | None = None,
        repeats: int = 1,
        lengths: Numbers | Mapping[str, Numbers] | None = None,
        max_tokens: int | None = None,
        val_split: float | None = None,
        **options: Any,
    ) -> None:
        if collate_fn is not None and not callable(collate_fn):
            raise ConfigError(f"collate_fn must be callable, not {collate_fn!r}.")
        given = options | {"sample_weights": sample_weights, "collate_fn": collate_fn, "val_split": val_split}
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() & {"batch_size", "eval_batch_size"}:
            check_int(name, given[name], 1)
        sources = sources_by_split(source)
        measured = _lengths_by_split(lengths, sources, max_tokens)
        readings = {split: overridden(split, sources[split], given, split in measured) for split in sources}
        options |= carried_over(sources, readings.get("train"), given)
        super().__init__(backend=backend, sample_weights=sample_weights, repeats=repeats, **options)
        self.lengths = lengths
        self.max_tokens = None if max_tokens is None else check_int("max_tokens", max_tokens, 1)
        self.val_split = None if val_split is None else check_number("val_split", val_split, 0, 1, exclusive=True)
        if val_split is not None and ("train" not in sources or "val" in sources):
            raise ConfigError(f"val_split={val_split} needs a source with a train split and no val split.")
        if "train" not in sources and super().own_sampler("train"):
            raise ConfigError("sampler and batch_sampler are for the train split. Give other splits a DataLoader.")
        self._readings = readings
        self._limits_rows = "batch_size" in given
        self._halves: dict[str, Subset] = {}
        self._measured: dict[str, tuple[Any, Lengths]] = {}

    def targets(self, split: str = "train") -> np.ndarray:
        """The split's targets by index, for building samplers. No sample is loaded."""
        self._require_split(split)
        if (targets := find_targets(self._reading(split).dataset)) is None:
            raise DataError(
                f"The {split} Dataset does not show its targets without loading each sample. Give it an attribute "
                f"with one target per sample, named one of: {', '.join(ATTRIBUTES)}."
            )
        return targets.copy()

    def find_splits(self) -> Collection[str]:
        return [*self._readings, *(["val"] if self.val_split else [])]

    def make_task(self, split: str) -> DatasetTask:
        return self._reading(split).task()

    def dataset_of(self, split: str) -> Any:
        return self._reading(split).dataset

    def make_weights(self) -> np.ndarray:
        whole = len(self._readings["train"].dataset)
        if self.val_split and np.asarray(self.sample_weights, object).shape == (whole,):
            return checked_weights(self.sample_weights, whole)[self._half("train").indices]
        return super().make_weights()

    def make_batcher(self, split: str) -> Batcher:
        reading, own = self._reading(split), self.own_sampler(split)
        lengths, training = self._lengths_of(split), split == "train"
        if own and own.batched:
            if lengths is not None:
                raise ConfigError(
                    f"lengths and the {split} batch_sampler both make the batches. Give only one of them."
                )
            return super().make_batcher(split)
        rows = self.batch_size if training else self.eval_batch_size or reading.batch_size or self.batch_size
        if lengths is None:
            return FixedSize(rows if reading.batched else 1, avoids_single_samples=not reading.from_loader)
        if (replayed := self._replayed(split)) and replayed.keeps_share:
            raise ConfigError("lengths regroups the samples of all ranks, so it needs a sampler for one process.")
        limited = self.max_tokens is None or self._limits_rows or (not training and self.eval_batch_size is not None)
        draws = self._weighted or self.repeats > 1 or isinstance(self.sampler, WeightedRandomSampler | RandomSampler)
        return ByLength(
            lengths,
            self.max_tokens,
            rows if limited else None,
            shuffle=training and bool(self.shuffle or own or draws),
            as_many_as=self.make_order(split) if training and draws else None,
        )

    def own_sampler(self, split: str) -> OwnSampler | None:
        reading = self._readings.get(split)
        if split == "train" or reading is None or not reading.has_sampler:
            own = super().own_sampler(split)
        else:
            batched = reading.sampler is None
            own = OwnSampler(reading.batch_sampler if batched else reading.sampler, batched)
        return own and own._replace(shared=[each.dataset for each in self._readings.values()])

    def shuffles_split(self, split: str) -> bool:
        return super().shuffles_split(split) if split == "train" else self._reading(split).shuffle

    def drops_last(self, split: str) -> bool:
        return super().drops_last(split) if split == "train" else self._reading(split).drop_last

    def fingerprint_of(self, split: str) -> str:
        # Its content cannot be known without loading it.
        return type((self._readings.get(split) or self._readings["train"]).dataset).__name__

    def stamp_of(self, split: str) -> object:
        reading = self._readings.get(split) or self._readings["train"]
        if self._settings is None or not self._settings.workers:
            return len(reading.dataset)
        own = {"dataset": reading.dataset, "collate_fn": reading.collate_fn}
        return len(reading.dataset), stamp(*own.values(), *named_values(own))

    def auto_backend(self, device: torch.device) -> tuple[str, str]:
        return "cpu", "it needs no /dev/shm and survives lost workers"

    def _data_changed(self) -> None:
        super()._data_changed()
        self._measured = {}

    def _reading(self, split: str) -> Reading:
        if not self.val_split or split not in ("train", "val"):
            return self._readings[split]
        reading = replace(self._readings["train"], dataset=self._half(split))
        return reading if split == "train" else replace(reading, shuffle=False, drop_last=False, batch_size=None)

    def _half(self, split: str) -> Subset:
        whole = self._readings["train"].dataset
        if not self._halves or sum(map(len, self._halves.values())) != len(whole):
            if self._halves:
                message = "The train Dataset's length has changed, so val_split now holds out partly other samples."
                warnings.warn(message, FastloadWarning, stacklevel=2)
            trained, held = hold_out(whole, self.val_split or 0)
            self._halves = {"train": Subset(whole, trained), "val": Subset(whole, held)}
        return self._halves[split]

    def _lengths_of(self, split: str) -> Lengths | None:
        measured = _lengths_by_split(self.lengths, self._readings, self.max_tokens)
        halved = bool(self.val_split) and split in ("train", "val")
        source = "train" if halved else split
        if (given := measured.get(source)) is None:
            return None
        known, size = self._measured.get(source), len(self._readings[source].dataset)
        if known is None or known[0] is not given or len(known[1].values) != size:
            lengths = Lengths.checked(given, source, size)
            known = self._measured[source] = given, lengths
        if self.max_tokens is not None:
            known[1].check_fit(source, self.max_tokens)
        return known[1].at(self._half(split).indices) if halved else known[1]


def _lengths_by_split(lengths: Any, splits: Collection[str], max_tokens: int | None) -> dict[str, Any]:
    if lengths is None:
        if max_tokens is not None:
            raise ConfigError("max_tokens needs lengths=, with the length of each sample.")
        return {}
    only = next(iter(splits)) if len(splits) == 1 else "train"
    measured = by_split(lengths) if isinstance(lengths, Mapping) else {only: lengths}
    if unknown := [split for split in measured if split not in splits]:
        raise ConfigError(
            f"lengths is given for the {unknown[0]} split, but the source has: {', '.join(splits)}. Give a mapping "
            "from those to their lengths."
        )
    return measured
