"""The training run behind each column of `fastload demo`."""

from typing import Any

import lightning as L
import torch

from lightning_fastload.monitor.callbacks import DeviceOverlap, LoaderLatency

Row = tuple[str, float, dict[str, float]]
"""A column's title, the accuracy that it reached, and the callbacks' figures for its last training epoch."""


def train(title: str, model: L.LightningModule, epochs: int, *data: Any) -> Row:
    """`data` is a DataModule, or the loaders for training and validation."""
    print(f"  {title}", flush=True)
    latency = LoaderLatency(verbose=False)
    trainer = L.Trainer(
        max_epochs=epochs,
        check_val_every_n_epoch=epochs,
        devices=1,
        callbacks=[latency, DeviceOverlap(verbose=False)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # The workers need cores too.
    try:
        trainer.fit(model, *data)
    finally:
        torch.set_num_threads(threads)
    figures = [entry for entry in latency.history if "loader/train/samples_per_s" in entry][-1]
    return title, float(trainer.callback_metrics["val_accuracy"]), figures
