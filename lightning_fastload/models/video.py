"""A reference LightningModule for video clips, around any timm model."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from lightning_fastload.core.errors import ConfigError
from lightning_fastload.models.classifier import ImageClassifier
from lightning_fastload.runtime.lightning.plain import builtin_containers
from lightning_fastload.video.batch import VideoBatch


class VideoAccuracy(Metric):
    """The share of videos whose mean score over all clips and crops favours the right class, on any ranks."""

    scores: list[Tensor]
    targets: list[Tensor]
    ids: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        for name in ("scores", "targets", "ids"):
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, logits: Tensor, targets: Tensor, ids: Tensor, filler: bool = False) -> None:
        """Pass `batch.filler`: such a batch repeats views that another rank has, and does not count."""
        counted = slice(0 if filler else None)  # Every rank needs a state to gather, if only an empty one.
        self.scores.append(logits[counted].float().softmax(1))
        self.targets.append(targets[counted])
        self.ids.append(ids[counted])

    def compute(self) -> Tensor:
        scores, targets, ids = (dim_zero_cat(state).cpu() for state in (self.scores, self.targets, self.ids))
        videos, rows = ids.unique(return_inverse=True)
        scores = scores.double()  # Or rounding would depend on the order in which the ranks saw the views.
        totals = scores.new_zeros(len(videos), scores.shape[1]).index_add_(0, rows, scores)
        right = totals.argmax(1) == targets.new_zeros(len(videos)).scatter_(0, rows, targets)
        return right.float().mean().to(self.device)


class VideoClassifier(ImageClassifier):
    """A timm model sees each frame together with its difference from the next, and the logits are averaged.

    Evaluation logs `val_accuracy` per clip and, for classes, `val_video_accuracy` over all clips of each video.
    All other arguments are those of `ImageClassifier`.

    Args:
        num_classes: The number of outputs. The command line takes it from the data.
        model_options: Further arguments of `timm.create_model`. `in_chans` is always 6.
    """

    def __init__(self, num_classes: int, *, model_options: dict[str, Any] | None = None, **options: Any) -> None:
        model_options = builtin_containers(model_options)
        for_pairs = {"in_chans": 6} | (model_options or {})
        if for_pairs["in_chans"] != 6:
            raise ConfigError("model_options cannot change in_chans: a frame and its change make 6 channels.")
        super().__init__(num_classes, model_options=for_pairs, **options)
        self.video_accuracy = VideoAccuracy()

    def forward(self, clips: Tensor) -> Tensor:
        frames = clips.movedim(2, 1)
        changes = frames.diff(dim=1) if frames.shape[1] > 1 else torch.zeros_like(frames)
        pairs = torch.cat([frames[:, : changes.shape[1]], changes], dim=2)
        return self.network(pairs.flatten(0, 1)).unflatten(0, pairs.shape[:2]).mean(1)

    def validation_step(self, batch: VideoBatch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._evaluate_videos(batch, "val", dataloader_idx)

    def test_step(self, batch: VideoBatch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._evaluate_videos(batch, "test", dataloader_idx)

    def _evaluate_videos(self, batch: VideoBatch, prefix: str, dataloader_idx: int) -> None:
        logits = self(batch.clips)
        self.evaluate(logits, batch.targets, prefix)
        if self.target_kind == "class":
            name = f"video_accuracy_{dataloader_idx}" if dataloader_idx else "video_accuracy"
            if not hasattr(self, name):  # Each evaluation set has ids of its own.
                self.add_module(name, VideoAccuracy().to(self.device))
            accuracy = getattr(self, name)
            accuracy.update(logits, batch.targets, batch.ids, batch.filler)
            self.log(f"{prefix}_video_accuracy", accuracy, prog_bar=True, metric_attribute=name)
