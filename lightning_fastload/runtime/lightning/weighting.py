"""Making `self.log` weight each batch by its true number of samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_fastload.runtime.lightning import internals
from lightning_fastload.runtime.lightning.resume import StepCounts
from lightning_fastload.runtime.loader import Loader


class ExactLogging(StepCounts):
    """Added by the DataModule, whose own hooks all run before Lightning resets the weight.

    It inherits the DataModule's other hooks, because each further callback would cost every step microseconds.
    """

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if len(internals.active_loaders(trainer)) == 1:
            _weigh(trainer, 0)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        _weigh(trainer, dataloader_idx)

    on_test_batch_start = on_validation_batch_start


@contextmanager
def exact_logging(trainer: Any) -> Iterator[None]:
    # First, so that other callbacks can log from the same hooks.
    trainer.callbacks.insert(0, ExactLogging())
    try:
        yield
    finally:
        trainer.callbacks = [each for each in trainer.callbacks if not isinstance(each, ExactLogging)]


def _weigh(trainer: Trainer, dataloader_idx: int) -> None:
    loader = internals.active_loaders(trainer)[dataloader_idx]
    if isinstance(loader, Loader) and loader.latest is not None:
        internals.set_logging_weight(trainer, loader.latest.weight)
