"""Reference GraphSAGE models. They take both batch formats, and need neither DGL nor PyG."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torchmetrics import MeanMetric
from torchmetrics.classification import BinaryAUROC

from lightning_fastload.core.checks import check_choice, check_int, check_number
from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.graph.batch import GraphBatch, LinkBatch, PygBatch
from lightning_fastload.graph.datamodule import GraphDataModule
from lightning_fastload.graph.storage.content import UNLABELLED
from lightning_fastload.models.graph_layers import HOMOGENEOUS_ONLY, SageEncoder, edges_of


class _GraphSage(LightningModule):
    def __init__(
        self, sizes: Sequence[int], dropout: float, num_nodes: int | None, lr: float, weight_decay: float
    ) -> None:
        super().__init__()
        self.encoder = SageEncoder(sizes, check_number("dropout", dropout, 0, 1), num_nodes)
        self.lr = check_number("lr", lr, 0)
        self.weight_decay = check_number("weight_decay", weight_decay, 0)

    def infer(self, data: GraphDataModule, split: str | None = None) -> Tensor:
        """The output for every node, on the host, from all its neighbours.

        It computes one layer at a time for the whole graph, so the work grows with the layers and not exponentially.
        Where each split has a graph of its own, `split` chooses one: by default the first of test, predict, val and
        train that there is.
        """
        split = split or min(data.splits, key=("test", "predict", "val", "train").index)
        return self.encoder.infer(data.whole_graph(split))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self._step(batch, "train")

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._step(batch, "val")

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._step(batch, "test")

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.lr, weight_decay=self.weight_decay)

    def _step(self, batch: Any, stage: str) -> Tensor:
        raise NotImplementedError


class GraphSage(_GraphSage):
    """Predicts the labels of nodes. It logs `{stage}_loss` and, except for regression, `{stage}_accuracy`.

    Args:
        num_features: The width of the node features.
        num_classes: The number of classes, or of columns of the labels.
        target_kind: The DataModule's: "class", "multilabel" or "regression".
        hidden_size: The width of the hidden layers.
        num_layers: One per fanout.
        dropout: The share of hidden values that training drops.
        lr: Adam's.
        weight_decay: Adam's.
        num_nodes: For a graph without features: an embedding is learned for each of this many nodes.
    """

    def __init__(
        self,
        num_features: int,
        num_classes: int,
        *,
        target_kind: str = "class",
        hidden_size: int = 128,
        num_layers: int = 2,
        dropout: float = 0.5,
        lr: float = 0.003,
        weight_decay: float = 5e-4,
        num_nodes: int | None = None,
    ) -> None:
        if num_classes == 0:
            raise ConfigError("num_classes is 0: the graph has no labels. Name them with the DataModule's labels=.")
        sizes = _sizes(num_features, hidden_size, num_layers, check_int("num_classes", num_classes, 1))
        super().__init__(sizes, dropout, num_nodes, lr, weight_decay)
        self.save_hyperparameters()
        self.target_kind = check_choice("target_kind", target_kind, ("class", "multilabel", "regression"))
        # Metrics, because nodes without a label must not count, and `self.log` would weight by all seeds.
        names = [f"{stage}_{figure}" for stage in ("train", "val", "test") for figure in ("loss", "accuracy")]
        # By default they would drop a NaN, and so hide that training has diverged.
        self.means = nn.ModuleDict({name: MeanMetric(nan_strategy=math.nan) for name in names})

    def forward(self, batch: GraphBatch | PygBatch) -> Tensor:
        """The logits of the batch's seeds."""
        if isinstance(batch, LinkBatch) or getattr(batch, "edge_label", None) is not None:
            raise ConfigError('GraphSage classifies nodes. For task="link" use LinkSage.')
        return self.encoder(batch)[: len(batch.ids)]

    def predict_step(self, batch: GraphBatch | PygBatch, batch_idx: int) -> Tensor:
        return self(batch)

    def _step(self, batch: GraphBatch | PygBatch, stage: str) -> Tensor:
        logits, labels = self(batch), batch.labels
        if labels is None:
            raise DataError("The graph has no labels. Name them with the DataModule's labels=.")
        if labels.is_floating_point() == (self.target_kind == "class"):
            raise ConfigError(f"target_kind={self.target_kind!r} does not fit the labels. Pass the DataModule's.")
        if self.target_kind == "class":
            known, right = labels != UNLABELLED, logits.argmax(dim=1) == labels
            losses = F.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="none")
        else:
            known, right = ~labels.isnan(), (logits > 0) == (labels > 0.5)
            criterion: Any = F.mse_loss if self.target_kind == "regression" else F.binary_cross_entropy_with_logits
            losses = criterion(logits, labels.nan_to_num().to(logits), reduction="none")
        figures = {"loss": losses} if self.target_kind == "regression" else {"loss": losses, "accuracy": right}
        for figure, values in figures.items():
            mean: Any = self.means[name := f"{stage}_{figure}"]
            mean.update(values.detach().float().clone(), known.float() * (not batch.filler))
            self.log(name, mean, on_step=False, on_epoch=True, prog_bar=figure == "accuracy")
        return (losses * known).sum() / known.sum().clamp(min=1)


class LinkSage(_GraphSage):
    """Scores a link by the dot product of its ends' embeddings, and logs `{stage}_loss`, `val_auc` and `test_auc`.

    Args:
        num_features: The width of the node features.
        hidden_size: The width of the hidden layers and of the embeddings.
        num_layers: One per fanout.
        dropout: The share of hidden values that training drops.
        lr: Adam's.
        weight_decay: Adam's.
        num_nodes: For a graph without features: an embedding is learned for each of this many nodes.
    """

    def __init__(
        self,
        num_features: int,
        *,
        hidden_size: int = 128,
        num_layers: int = 2,
        dropout: float = 0.0,
        lr: float = 0.003,
        weight_decay: float = 0.0,
        num_nodes: int | None = None,
    ) -> None:
        sizes = _sizes(num_features, hidden_size, num_layers, hidden_size)
        super().__init__(sizes, dropout, num_nodes, lr, weight_decay)
        self.save_hyperparameters()
        self.offset = nn.Parameter(torch.zeros(()))
        self.auc = nn.ModuleDict({stage: BinaryAUROC(validate_args=False) for stage in ("val", "test")})

    def forward(self, batch: LinkBatch | PygBatch) -> Tensor:
        """The logits of the batch's positive links, and then of its negative ones."""
        if isinstance(batch, LinkBatch):
            links = torch.cat([torch.stack(edges_of(graph)) for graph in batch[1:3]], dim=1)
        elif isinstance(batch, PygBatch) and batch.edge_label_index is not None:
            links = batch.edge_label_index
        else:
            raise ConfigError('LinkSage needs batches of links. Give the DataModule task="link".')
        embeddings = self.encoder(batch)
        return (embeddings[links[0]] * embeddings[links[1]]).sum(dim=1) + self.offset

    def predict_step(self, batch: LinkBatch | PygBatch, batch_idx: int) -> Tensor:
        return self(batch)[: len(batch.ids), None]

    def _step(self, batch: LinkBatch | PygBatch, stage: str) -> Tensor:
        logits = self(batch)
        is_link = torch.arange(len(logits), device=logits.device) < len(batch.ids)
        loss = F.binary_cross_entropy_with_logits(logits, is_link.to(logits))
        self.log(f"{stage}_loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        if stage in self.auc:
            auc: Any = self.auc[stage]
            if not batch.filler:
                auc.update(logits.float().sigmoid(), is_link.long())
            self.log(f"{stage}_auc", auc, prog_bar=True)
        return loss


def _sizes(num_features: int, hidden_size: int, num_layers: int, outputs: int) -> list[int]:
    if isinstance(num_features, dict):
        raise ConfigError(HOMOGENEOUS_ONLY)
    hidden = [check_int("hidden_size", hidden_size, 1)] * (check_int("num_layers", num_layers, 1) - 1)
    return [check_int("num_features", num_features, 0), *hidden, outputs]
