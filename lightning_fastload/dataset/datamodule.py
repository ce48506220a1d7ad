"""The DataModule for any map-style Dataset."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.core.splits import by_split
from lightning_fastload.dataset.advice import ADVICE
from lightning_fastload.dataset.task import DatasetTask
from lightning_fastload.runtime.lightning.sampling import SamplingDataModule

_USE_CALLBACKS = "Keep your own DataLoader, and attach LoaderLatency and DeviceOverlap to measure it."


class DatasetDataModule(SamplingDataModule):
    """Runs map-style Datasets on our plan and workers, with exact evaluation and resume.

    torch, NumPy and `random` are seeded before each sample and before each call of `collate_fn`.

    Args:
        source: A Dataset to train on, or a mapping from "train", "val", "test" and "predict" to one each.
        collate_fn: Makes a batch from a list of samples. By default torch's own.
        backend: "cpu" or "pytorch". "auto" is "cpu".
        batch_size: Samples per step on each rank.
        sample_weights: One weight per training sample. Each epoch then draws in proportion, with replacement.
        repeats: How often in a row each drawn training sample is used. The epoch keeps its length.

    Raises:
        FastloadError: For an IterableDataset, a DataLoader or a sampler, none of which the plan can govern.
    """

    kind = "dataset"
    advice = ADVICE

    def __init__(
        self,
        source: Dataset | Mapping[str, Dataset],
        collate_fn: Callable[[list[Any]], Any] | None = None,
        *,
        backend: str = "auto",
        batch_size: int = 32,
        sample_weights: Sequence[float] | np.ndarray | None = None,
        repeats: int = 1,
        **options: Any,
    ) -> None:
        for name in ("sampler", "batch_sampler"):
            if name in options:
                raise ConfigError(f"{name}= is not supported, because the plan decides the batches. {_USE_CALLBACKS}")
        super().__init__(
            backend=backend, batch_size=batch_size, sample_weights=sample_weights, repeats=repeats, **options
        )
        if collate_fn is not None and not callable(collate_fn):
            raise ConfigError(f"collate_fn must be callable, not {collate_fn!r}.")
        datasets = by_split(source) if isinstance(source, Mapping) else {"train": source}
        self._tasks = {split: DatasetTask(_map_style(split, each), collate_fn) for split, each in datasets.items()}

    def find_splits(self) -> Collection[str]:
        return self._tasks.keys()

    def make_task(self, split: str) -> DatasetTask:
        return self._tasks[split]

    def fingerprint_of(self, split: str) -> str:
        # Its content cannot be known without loading it.
        return type(self._tasks[split].dataset).__name__

    def auto_backend(self, device: torch.device) -> tuple[str, str]:
        return "cpu", "it needs no /dev/shm and survives lost workers"


def _map_style(split: str, dataset: Any) -> Any:
    if isinstance(dataset, DataLoader):
        raise ConfigError(
            f"The {split} source is a DataLoader. Pass its `.dataset` and `collate_fn` instead. "
            f"If it has a sampler of its own: {_USE_CALLBACKS}"
        )
    indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and not isinstance(dataset, str | bytes)
    if isinstance(dataset, IterableDataset) or not indexed:
        what = "an IterableDataset" if isinstance(dataset, IterableDataset) else f"a {type(dataset).__name__}"
        raise ConfigError(
            f"The {split} source is {what}, but the plan needs a Dataset with __len__ and __getitem__. {_USE_CALLBACKS}"
        )
    return dataset
