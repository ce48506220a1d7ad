"""How the reference models for pictures are optimised."""

import math
from typing import Any

import torch
from lightning.pytorch import LightningModule


def adamw_with_cosine(module: LightningModule, lr: float, weight_decay: float) -> Any:
    """For `configure_optimizers`."""
    optimizer = torch.optim.AdamW(module.parameters(), lr, weight_decay=weight_decay)
    steps = module.trainer.estimated_stepping_batches
    # Not OneCycleLR, which stores its length, and so raises when a run is resumed with more epochs.
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _warm_up_and_decay(step, steps))
    return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def _warm_up_and_decay(step: int, steps: float) -> float:
    if steps <= 0 or math.isinf(steps):  # Lightning's answers for a run without an end.
        return 1.0
    return min(1.0, (step + 1) / (0.15 * steps)) * (1 + math.cos(math.pi * min(1.0, step / steps))) / 2
