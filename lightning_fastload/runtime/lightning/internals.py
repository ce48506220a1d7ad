"""Everything that touches Lightning's private attributes."""

from typing import Any

import torch
from lightning.pytorch import Trainer


def active_loaders(trainer: Trainer) -> list[Any]:
    """The loaders of the loop that is running now."""
    loop = trainer._active_loop
    combined = None if loop is None else loop._combined_loader
    return [] if combined is None else combined.flattened


def trained_batches(trainer: Trainer) -> int:
    """Training batches whose step has finished, over all epochs."""
    total: Any = trainer.fit_loop.epoch_loop.batch_progress.total
    return total.processed


def next_batch_index(trainer: Trainer) -> int:
    """The `batch_idx` that Lightning will give the training batch which it is fetching."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.ready


def batch_limit(trainer: Trainer, loader: object) -> float:
    """After how many batches the running loop will leave one of its loaders."""
    loop = trainer._active_loop
    combined = None if loop is None else loop._combined_loader
    if combined is None or combined.limits is None:
        return float("inf")
    return next(limit for each, limit in zip(combined.flattened, combined.limits, strict=True) if each is loader)


def set_logging_weight(trainer: Trainer, weight: int) -> None:
    """Set what the current batch counts for in `self.log(on_epoch=True)`."""
    results: Any = trainer._results
    if results is not None:
        # Across ranks Lightning averages the summed weights in their own type, which truncates an integer.
        results.batch_size = weight if trainer.world_size == 1 else torch.tensor(weight, dtype=torch.float64)
