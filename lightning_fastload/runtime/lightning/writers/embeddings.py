"""Writing one row of numbers per predicted sample to a NumPy file."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_fastload.core.errors import ConfigError, FastloadWarning
from lightning_fastload.runtime.lightning.ranks import gather, is_distributed
from lightning_fastload.runtime.lightning.writers.output import Writer, ids_of


class EmbeddingWriter(Writer):
    """Writes the rows that `predict_step` returns to one .npy file, in index order, from any number of ranks.

    Row `i` is that of sample `i` of the predict split, whose name `data.sample_names("predict", ids)` tells. The views
    of one sample are averaged, and a sample that was not predicted gets NaN. Rows go to rank 0 and to its disk step by
    step, so with `Trainer.predict(..., return_predictions=False)` they need not fit into memory.

    Args:
        path: The file to write. It appears only once it is complete. It holds float16 or float64 if the rows are, and
            otherwise float32.

    Raises:
        FastloadError: Before the first batch, if `path` cannot be written or the data is not from our DataModules.
    """

    def __init__(self, path: str | os.PathLike = "embeddings.npy") -> None:
        super().__init__(path)
        self._rows: np.memmap | None = None
        self._counts = np.zeros(0, np.int32)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._rows, self._counts = None, np.zeros(self._loader(trainer).count_samples(), np.int32)
        self._check_writable(trainer)

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        loader = self._loader(trainer)
        ids = ids_of(batch, loader)
        part = None if loader.filler else (ids, _checked_rows(outputs, len(ids)))
        # All ranks take equally many steps, so they can meet at each.
        for each in gather(part) if is_distributed() else [part]:
            if each is not None and trainer.is_global_zero:
                self._add(*each)

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        rows, self._rows = self._rows, None
        if rows is not None:
            if missing := np.count_nonzero(self._counts == 0):
                rows[self._counts == 0] = np.nan
                message = f"{missing:,} of {len(rows):,} samples were not predicted. Their rows in {self.path} are NaN."
                warnings.warn(message, FastloadWarning, stacklevel=2)
            rows.flush()
            self._partial.replace(self.path)
        trainer.strategy.barrier()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._rows = None
        if stage == "predict" and trainer.is_global_zero:
            self._partial.unlink(missing_ok=True)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if len(self._counts) and self._partial.is_file():
            self.teardown(trainer, pl_module, "predict")

    def _add(self, ids: np.ndarray, rows: np.ndarray) -> None:
        if self._rows is None:
            shape = (len(self._counts), *rows.shape[1:])
            self._rows = np.lib.format.open_memmap(self._partial, "w+", rows.dtype, shape)
            with open(self._partial, "r+b") as file:  # A full disk then raises here, and is no bus error later.
                os.posix_fallocate(file.fileno(), 0, os.fstat(file.fileno()).st_size)
        if rows.shape[1:] != self._rows.shape[1:]:
            raise ConfigError(f"EmbeddingWriter got rows of shape {self._rows.shape[1:]}, and then {rows.shape[1:]}.")
        order = ids.argsort(kind="stable")
        ids, firsts, views = np.unique(ids[order], return_index=True, return_counts=True)
        before, rows = self._counts[ids], rows[order]
        if len(ids) < len(rows) or before.any():
            per_row = (-1, *[1] * (rows.ndim - 1))
            sums = np.add.reduceat(rows.astype(np.float64), firsts) + self._rows[ids] * before.reshape(per_row)
            rows = sums / (before + views).reshape(per_row)
        self._rows[ids], self._counts[ids] = rows, before + views


def _checked_rows(outputs: Any, samples: int) -> np.ndarray:
    if isinstance(outputs, torch.Tensor) and outputs.shape[:1] == (samples,):
        kept = outputs.dtype in (torch.float16, torch.float64)
        return (outputs if kept else outputs.float()).detach().cpu().numpy()
    got = f"shape {tuple(outputs.shape)}" if isinstance(outputs, torch.Tensor) else f"a {type(outputs).__name__}"
    hint = " Join its parts in the order of batch.ids." if isinstance(outputs, Mapping) else ""
    raise ConfigError(f"EmbeddingWriter needs predict_step to return a tensor with {samples} rows, not {got}.{hint}")
