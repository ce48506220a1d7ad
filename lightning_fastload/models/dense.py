"""Reference LightningModules for segmentation and detection, each on a feature pyramid over any timm model."""

from collections import OrderedDict
from typing import Any

import timm
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torchmetrics.classification import MulticlassJaccardIndex
from torchmetrics.detection.mean_ap import MeanAveragePrecision
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign

from lightning_fastload.models.schedule import adamw_with_cosine
from lightning_fastload.models.sync_batchnorm import TimmSyncBatchNorm
from lightning_fastload.runtime.lightning import internals

_ANCHOR_PER_STRIDE, _ANCHOR_RATIOS = 4, (0.5, 1.0, 2.0)


class _Pyramid(nn.Module):
    def __init__(self, model: str, pretrained: bool, levels: int, channels: int) -> None:
        super().__init__()
        last = tuple(range(-levels, 0))
        body: Any = timm.create_model(model, pretrained=pretrained, features_only=True, out_indices=last)
        self.body, self.top_down = body, FeaturePyramidNetwork(body.feature_info.channels(), channels)
        self.strides: list[int] = body.feature_info.reduction()
        self.out_channels, self.names = channels, list(map(str, range(levels)))

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.top_down(OrderedDict(zip(self.names, self.body(images), strict=True)))


class _DenseModule(LightningModule):
    def setup(self, stage: str) -> None:
        internals.replace_batchnorm_converter(self.trainer, TimmSyncBatchNorm())

    def configure_optimizers(self) -> Any:
        return adamw_with_cosine(self, self.hparams["lr"], self.hparams["weight_decay"])

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        outputs = self._answers(batch[0])
        if not getattr(batch, "filler", False):
            self._metrics[dataloader_idx].update(outputs, batch[1])

    test_step = validation_step

    def on_validation_start(self) -> None:
        self._start(self.trainer.val_dataloaders)

    def on_test_start(self) -> None:
        self._start(self.trainer.test_dataloaders)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _start(self, loaders: Any) -> None:
        """Each evaluation set has a metric of its own."""
        self._metrics = [self._metric().to(self.device) for _ in (loaders if isinstance(loaders, list) else [loaders])]

    def _log_scores(self, stage: str) -> None:
        for number, metric in enumerate(self._metrics):
            suffix = f"/dataloader_idx_{number}" * (len(self._metrics) > 1)
            scores = {f"{stage}_{name}{suffix}": score.to(self.device) for name, score in self._scores(metric).items()}
            self.log_dict(scores, prog_bar=True, sync_dist=True)

    def _metric(self) -> Any:
        raise NotImplementedError

    def _answers(self, images: Any) -> Any:
        raise NotImplementedError

    def _scores(self, metric: Any) -> dict[str, Tensor]:
        raise NotImplementedError


class Segmenter(_DenseModule):
    """Logs `val_miou`, over the classes that occur. `predict_step` returns each pixel's class.

    Args:
        num_classes: The command line takes it from the data, like `ignore_index`.
        model: A timm model's name.
        pretrained: Whether to start from the model's published weights, which are then downloaded.
        channels: Of the pyramid.
    """

    def __init__(
        self,
        num_classes: int,
        model: str = "resnet18",
        pretrained: bool = False,
        channels: int = 64,
        lr: float = 1e-3,
        weight_decay: float = 0.01,
        ignore_index: int = 255,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.pyramid = _Pyramid(model, pretrained, 4, channels)
        self.head = nn.Sequential(nn.ReLU(), nn.Conv2d(channels, num_classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        return F.interpolate(self.head(self.pyramid(images)["0"]), images.shape[-2:], mode="bilinear")

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        images, masks = batch
        ignored = self.hparams["ignore_index"]
        # Not the mean, which is NaN where a batch has only ignored pixels.
        loss = F.cross_entropy(self(images), masks, ignore_index=ignored, reduction="sum")
        loss = loss / (masks != ignored).sum().clamp(min=1)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self._answers(batch[0])

    def _metric(self) -> Any:
        return MulticlassJaccardIndex(self.hparams["num_classes"], ignore_index=self.hparams["ignore_index"])

    def _answers(self, images: Tensor) -> Tensor:
        return self(images).argmax(dim=1)

    def _scores(self, metric: Any) -> dict[str, Tensor]:
        return {"miou": metric.compute()}


class Detector(_DenseModule):
    """torchvision's Faster R-CNN. Logs `val_map` and `val_map_50`. `predict_step` gives boxes in the original pictures.

    Args:
        num_classes: With the background. The command line takes it from the data.
        model: A timm model's name.
        pretrained: Whether to start from the model's published weights, which are then downloaded.
        channels: Of the pyramid.
        short_side: What the network resizes images to.
        proposals: How many regions of an image are classified.
    """

    def __init__(
        self,
        num_classes: int,
        model: str = "resnet18",
        pretrained: bool = False,
        channels: int = 64,
        short_side: int = 320,
        proposals: int = 128,
        lr: float = 5e-4,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        pyramid = _Pyramid(model, pretrained, 3, channels)
        sides = [_ANCHOR_PER_STRIDE * stride for stride in pyramid.strides]
        anchors = AnchorGenerator([(side // 2, side, side * 3 // 2) for side in sides], [_ANCHOR_RATIOS] * len(sides))
        self.network = FasterRCNN(
            pyramid,
            num_classes,
            min_size=short_side,
            max_size=2 * short_side,
            rpn_anchor_generator=anchors,
            rpn_post_nms_top_n_train=4 * proposals,
            rpn_post_nms_top_n_test=proposals,
            box_roi_pool=MultiScaleRoIAlign(pyramid.names, 7, 2),
            box_batch_size_per_image=proposals,
        )

    def forward(self, images: list[Tensor]) -> list[dict[str, Tensor]]:
        return self.network(list(images))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        images, targets = batch
        # A crowd's box holds many objects, and is no example of one.
        single = [{name: each[name][each["iscrowd"] == 0] for name in ("boxes", "labels")} for each in targets]
        losses = self.network(list(images), single)
        loss = torch.stack(list(losses.values())).sum()
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> list[dict[str, Any]]:
        found = self(batch.images)
        boxes = batch.boxes_in_original([each["boxes"] for each in found])
        return [each | {"boxes": own, "path": path} for each, own, path in zip(found, boxes, batch.paths, strict=True)]

    def _metric(self) -> Any:
        return MeanAveragePrecision()

    def _answers(self, images: list[Tensor]) -> list[dict[str, Tensor]]:
        return self(images)

    def _scores(self, metric: Any) -> dict[str, Tensor]:
        scores = metric.compute()
        return {name: scores[name] for name in ("map", "map_50")}
