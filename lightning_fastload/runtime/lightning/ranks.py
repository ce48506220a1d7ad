"""Which rank this process is, and checking that all ranks run the same experiment."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch.distributed as dist
from lightning.pytorch import Trainer

from lightning_fastload.core.errors import DataError

_SAMPLER_HINT = (
    " A sampler must draw alike on all of them: from the global generators, which we seed, or from one of its own "
    "with the same seed everywhere."
)


class Ranks(NamedTuple):
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_ranks: int = 1


def find_ranks(trainer: Trainer | None) -> Ranks:
    if trainer is not None:
        # Under tensor or pipeline parallelism several processes must read the same shard.
        shards = getattr(trainer.strategy, "distributed_sampler_kwargs", None) or {}
        rank, world_size = shards.get("rank", trainer.global_rank), shards.get("num_replicas", trainer.world_size)
        return Ranks(rank, world_size, trainer.local_rank, trainer.num_devices)
    if is_distributed():
        rank, world_size = dist.get_rank(), dist.get_world_size()
        local_rank, local_ranks = os.environ.get("LOCAL_RANK", rank), os.environ.get("LOCAL_WORLD_SIZE", world_size)
        return Ranks(rank, world_size, int(local_rank), int(local_ranks))
    return Ranks()


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def check_ranks_agree(description: Mapping[str, Any]) -> None:
    """Raise on every rank unless all describe the same experiment. All ranks must call this together."""
    gathered = gather(dict(description))
    for rank, theirs in enumerate(gathered):
        if "error" in theirs:
            raise DataError(f"Rank {rank} could not set up its data: {theirs['error']}")
    first = gathered[0]
    for rank, theirs in enumerate(gathered):
        if names := [name for name in {**first, **theirs} if first.get(name) != theirs.get(name)]:
            differing = (
                f"{name} is {first.get(name)} on rank 0 and {theirs.get(name)} on rank {rank}" for name in names
            )
            hint = _SAMPLER_HINT if any(name.endswith("sampler") for name in names) else ""
            raise DataError(
                f"The ranks disagree about the experiment: {'; '.join(differing)}. Every rank needs the same data, "
                "options and seed (pass seed= if the global seed differs by rank); the plan gives each its own share."
                f"{hint}"
            )


def tell_ranks_of(error: Exception) -> None:
    """Stands in for `check_ranks_agree` on a rank that failed, so that the others stop instead of waiting."""
    gather({"error": str(error)})


def gather(value: object) -> list[Any]:
    gathered: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, value)
    return gathered
