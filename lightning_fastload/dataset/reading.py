"""How one split is read: what a DataLoader says about it, and what our own arguments change of that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    default_collate,
    default_convert,
)

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.dataset.task import DatasetTask
from lightning_fastload.runtime.samplers.indices import check_sampler, is_batch
from lightning_fastload.runtime.samplers.snapshot import Snapshot
from lightning_fastload.runtime.user_code.seeding import GlobalSeeds


@dataclass(frozen=True, eq=False)
class Reading:
    dataset: Any
    collate_fn: Callable[[Any], Any] | None = None
    from_loader: bool = False
    batch_size: int | None = None
    shuffle: bool = False
    drop_last: bool = False
    sampler: Any = None
    batch_sampler: Any = None
    worker_init_fn: Callable[[int], object] | None = None
    batched: bool = True
    """False for `batch_size=None`: what the Dataset returns is a batch."""

    @classmethod
    def of(cls, split: str, source: Any) -> "Reading":
        if not isinstance(source, DataLoader):
            return cls(source)
        reading = cls(source.dataset, from_loader=True, worker_init_fn=source.worker_init_fn)
        batches = source.batch_sampler
        if batches is None:
            reading = replace(reading, batched=False, collate_fn=_unless(source.collate_fn, default_convert))
            check_sampler(f"The {split} sampler", source.sampler)
            if _yields_batches(source.sampler, source.dataset):
                return replace(reading, batch_sampler=source.sampler)
            return reading._in_order_of(source.sampler)
        reading = replace(reading, collate_fn=_unless(source.collate_fn, default_collate))
        if source.batch_size is None or type(batches) is not BatchSampler:
            return replace(reading, batch_sampler=batches)
        reading = replace(reading, batch_size=batches.batch_size, drop_last=batches.drop_last)
        return reading._in_order_of(batches.sampler)

    @property
    def has_sampler(self) -> bool:
        return self.sampler is not None or self.batch_sampler is not None

    def task(self) -> DatasetTask:
        return DatasetTask(
            self.dataset,
            self.collate_fn,
            worker_init_fn=self.worker_init_fn,
            batched=self.batched,
            indexed_by_batch=not self.batched and self.batch_sampler is not None,
        )

    def in_batches_of(self, split: str, batch_size: int | None) -> "Reading":
        """With a size of our own. None leaves it to `max_tokens`."""
        batches = self.batch_sampler
        if type(batches) is BatchSampler and batch_size is not None:
            return replace(self, batch_sampler=BatchSampler(batches.sampler, batch_size, batches.drop_last))
        if batches is not None:
            raise ConfigError(
                f"The {split} DataLoader's {type(batches).__name__} makes its batches, so batch_size, eval_batch_size "
                "and lengths cannot. Leave them out."
            )
        if not self.batched and self.collate_fn is not None:
            raise ConfigError(
                f"The {split} DataLoader has batch_size=None, so its collate_fn takes single samples. To make batches, "
                "pass its Dataset and a collate_fn for lists."
            )
        return replace(self, batch_size=batch_size, batched=True)

    def without_sharding(self) -> "Reading":
        """A `DistributedSampler` only says whether to shuffle, which gives way to our options as `shuffle=` does."""
        if type(self.sampler) is DistributedSampler and self.sampler.dataset is self.dataset:
            return replace(self, sampler=None, shuffle=self.sampler.shuffle)
        return self

    def _in_order_of(self, sampler: Any) -> "Reading":
        plain = type(sampler) in (SequentialSampler, RandomSampler) and sampler.data_source is self.dataset
        if plain and not getattr(sampler, "replacement", False) and len(sampler) == len(self.dataset):
            return replace(self, shuffle=type(sampler) is RandomSampler)
        return replace(self, sampler=sampler)


def _unless(collate_fn: Callable[[Any], Any], default: Callable[[Any], Any]) -> Callable[[Any], Any] | None:
    """None stands for torch's default, which the task does straight into shared memory."""
    return None if collate_fn is default else collate_fn


def _yields_batches(sampler: Any, dataset: Any) -> bool:
    """With `batch_size=None`, a sampler of lists has the Dataset fetch a whole batch at once."""
    if isinstance(sampler, BatchSampler | SequentialSampler | RandomSampler):
        return isinstance(sampler, BatchSampler)
    with GlobalSeeds().borrowed():
        first = next(iter(Snapshot(sampler, [dataset]).copy()), None)
    return is_batch(first) and not isinstance(first, tuple)
