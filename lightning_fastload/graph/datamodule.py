"""Neighbour-sampled batches of one large graph."""

import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, Literal

import numpy as np
import torch

from lightning_fastload.core.checks import check_choice, check_flag, check_int
from lightning_fastload.core.errors import ConfigError, DataError
from lightning_fastload.core.splits import SPLITS, by_split
from lightning_fastload.graph.advice import ADVICE
from lightning_fastload.graph.dgl_import import DglFirst
from lightning_fastload.graph.layerwise import WholeGraph
from lightning_fastload.graph.options import (
    Batching,
    ReadOptions,
    Structure,
    check_effect,
    check_fanouts,
    check_name,
    check_names,
    check_sampler,
    names_used_by,
)
from lightning_fastload.graph.storage.content import FEATURES, LABELS, count_classes
from lightning_fastload.graph.storage.seeds import fractions_in
from lightning_fastload.graph.storage.shared import GraphStore
from lightning_fastload.graph.task import GraphTask
from lightning_fastload.runtime.lightning.datamodule import BaseDataModule

_FEATURE_TYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
# Lightning casts the tensors of a batch for these, but it cannot reach into DGL's blocks.
_TRUE_PRECISIONS = {"16-true": torch.float16, "bf16-true": torch.bfloat16, "64-true": torch.float64}


class GraphDataModule(BaseDataModule):
    """Batches of seed nodes, or of links, with their sampled neighbourhoods and features.

    Args:
        source: A `Graph` of arrays, a DGLGraph, a PyG `Data`, a DGL, PyG or OGB dataset, or a path: a folder with
            edges.csv, an OGB folder, a DGL CSVDataset folder or a file of `dgl.save_graphs`. A mapping from train,
            val, test and predict gives each split a graph of its own.
        fanouts: The most neighbours per node at each layer, by default [10, 10]. The last applies to the seeds, and
            -1 takes all. On a heterogeneous graph each may be a mapping by edge type.
        eval_fanouts: The same for validation, test and prediction. By default they sample as training does.
        task: "node" samples around nodes; "link" around links and their negatives.
        batch_format: "dgl" gives DGL's blocks; "pyg" gives the fields of PyG's NeighborLoader as plain tensors.
        split: A mapping from train, val and test to node ids or masks, such as OGB's `get_idx_split()`; for links,
            to edge numbers, masks or pairs of nodes. Or the name of a column or of an OGB split. Or fractions such
            as [0.8, 0.1, 0.1] for a random split. By default the source's own.
        split_seed: Decides a random split. It is apart from `seed`, so that runs with other seeds share their split.
        features: The name of the node features, or of several columns that hold them. None loads none.
        labels: The name of the node labels, or of several columns that hold them. None loads none.
        classes: The classes in the order of their numbers. By default the names among the labels, sorted.
        node_data: Further node data that batches carry.
        edge_data: Edge data that batches carry. "_ID" (`dgl.EID`) asks for the edges' numbers.
        edge_weights: The edge data in proportion to which neighbours are drawn.
        negatives: How many negative links are drawn per link.
        reverse_edges: Whether each edge is also sampled backwards, unless the graph has that edge already. By default
            only for OGB's undirected data sets.
        self_loops: "keep" those of the source, "add" one to each node that has none, or "remove" all.
        src_column: The column of edges.csv with the edges' sources, if it has no usual name.
        dst_column: The column of edges.csv with the edges' targets.
        id_column: The column of nodes.csv with the nodes' ids.
        feature_dtype: What features are cast to once they are on the device. By default the type of a "-true"
            precision; otherwise half-precision features stay so, and others become float32. Unless it is given, int32
            and int64 features of a graph in memory are not cast, since they may be codes for an embedding.
        prefetch_features: False leaves slicing and copying features and labels to their first use, as DGL does.
        dgl_sampler: A DGL sampler of nodes, such as LaborSampler or ShaDowKHopSampler, in the place of `fanouts`.
        backend: "cpu", "torch-gpu", "dgl-cpu", "dgl-gpu", "dgl-uva" or "auto".
        batch_size: Seed nodes, or links, per step on each rank.
    """

    kind = "graph"
    advice = ADVICE
    sample_column = "node"

    def __init__(
        self,
        source: Any,
        fanouts: Sequence[int | Mapping[Any, int]] | None = None,
        *,
        eval_fanouts: Sequence[int | Mapping[Any, int]] | None = None,
        task: Literal["node", "link"] = "node",
        batch_format: Literal["dgl", "pyg"] = "dgl",
        split: Any = None,
        split_seed: int = 0,
        features: str | Sequence[str] | None = FEATURES,
        labels: str | Sequence[str] | None = LABELS,
        classes: Sequence[str] | None = None,
        node_data: Sequence[str] = (),
        edge_data: Sequence[str] = (),
        edge_weights: str | None = None,
        negatives: int = 1,
        reverse_edges: bool | None = None,
        self_loops: Literal["keep", "add", "remove"] = "keep",
        src_column: str | None = None,
        dst_column: str | None = None,
        id_column: str | None = None,
        feature_dtype: Literal["float32", "float16", "bfloat16"] | None = None,
        prefetch_features: bool = True,
        dgl_sampler: Any = None,
        backend: str = "auto",
        batch_size: int = 1024,
        **options: Any,
    ) -> None:
        super().__init__(backend=backend, batch_size=batch_size, **options)
        self.source = by_split(source) if isinstance(source, Mapping) else source
        check_sampler(dgl_sampler, fanouts, edge_weights)
        # No fanouts stand for the user's own sampler.
        self.fanouts = () if dgl_sampler else check_fanouts("fanouts", (10, 10) if fanouts is None else fanouts)
        self.eval_fanouts = self.fanouts if eval_fanouts is None else check_fanouts("eval_fanouts", eval_fanouts)
        if self.fanouts and len(self.eval_fanouts) != len(self.fanouts):
            raise ConfigError(f"fanouts={fanouts} and eval_fanouts={eval_fanouts} must have one entry per layer each.")
        fractions_in(split)
        feature_names, label_names = check_names("features", features), check_names("labels", labels)
        loaded = {FEATURES, LABELS, *(names[0] for names in (feature_names, label_names) if len(names) == 1)}
        prefetched = names_used_by(dgl_sampler, "prefetch_node_feats", "prefetch_labels")
        self._read_options = ReadOptions(
            task=check_choice("task", task, ("node", "link")),
            features=feature_names,
            labels=label_names,
            node_data=check_names("node_data", node_data) + tuple(name for name in prefetched if name not in loaded),
            edge_data=check_names("edge_data", edge_data) + names_used_by(dgl_sampler, "prob", "prefetch_edge_feats"),
            edge_weights=check_name("edge_weights", edge_weights),
            split=split,
            split_seed=check_int("split_seed", split_seed, 0),
            src_column=check_name("src_column", src_column),
            dst_column=check_name("dst_column", dst_column),
            id_column=check_name("id_column", id_column),
            class_names=check_names("classes", classes),
        )
        self._structure = Structure(
            None if reverse_edges is None else check_flag("reverse_edges", reverse_edges),
            check_choice("self_loops", self_loops, ("keep", "add", "remove")),
        )
        self._batching = Batching(
            check_choice("batch_format", batch_format, ("dgl", "pyg")),
            check_int("negatives", negatives, 0),
            check_flag("prefetch_features", prefetch_features),
            feature_dtype and _FEATURE_TYPES[check_choice("feature_dtype", feature_dtype, _FEATURE_TYPES)],
            dgl_sampler=dgl_sampler,
        )
        check_effect(self._read_options, self._batching)
        if task == "link":
            self.sample_column = "link"
        self._stores: dict[str | None, GraphStore] = {}
        self._adopted_kind = "class"

    @property
    def classes(self) -> list[str]:
        """The name of each class, or of each column of the labels. Empty without labels."""
        content = self._store().content
        if self._read_options.task == "link":
            return ["link"]
        if content.class_names is not None:
            return list(content.class_names)
        if len(self._read_options.labels) > 1:
            return list(self._read_options.labels)
        return [str(number) for number in range(max(map(count_classes, content.labels), default=0))]

    @property
    def num_classes(self) -> int:
        """How many outputs a model needs."""
        return len(self.classes)

    @property
    def target_kind(self) -> str:
        if self._read_options.task == "link":
            return "multilabel"
        return self._store().content.target_kind or self._adopted_kind

    @property
    def num_features(self) -> Any:
        """The width of the features, 0 without any. With several node types, a dictionary by type."""
        widths = {
            kind: nodes.data[FEATURES].shape[-1] if FEATURES in nodes.data else 0
            for kind, nodes in self._store().content.nodes.items()
        }
        return widths if len(widths) > 1 else next(iter(widths.values()))

    @property
    def num_nodes(self) -> int:
        """Of all types together. With a graph per split, those of the first split's."""
        return sum(nodes.count for nodes in self._store().content.nodes.values())

    @property
    def heterogeneous(self) -> bool:
        """Whether the graph has several types of nodes or of edges. Only the `dgl-*` backends sample such graphs."""
        return self._store().content.heterogeneous

    def sample_names(self, split: str, ids: np.ndarray) -> list[str]:
        """The user's own node id for each position in a split, as in `batch.ids`. A link is "source -> target"."""
        return self.make_task(split).store.content.sample_names(split, np.asarray(ids))

    def whole_graph(self, split: str = "test") -> WholeGraph:
        """The graph with all its neighbours and the seeds of `split`, for layer-wise inference."""
        return WholeGraph(self.make_task(split))

    def __getstate__(self) -> dict[str, Any]:
        first = {"_dgl": DglFirst()} if "dgl" in sys.modules else {}
        return first | super().__getstate__() | {"_stores": {}}

    def _sources(self) -> Iterator[str | None]:
        """The splits that have a graph of their own, training first; None stands for the one graph of all."""
        return (split for split in SPLITS if split in self.source) if isinstance(self.source, dict) else iter([None])

    def _store(self, split: str | None = None) -> GraphStore:
        first = next(self._sources())
        key = None if first is None else split or first
        if key not in self._stores:
            read_options = replace(self._read_options, whole_split=key)
            if key != first:
                read_options = replace(
                    read_options,
                    class_names=tuple(self.classes),
                    labels=() if key == "predict" else read_options.labels,
                )
            started = perf_counter()
            self._stores[key] = GraphStore(self.source[key] if key else self.source, read_options, self._structure)
            self._count_as_setup(perf_counter() - started)
        return self._stores[key]

    def find_splits(self) -> Collection[str]:
        return list(self.source if isinstance(self.source, dict) else self._store().content.seeds)

    def make_task(self, split: str) -> GraphTask:
        if split not in self.find_splits() or split not in self._store(split).content.seeds:
            raise DataError(f"The graph has no {split} split. {self.missing_split_hint(split)}")
        batching, trainer = self._batching, self._running_trainer()
        if trainer is not None:
            batching = replace(batching, trainer_dtype=_TRUE_PRECISIONS.get(str(trainer.precision)))
        fanouts = self.fanouts if split == "train" else self.eval_fanouts
        return GraphTask(self._store(split), split, fanouts, self._resolved_seed(), batching)

    def fingerprint_of(self, split: str) -> str:
        return self._store(split).fingerprint(split)

    def adopt_classes(self, classes: list[str], target_kind: str) -> bool:
        if self._read_options.task == "link" or self._store().content.target_kind not in (None, target_kind):
            return False
        self._read_options, self._adopted_kind = replace(self._read_options, class_names=tuple(classes)), target_kind
        self._stores = {}
        return self.classes == classes

    def auto_backend(self, device: torch.device) -> tuple[str, str]:
        if self._batching.dgl_sampler is not None or not self._batching.prefetch_features:
            return "dgl-cpu", "dgl_sampler and prefetch_features=False need DGL's samplers"
        if self.heterogeneous:
            return "dgl-cpu", "the graph is heterogeneous"
        return "cpu", "it is the fastest sampler that has been measured, and it feeds any device"

    def describe_experiment(self) -> dict[str, Any]:
        sampler = self._batching.dgl_sampler
        return {
            "task": self._read_options.task,
            "fanouts": str(list(self.fanouts)) if sampler is None else type(sampler).__name__,
            "negatives": self._batching.negatives,
            "edge_weights": self._read_options.edge_weights,
            "reverse_edges": self._structure.reverse_edges,
            "self_loops": self._structure.self_loops,
        }

    def missing_split_hint(self, split: str) -> str:
        if isinstance(self.source, dict):
            return super().missing_split_hint(split)
        return (
            f'Give the source a {split}_mask or a split column, pass split={{"{split}": ids, ...}}, or pass '
            "fractions such as split=[0.8, 0.1, 0.1] for a seeded random split."
        )
