"""Reference GraphSAGE models. They take types and both batch formats, and need neither DGL nor PyG."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torchmetrics import MeanMetric, Metric
from torchmetrics.classification import BinaryAUROC

from lightning_fastload.core.checks import check_choice, check_int, check_number
from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.splits import stage_of
from lightning_fastload.core.targets import TARGET_KINDS, UNLABELLED
from lightning_fastload.graph.datamodule import GraphDataModule
from lightning_fastload.graph.structure.content import NODES
from lightning_fastload.models.graph_layers import SageEncoder
from lightning_fastload.models.graph_ranking import LinkRanking
from lightning_fastload.models.graph_views import links_of, seeds_of


class _GraphSage(LightningModule):
    def __init__(
        self,
        num_features: int | dict[str, int],
        sizes: Sequence[int],
        dropout: float,
        num_nodes: int | None,
        graph_types: dict[str, Any] | None,
        target_kind: str,
        lr: float,
        weight_decay: float,
    ) -> None:
        super().__init__()
        self.encoder = SageEncoder(num_features, sizes, check_number("dropout", dropout, 0, 1), num_nodes, graph_types)
        self.target_kind = check_choice("target_kind", target_kind, TARGET_KINDS)
        self.lr = check_number("lr", lr, 0)
        self.weight_decay = check_number("weight_decay", weight_decay, 0)
        self.metrics = nn.ModuleDict()

    def infer(self, data: GraphDataModule, split: str | None = None, until: Any = None) -> Any:
        """The output for every node, on the host, from all its neighbours. On a heterogeneous graph it is by type.

        It computes one layer at a time for the whole graph, so the work grows with the layers and not exponentially.
        Where each split has a graph of its own, `split` chooses one: by default the first of test, predict, val and
        train that there is. A graph with times is seen `until` one of them.
        """
        split = split or min(data.splits, key=lambda name: ("test", "predict", "val", "train").index(stage_of(name)))
        graph = data.whole_graph(split, until)
        outputs = self.encoder.infer(graph)
        return outputs if graph.heterogeneous else outputs[NODES]

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = self._step(batch, "train", 0)
        if len(self.encoder.widths) > 1:  # Some types' last layers lead to no seed, which DDP would refuse.
            loss = loss + 0 * sum(each.flatten()[:1].sum() for each in self.encoder.layers.parameters())
        return loss

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._step(batch, "val", dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._step(batch, "test", dataloader_idx)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.lr, weight_decay=self.weight_decay)

    def _step(self, batch: Any, stage: str, loader: int) -> Tensor:
        raise NotImplementedError

    def _of_seeds(self, batch: Any, seeds: Mapping[str, int]) -> Tensor:
        outputs = self.encoder(batch)
        return torch.cat([outputs[kind][:count] for kind, count in seeds.items()])

    def _logged(self, name: str, loader: int, make: Callable[[], Metric], prog_bar: bool = False) -> Any:
        """The metric that is logged under `name`. Each loader has its own."""
        if (key := f"{name}_{loader}") not in self.metrics:
            with torch.inference_mode(False):
                self.metrics[key] = make().to(self.device)
        metric: Any = self.metrics[key]
        self.log(name, metric, on_step=False, on_epoch=True, prog_bar=prog_bar, metric_attribute=f"metrics.{key}")
        return metric

    def _supervised(self, logits: Tensor, labels: Tensor, filler: bool, stage: str, loader: int) -> Tensor:
        type_fits = labels.is_floating_point() != (self.target_kind == "class")
        if not type_fits or labels.shape[1:] not in ((), logits.shape[1:]):
            raise ConfigError(
                f"target_kind={self.target_kind!r} does not fit the labels, or num_classes={logits.shape[1]} does not. "
                "Pass the DataModule's."
            )
        if self.target_kind == "class":
            known, right = labels != UNLABELLED, logits.argmax(dim=1) == labels
            losses = F.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="none")
        else:
            known, right = ~labels.isnan(), (logits > 0) == (labels > 0.5)
            criterion: Any = F.mse_loss if self.target_kind == "regression" else F.binary_cross_entropy_with_logits
            losses = criterion(logits, labels.nan_to_num().to(logits), reduction="none")
        figures = {"loss": losses} if self.target_kind == "regression" else {"loss": losses, "accuracy": right}
        # Metrics, because seeds without a label must not count, and `self.log` would weight by all. By default they
        # would drop a NaN, and so hide that training has diverged.
        for figure, values in figures.items():
            mean = self._logged(f"{stage}_{figure}", loader, partial(MeanMetric, math.nan), figure == "accuracy")
            mean.update(values.detach().float().clone(), known.float() * (not filler))
        return (losses * known).sum() / known.sum().clamp(min=1)


class GraphSage(_GraphSage):
    """Predicts the labels of nodes. It logs `{stage}_loss` and, except for regression, `{stage}_accuracy`.

    Args:
        num_features: The width of the node features; with several node types, by type.
        num_classes: The number of classes, or of columns of the labels.
        target_kind: The DataModule's: "class", "multilabel" or "regression".
        hidden_size: The width of the hidden layers.
        num_layers: One per fanout.
        dropout: The share of hidden values that training drops.
        lr: Adam's.
        weight_decay: Adam's.
        num_nodes: For a graph without features: an embedding is learned for each of this many nodes.
        graph_types: The DataModule's, for a heterogeneous graph. Each type without features gets embeddings.
    """

    def __init__(
        self,
        num_features: int | dict[str, int],
        num_classes: int,
        *,
        target_kind: str = "class",
        hidden_size: int = 128,
        num_layers: int = 2,
        dropout: float = 0.5,
        lr: float = 0.003,
        weight_decay: float = 5e-4,
        num_nodes: int | None = None,
        graph_types: dict[str, Any] | None = None,
    ) -> None:
        if num_classes == 0:
            raise ConfigError("num_classes is 0: the graph has no labels. Name them with the DataModule's labels=.")
        sizes = _sizes(hidden_size, num_layers, check_int("num_classes", num_classes, 1))
        super().__init__(num_features, sizes, dropout, num_nodes, graph_types, target_kind, lr, weight_decay)
        self.save_hyperparameters()

    def forward(self, batch: Any) -> Tensor:
        """The logits of the batch's seeds."""
        if (seeds := seeds_of(batch)) is None:
            raise ConfigError('GraphSage classifies nodes. For task="link" use LinkSage.')
        return self._of_seeds(batch, seeds)

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self(batch)

    def _step(self, batch: Any, stage: str, loader: int) -> Tensor:
        logits, labels = self(batch), batch.labels
        if isinstance(labels, dict):
            seeded = [kind for kind, count in (seeds_of(batch) or {}).items() if count]
            labels = torch.cat([labels[kind] for kind in seeded]) if labels.keys() >= {*seeded} else None
        if labels is None:
            raise DataError("The graph has no labels. Name them with the DataModule's labels=.")
        return self._supervised(logits, labels, batch.filler, stage, loader)


class LinkSage(_GraphSage):
    """Scores a link by the dot product of its ends' embeddings, or predicts its `link_labels` from both.

    It logs `{stage}_loss`. With labels it logs as `GraphSage` does. Otherwise evaluation also logs `{stage}_auc` and,
    unless each link has just one negative, `{stage}_mrr` and `{stage}_hits_at_K`. Given batches of nodes to predict, it
    returns their embeddings.

    Args:
        num_features: The width of the node features; with several node types, by type.
        hidden_size: The width of the hidden layers and of the embeddings.
        num_layers: One per fanout.
        dropout: The share of hidden values that training drops.
        lr: Adam's.
        weight_decay: Adam's.
        num_nodes: For a graph without features: an embedding is learned for each of this many nodes.
        graph_types: The DataModule's, for a heterogeneous graph. Each type without features gets embeddings.
        num_classes: The DataModule's, for links with labels.
        target_kind: The same.
        hits_at: Each K of Hits@K.
    """

    def __init__(
        self,
        num_features: int | dict[str, int],
        *,
        hidden_size: int = 128,
        num_layers: int = 2,
        dropout: float = 0.0,
        lr: float = 0.003,
        weight_decay: float = 0.0,
        num_nodes: int | None = None,
        graph_types: dict[str, Any] | None = None,
        num_classes: int = 1,
        target_kind: str = "multilabel",
        hits_at: Sequence[int] = (10,),
    ) -> None:
        sizes = _sizes(hidden_size, num_layers, hidden_size)
        super().__init__(num_features, sizes, dropout, num_nodes, graph_types, target_kind, lr, weight_decay)
        self.save_hyperparameters()
        self.hits_at = [check_int("hits_at", each, 1) for each in hits_at]
        self.offset = nn.Parameter(torch.zeros(()))
        # The product is weighted for each edge type, since two may join the same nodes.
        self.relations = None
        if graph_types is not None:
            self.relations = nn.Parameter(torch.ones(len(self.encoder.edge_types), hidden_size))
        self.head = None
        if (check_int("num_classes", num_classes, 1), target_kind) != (1, "multilabel"):
            layers = nn.Linear(3 * hidden_size, hidden_size), nn.ReLU(), nn.Linear(hidden_size, num_classes)
            self.head = nn.Sequential(*layers)

    def forward(self, batch: Any) -> Tensor:
        """The logits of the batch's positive links, and then of its negative ones. For labels, a row of them each."""
        if seeds_of(batch) is not None:
            raise ConfigError('LinkSage needs batches of links. Give the DataModule task="link".')
        embeddings, logits = self.encoder(batch), []
        for kind, links in links_of(batch, self.encoder.edge_types):
            sources, targets = embeddings[kind[0]][links[0]], embeddings[kind[2]][links[1]]
            product = sources * targets
            if self.relations is not None:
                product = product * self.relations[self.encoder.edge_types.index(kind)]
            logits.append(
                product.sum(dim=1) if self.head is None else self.head(torch.cat([sources, targets, product], 1))
            )
        return torch.cat(logits) + self.offset

    def predict_step(self, batch: Any, batch_idx: int) -> Tensor:
        if (seeds := seeds_of(batch)) is not None:
            return self._of_seeds(batch, seeds)
        return self(batch)[: len(batch.ids)].reshape(len(batch.ids), -1)

    def _step(self, batch: Any, stage: str, loader: int) -> Tensor:
        logits, labels, count = self(batch), batch.labels, len(batch.ids)
        if isinstance(labels, dict):
            labels = torch.cat([labels[kind] for kind in self.encoder.edge_types if kind in labels])
        if labels is not None:
            return self._supervised(logits.reshape(count, -1), labels, batch.filler, stage, loader)
        if self.head is not None:
            raise ConfigError("The model predicts labels, but the links have none. Give the DataModule link_labels=.")
        is_link = torch.arange(len(logits), device=logits.device) < count
        loss = F.binary_cross_entropy_with_logits(logits, is_link.to(logits))
        self.log(f"{stage}_loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        if stage == "train":
            return loss
        auc = self._logged(f"{stage}_auc", loader, partial(BinaryAUROC, validate_args=False), prog_bar=True)
        if not batch.filler:
            auc.update(logits.float().sigmoid(), is_link.long())
        if batch.negatives_per_link not in (0, 1):
            negative = logits[count:] if batch.negatives_per_link is None else logits[count:].view(count, -1)
            counted = slice(0 if batch.filler else None)
            for name, hits in {"mrr": None, **{f"hits_at_{each}": each for each in self.hits_at}}.items():
                ranking = self._logged(f"{stage}_{name}", loader, partial(LinkRanking, hits))
                ranking.update(logits[:count][counted], negative[counted])
        return loss


def _sizes(hidden_size: int, num_layers: int, outputs: int) -> list[int]:
    return [check_int("hidden_size", hidden_size, 1)] * (check_int("num_layers", num_layers, 1) - 1) + [outputs]
