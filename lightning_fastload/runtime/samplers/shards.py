"""Samplers that take one rank's share by themselves, as `DistributedSampler` does. The plan must not shard again."""

from collections.abc import Iterator, Sized
from typing import Any

from torch.utils.data import DistributedSampler

_WRAPPED = ("sampler", "batch_sampler")
_REPLICAS = ("num_replicas", "world_size")


def layers(sampler: Any) -> Iterator[Any]:
    """A sampler and those that it wraps, from the outside in."""
    yield sampler
    for name in _WRAPPED:
        if (inner := getattr(sampler, name, None)) is not None and inner is not sampler:
            yield from layers(inner)


def replicas_of(sampler: Any) -> int:
    """Among how many ranks it divides the samples."""
    return max(map(_own_replicas, layers(sampler)))


def shards_like_torch(sampler: Any) -> bool:
    """Whether it is known that `unshard` makes it yield all ranks' shares, in turn."""
    sharded = (layer for layer in layers(sampler) if _own_replicas(layer) > 1)
    return all(type(layer).__iter__ is DistributedSampler.__iter__ for layer in sharded)


def unshard(sampler: Any, size: int) -> None:
    """Make it the sampler of a single process, without the samples that it repeats to even out the ranks."""
    for layer in layers(sampler):
        if _own_replicas(layer) > 1:
            dataset = getattr(layer, "dataset", None)
            whole = len(dataset) if isinstance(dataset, Sized) else size
            alone = dict.fromkeys(_REPLICAS, 1) | {"rank": 0, "num_samples": whole, "total_size": whole}
            vars(layer).update({name: value for name, value in alone.items() if name in vars(layer)})


def _own_replicas(layer: Any) -> int:
    counts = [getattr(layer, name, None) for name in _REPLICAS] if hasattr(layer, "rank") else []
    return next((count for count in counts if isinstance(count, int)), 1)
