"""The training run behind each column of `fastload demo`."""

import lightning as L
import torch

from lightning_fastload.monitor.callbacks import DeviceOverlap, LoaderLatency
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule

Row = tuple[str, float, dict[str, float]]
"""A backend, the accuracy that it reached, and the callbacks' figures for its last training epoch."""


def train(model: L.LightningModule, data: BaseDataModule, epochs: int) -> Row:
    print(f"  {data.backend}", flush=True)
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
        trainer.fit(model, datamodule=data)
    finally:
        torch.set_num_threads(threads)
    figures = [entry for entry in latency.history if "loader/train/samples_per_s" in entry][-1]
    return data.backend, float(trainer.callback_metrics["val_accuracy"]), figures
