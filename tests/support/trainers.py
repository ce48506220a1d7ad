"""A quiet Trainer, and a model that writes down what it is fed."""

import lightning as L
import torch


def quiet_trainer(**options):
    defaults = {
        "accelerator": "cpu",
        "devices": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    return L.Trainer(**(defaults | options))


def device_for(backend):
    """Options that put a GPU backend on a GPU. Without one, `torch-gpu` runs the same code on the CPU."""
    if not backend.endswith(("-gpu", "-uva")):
        return {}
    return {"device": "cpu" if backend == "torch-gpu" and not torch.cuda.is_available() else "cuda"}


class Recorder(L.LightningModule):
    """Keeps `note(batch)` of every batch, per stage."""

    def __init__(self, note):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.note = note
        self.seen = {"train": [], "val": [], "test": [], "predict": []}

    def training_step(self, batch, batch_idx):
        self.seen["train"].append(self.note(batch))
        return self.weight**2

    def validation_step(self, batch, batch_idx):
        self.seen["val"].append(self.note(batch))

    def test_step(self, batch, batch_idx):
        self.seen["test"].append(self.note(batch))

    def predict_step(self, batch, batch_idx):
        self.seen["predict"].append(self.note(batch))
        return batch_idx

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)
