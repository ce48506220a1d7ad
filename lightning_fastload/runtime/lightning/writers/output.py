"""What the writers share: the file that appears once it is complete, and the samples behind a batch's rows."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Trainer

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.runtime.batch import Batch
from lightning_fastload.runtime.lightning import internals
from lightning_fastload.runtime.lightning.packages import Callback
from lightning_fastload.runtime.loader import Loader


class Writer(Callback):
    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(os.path.expanduser(path))

    @property
    def _partial(self) -> Path:
        return self.path.with_name(f".{self.path.name}.partial")

    def _check_writable(self, trainer: Trainer) -> None:
        """Every rank stops, or the others would wait for rank 0."""
        if problem := trainer.strategy.broadcast(self._why_unwritable() if trainer.is_global_zero else None):
            raise ConfigError(f"{type(self).__name__} cannot write {self.path}: {problem}.")

    def _why_unwritable(self) -> str | None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path.parent).close()
        except OSError as error:
            return error.strerror or str(error)
        return "it is a folder" if self.path.is_dir() else None

    def _loader(self, trainer: Trainer) -> Loader:
        loaders = internals.active_loaders(trainer)
        if len(loaders) != 1 or not isinstance(loaders[0], Loader):
            raise self._not_our_data()
        return loaders[0]

    def _not_our_data(self) -> ConfigError:
        return ConfigError(
            f"{type(self).__name__} needs Trainer.predict(model, datamodule=...) with one of our DataModules."
        )


def ids_of(batch: Any, loader: Loader) -> np.ndarray:
    """Where bad files were left out, or several views share a sample's id, the batch knows better than the plan."""
    if isinstance(batch, Batch) and hasattr(batch, "ids"):
        return batch.ids.cpu().numpy()
    assert loader.latest is not None
    return loader.latest.planned.ids
