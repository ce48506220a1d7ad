"""Writing one row per predicted sample to a CSV file."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_fastload.core.checks import check_int, check_number
from lightning_fastload.core.errors import ConfigError
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule
from lightning_fastload.runtime.lightning.ranks import gather, is_distributed
from lightning_fastload.runtime.lightning.writers.output import Writer, ids_of

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEGATIVE_INTEGER = re.compile(r"-\d+")


class PredictionWriter(Writer):
    """Writes the logits that `predict_step` returns as one CSV file, in index order, from any number of ranks.

    The first column names the sample. For classes, `label` and `score` follow, then `label_2`, `score_2` and so on.
    For several labels, `label` lists those above the threshold, separated by "|", and each class has a column
    `score_<class>`. For regression each target has a column. The scores of one sample's views are averaged.

    Args:
        path: The file to write. It appears only once it is complete.
        top_k: How many of the likeliest classes to give.
        threshold: With several labels, the score from which a label is listed.

    Raises:
        FastloadError: Before the first batch, if `path` cannot be written or the data is not from our DataModules.
    """

    def __init__(self, path: str | os.PathLike = "predictions.csv", top_k: int = 1, threshold: float = 0.5) -> None:
        super().__init__(path)
        self.top_k = check_int("top_k", top_k, 1)
        self.threshold = check_number("threshold", threshold, 0, 1)
        self._parts: list[tuple[np.ndarray, ...]] = []

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._parts = []
        self._data(trainer)
        self._loader(trainer)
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
        data, loader = self._data(trainer), self._loader(trainer)
        if loader.latest is None or loader.filler:
            return
        ids = ids_of(batch, loader)
        logits = _checked_logits(outputs, len(ids), len(data.classes))
        if data.target_kind != "class":
            self._parts.append((ids, (logits.sigmoid() if data.target_kind == "multilabel" else logits).cpu().numpy()))
        elif data.views_per_sample > 1:
            self._parts.append((ids, logits.softmax(1).cpu().numpy()))  # The likeliest classes are the average's.
        else:
            self._parts.append((ids, *self._likeliest(logits.softmax(1))))

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        parts, self._parts = self._parts, []
        if is_distributed():
            parts = [part for of_rank in gather(parts) for part in of_rank]
        if trainer.is_global_zero and parts:
            ids, *columns = (np.concatenate(column) for column in zip(*parts, strict=True))
            data, order = self._data(trainer), ids.argsort(kind="stable")
            ids, starts, counts = np.unique(ids[order], return_index=True, return_counts=True)
            if len(columns) > 1:
                columns = [column[order[starts]] for column in columns]
            else:
                means = np.add.reduceat(columns[0][order], starts, dtype=np.float64) / counts[:, None]
                columns = self._likeliest(torch.from_numpy(means)) if data.target_kind == "class" else [means]
            self._write(list(self._table(data, ids, *columns)))
        trainer.strategy.barrier()

    def _likeliest(self, scores: torch.Tensor) -> list[np.ndarray]:
        return [each.cpu().numpy() for each in scores.topk(min(self.top_k, scores.shape[1]))]

    def _table(
        self, data: BaseDataModule, ids: np.ndarray, scores: np.ndarray, labels: np.ndarray | None = None
    ) -> Iterator[list[str]]:
        count = scores.shape[1] if labels is None else int(labels.max()) + 1
        classes = [str(name) for name in data.classes or range(count)]
        names = map(_as_text, data.sample_names("predict", ids))
        numbers = ([f"{score:.7g}" for score in row] for row in scores)
        if labels is not None:
            ranks = ["", *(f"_{rank}" for rank in range(2, scores.shape[1] + 1))]
            yield [data.sample_column, *(column + rank for rank in ranks for column in ("label", "score"))]
            for name, row, top in zip(names, numbers, labels, strict=True):
                pairs = ((_as_text(classes[label]), score) for label, score in zip(top, row, strict=True))
                yield [name, *(cell for pair in pairs for cell in pair)]
        elif data.target_kind == "multilabel":
            yield [data.sample_column, "label", *(f"score_{name}" for name in classes)]
            for name, row, chosen in zip(names, numbers, scores >= self.threshold, strict=True):
                yield [name, _as_text("|".join(classes[label] for label in np.flatnonzero(chosen))), *row]
        else:
            yield [data.sample_column, *map(_as_text, classes)]
            yield from ([name, *row] for name, row in zip(names, numbers, strict=True))

    def _data(self, trainer: Trainer) -> BaseDataModule:
        if not isinstance(data := getattr(trainer, "datamodule", None), BaseDataModule):
            raise self._not_our_data()
        return data

    def _write(self, rows: Sequence[list[str]]) -> None:
        # Excel reads UTF-8 only after a byte-order mark, which other readers are spared unless it is needed.
        encoding = "utf-8" if all(cell.isascii() for row in rows for cell in row) else "utf-8-sig"
        with open(self._partial, "w", encoding=encoding, errors="surrogateescape", newline="") as file:
            csv.writer(file).writerows(rows)
        self._partial.replace(self.path)


def _checked_logits(outputs: Any, samples: int, classes: int) -> torch.Tensor:
    if isinstance(outputs, torch.Tensor):
        logits = outputs[:, None] if outputs.ndim == 1 and classes == 1 else outputs
        if logits.ndim == 2 and len(logits) == samples and classes in (0, logits.shape[1]):
            return logits.detach().float()
    got = f"shape {tuple(outputs.shape)}" if isinstance(outputs, torch.Tensor) else f"a {type(outputs).__name__}"
    raise ConfigError(
        f"PredictionWriter needs predict_step to return logits of shape ({samples}, {classes or 'classes'}), not {got}."
    )


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NEGATIVE_INTEGER.fullmatch(cell) else cell
