"""A quiet Trainer, and a model that writes down what it is fed."""

from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer


def quiet_trainer(**options: Any) -> Trainer:
    defaults: dict[str, Any] = {
        "accelerator": "cpu",
        "devices": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    return Trainer(**(defaults | options))


class Recorder(LightningModule):
    """Keeps `note(batch)` of every batch, per stage."""

    def __init__(self, note: Callable[[Any], Any]) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.note = note
        self.seen: dict[str, list[Any]] = {"train": [], "val": [], "test": [], "predict": []}

    def training_step(self, batch: Any, batch_idx: int) -> torch.Tensor:
        self.seen["train"].append(self.note(batch))
        return self.weight**2

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.seen["val"].append(self.note(batch))

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self.seen["test"].append(self.note(batch))

    def predict_step(self, batch: Any, batch_idx: int) -> int:
        self.seen["predict"].append(self.note(batch))
        return batch_idx

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01)
