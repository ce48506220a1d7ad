"""Making `self.log` weight each batch by its true number of samples."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_fastload.runtime import lightning_internals
from lightning_fastload.runtime.loader import Loader


class ExactLogging(Callback):
    """Added by the DataModule, whose own hooks all run before Lightning resets the weight."""

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if len(lightning_internals.active_loaders(trainer)) == 1:
            _weigh(trainer, 0)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        _weigh(trainer, dataloader_idx)

    on_test_batch_start = on_validation_batch_start


def _weigh(trainer: Trainer, dataloader_idx: int) -> None:
    loader = lightning_internals.active_loaders(trainer)[dataloader_idx]
    if isinstance(loader, Loader) and loader.latest is not None:
        lightning_internals.set_logging_weight(trainer, loader.latest.weight)
