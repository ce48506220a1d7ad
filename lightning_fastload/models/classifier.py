"""A reference LightningModule around any timm model."""

import warnings
from typing import Any

import timm
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor

from lightning_fastload.core.checks import check_choice
from lightning_fastload.core.errors import ConfigError, DataError, FastloadWarning
from lightning_fastload.core.targets import UNLABELLED
from lightning_fastload.models.schedule import adamw_with_cosine
from lightning_fastload.models.sync_batchnorm import TimmSyncBatchNorm
from lightning_fastload.runtime.lightning import internals
from lightning_fastload.runtime.lightning.plain import builtin_containers


class ImageClassifier(LightningModule):
    """Trains a timm model with AdamW and a cosine schedule. `predict_step` returns logits.

    Args:
        num_classes: The number of outputs. The command line takes it from the data.
        model: A timm model's name.
        pretrained: Whether to start from the model's published weights, which are then downloaded.
        lr: The peak learning rate.
        weight_decay: AdamW's weight decay.
        label_smoothing: Applies to the training loss only.
        target_kind: "class", "multilabel" or "regression". The command line takes it from the data.
        model_options: Further arguments of `timm.create_model`.
    """

    def __init__(
        self,
        num_classes: int,
        model: str = "resnet18",
        pretrained: bool = False,
        lr: float = 1e-3,
        weight_decay: float = 0.01,
        label_smoothing: float = 0.0,
        target_kind: str = "class",
        model_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        model_options = builtin_containers(model_options)  # Hydra's would not load under `weights_only=True`.
        self.save_hyperparameters()
        if num_classes < 1:
            raise ConfigError("The data has no classes. Use one folder per class, or give a checkpoint with its own.")
        self.target_kind = check_choice("target_kind", target_kind, ("class", "multilabel", "regression"))
        if label_smoothing and target_kind == "regression":
            warnings.warn("label_smoothing has no effect on regression.", FastloadWarning, stacklevel=2)
        self.lr, self.weight_decay, self.label_smoothing = lr, weight_decay, label_smoothing
        self.network = timm.create_model(model, pretrained=pretrained, num_classes=num_classes, **(model_options or {}))

    def setup(self, stage: str) -> None:
        internals.replace_batchnorm_converter(self.trainer, TimmSyncBatchNorm())

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        images, targets = batch
        loss = self._loss(self(images), targets, self.label_smoothing)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def on_validation_batch_start(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        # A split is labelled or unlabelled as a whole, so later batches need not wait for the device.
        if batch_idx == 0 and not batch[1].is_floating_point() and bool((batch[1] == UNLABELLED).all()):
            raise DataError("This split has no labels to evaluate against. Use it as the predict split instead.")

    on_test_batch_start = on_validation_batch_start

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.evaluate(self(batch[0]), batch[1], "val")

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.evaluate(self(batch[0]), batch[1], "test")

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self(batch[0])

    def evaluate(self, outputs: Tensor, targets: Tensor, prefix: str) -> None:
        self.log(f"{prefix}_loss", self._loss(outputs, targets), sync_dist=True)
        if self.target_kind != "regression":
            right = outputs.argmax(1) == targets if self.target_kind == "class" else (outputs > 0) == (targets > 0.5)
            self.log(f"{prefix}_accuracy", right.float().mean(), prog_bar=True, sync_dist=True)

    def configure_optimizers(self) -> Any:
        return adamw_with_cosine(self, self.lr, self.weight_decay)

    def _loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        if self.target_kind == "class":
            return F.cross_entropy(outputs, targets, label_smoothing=smoothing)
        if self.target_kind == "multilabel":
            return F.binary_cross_entropy_with_logits(outputs, targets * (1 - smoothing) + smoothing / 2)
        return F.mse_loss(outputs, targets)
