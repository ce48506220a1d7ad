"""Everything that touches Lightning's private attributes."""

from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import TorchSyncBatchNorm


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
    if trainer.training and len(combined.flattened) > 1:  # They make each batch together, and short ones start over.
        return min(combined.limits) if combined._mode == "min_size" else max(combined.limits)
    return next(limit for each, limit in zip(combined.flattened, combined.limits, strict=True) if each is loader)


def mend_saved_progress(checkpoint: dict[str, Any]) -> None:
    """Lightning tells from the counts in a checkpoint at which point of its loops that was saved."""
    loop = checkpoint.get("loops", {}).get("fit_loop", {})
    if "epoch_loop.batch_progress" not in loop:
        return
    batches, epochs = loop["epoch_loop.batch_progress"], loop["epoch_progress"]
    # The totals may still count a step that an earlier run left unfinished. The counts of the epoch never do.
    total, current = batches["total"], batches["current"]
    for name in ("ready", "started", "completed"):
        total[name] = total["processed"] + current[name] - current["processed"]
    # Saved as an epoch began, the batches are still the previous epoch's, which would end the new one at once.
    if epochs["current"]["ready"] > epochs["current"]["started"]:
        for counts in epochs.values():
            counts["ready"] = counts["started"]
        batches["current"], batches["is_last_batch"] = dict.fromkeys(current, 0), False
        total.update(dict.fromkeys(total, total["processed"]))


def forget_unfinished_step(trainer: Trainer) -> None:
    """Lightning repeats such a step but keeps it in its totals, and would misread every later checkpoint."""
    total: Any = trainer.fit_loop.epoch_loop.batch_progress.total
    total.ready = total.started = total.processed


def leave_finished_epoch(trainer: Trainer) -> None:
    """Lightning goes on counting a finished epoch's batches if the checkpoint was its last and the next is longer."""
    loop = trainer.fit_loop.epoch_loop
    if loop.restarted_on_train_batch_end and loop.batch_progress.is_last_batch:
        loop.batch_progress.reset_on_run()
        loop.batch_progress.current.completed = -1  # The loop is about to count the saved batch as completed.
        loop.val_loop.batch_progress.total.reset()


def replace_batchnorm_converter(trainer: Trainer, converter: Any) -> None:
    """Put `converter` in the place of the one that `sync_batchnorm=True` stands for. A user's own plugin stays."""
    strategy: Any = trainer.strategy
    if type(getattr(strategy, "_layer_sync", None)) is TorchSyncBatchNorm:
        strategy._layer_sync = converter


def set_logging_weight(trainer: Trainer, weight: int) -> None:
    """Set what the current batch counts for in `self.log(on_epoch=True)`."""
    results: Any = trainer._results
    if results is not None:
        # Across ranks Lightning averages the summed weights in their own type, which truncates an integer.
        results.batch_size = weight if trainer.world_size == 1 else torch.tensor(weight, dtype=torch.float64)
